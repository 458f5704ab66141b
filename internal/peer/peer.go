// Package peer lets Shardgate's processes call each other over mutual TLS, with no certificate authority.
//
// Each process makes a key when it starts, and publishes the certificate's fingerprint in a Lease of the system
// namespace. So whoever may write Leases there is a peer, and nobody else is. Those are the accounts that the
// handover already trusts.
package peer

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/utils/lru"
)

// ServerName is the TLS server name that a peer asks for. It tells a peer from other callers of the same port.
const ServerName = "peer.shardgate.invalid"

const (
	// connectWithin is short because the address of a killed Pod may never answer, and another replica can then be tried.
	connectWithin = 2 * time.Second
	// maxEndpoints bounds the connection pools that are kept. Every restart of a peer makes a new endpoint.
	maxEndpoints = 64
)

// Endpoint is what a process publishes so that its peers can call it, and recognise its calls.
type Endpoint struct {
	// Address is a host and a port.
	Address string `json:"address,omitempty"`
	// Fingerprint is the SHA-256 of its certificate, in hexadecimal.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Identity is one process's key, which never leaves its memory, and its connections to its peers.
type Identity struct {
	certificate tls.Certificate

	mu         sync.Mutex // makes looking up a transport and adding it one step
	transports *lru.Cache // from Endpoint to *http.Transport
}

// NewIdentity makes a key and a self-signed certificate.
func NewIdentity() (*Identity, error) {
	certificatePEM, keyPEM, err := cert.GenerateSelfSignedCertKey(ServerName, nil, nil)
	if err != nil {
		return nil, fmt.Errorf("making a certificate for peers: %w", err)
	}
	certificate, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return nil, err
	}
	closeConnections := func(_ lru.Key, transport any) { transport.(*http.Transport).CloseIdleConnections() }
	return &Identity{certificate: certificate, transports: lru.NewWithEvictionFunc(maxEndpoints, closeConnections)}, nil
}

// At returns the endpoint to publish for this identity.
func (id *Identity) At(address string) Endpoint {
	return Endpoint{Address: address, Fingerprint: fingerprint(id.certificate.Certificate[0])}
}

// ServerConfig serves peers. It only makes a caller prove that it has the key of some certificate.
// The handler must look Caller up among the Leases on each request, because a connection can outlive a Lease.
func (id *Identity) ServerConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{id.certificate}, ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS13}
}

// Caller returns the fingerprint of whoever sent a request, or "" if it did not come through ServerConfig.
func Caller(r *http.Request) string {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return ""
	}
	return fingerprint(r.TLS.PeerCertificates[0].Raw)
}

// Transport sends requests only to a server that has the endpoint's key.
func (id *Identity) Transport(to Endpoint) http.RoundTripper {
	id.mu.Lock()
	defer id.mu.Unlock()
	if known, found := id.transports.Get(to); found {
		return known.(*http.Transport)
	}
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectWithin}).DialContext,
		TLSHandshakeTimeout: connectWithin,
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: 16,
		DisableCompression:  true,
		TLSClientConfig: &tls.Config{
			ServerName:   ServerName,
			Certificates: []tls.Certificate{id.certificate},
			MinVersion:   tls.VersionTLS13,
			// The fingerprint takes the place of the usual check against certificate authorities.
			InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				if fingerprint(state.PeerCertificates[0].Raw) != to.Fingerprint {
					return errors.New("another process has this address now")
				}
				return nil
			},
		},
	}
	id.transports.Add(to, transport)
	return transport
}

// Close closes the idle connections to all peers.
func (id *Identity) Close() { id.transports.Clear() }

func fingerprint(certificate []byte) string {
	sum := sha256.Sum256(certificate)
	return hex.EncodeToString(sum[:])
}
