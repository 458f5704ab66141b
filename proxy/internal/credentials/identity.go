// Package credentials makes the proxy's certificate and token, hands them to the operator, and checks
// the token of each request. Start with Listen.
package credentials

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"time"

	"k8s.io/client-go/util/cert"

	"shardgate.dev/shardgate/proxy/internal/statefile"
)

// Identity is the certificate, token and port that the operator knows its proxy by.
// It is kept in a file, so that a running operator can still connect after the proxy has restarted.
type Identity struct {
	Certificates []byte `json:"certificates"`
	Key          []byte `json:"key"`
	Token        string `json:"token"`
	Port         uint16 `json:"port"`
}

// An operator reads its kubeconfig once, so the certificate must outlast any Pod.
const certificateLife = 20 * 365 * 24 * time.Hour

// Listen serves TLS on address with the identity stored at path, which it makes if there is none.
// For port 0 it prefers the port of the last run.
func Listen(ctx context.Context, address netip.AddrPort, path string) (*Identity, net.Listener, error) {
	identity, err := statefile.Load[Identity](path)
	if err != nil {
		return nil, nil, err
	}
	if identity.Token == "" {
		identity.Token = rand.Text()
		identity.Certificates, identity.Key, err = cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{
			Host:         "localhost",
			AlternateIPs: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback, address.Addr().AsSlice()},
			// The sidecar's Pod resolves these names to loopback, for clients such as kopf that dial them whatever their environment says.
			AlternateDNS: []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
			MaxAge:       certificateLife,
		})
		if err != nil {
			return nil, nil, fmt.Errorf("making a certificate: %w", err)
		}
	}
	certificate, err := tls.X509KeyPair(identity.Certificates, identity.Key)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the certificate in %s: %w", path, err)
	}
	listener, err := listen(ctx, address, identity.Port)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: choose another --listen", err)
	}
	identity.Port = netip.MustParseAddrPort(listener.Addr().String()).Port()
	if err := statefile.Save(path, identity); err != nil {
		_ = listener.Close()
		return nil, nil, fmt.Errorf("%w: --write-kubeconfig needs a folder that the proxy can write", err)
	}
	// Only HTTP/1.1 is offered. Connections are cheap on loopback, and with one for each request, no request can hold up another.
	return &identity, tls.NewListener(listener, &tls.Config{
		Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
	}), nil
}

func listen(ctx context.Context, address netip.AddrPort, lastPort uint16) (net.Listener, error) {
	var config net.ListenConfig
	if address.Port() == 0 && lastPort != 0 {
		if listener, err := config.Listen(ctx, "tcp", netip.AddrPortFrom(address.Addr(), lastPort).String()); err == nil {
			return listener, nil
		}
	}
	return config.Listen(ctx, "tcp", address.String())
}
