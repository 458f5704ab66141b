// Package sandbox runs an operator where it can reach one http.Handler, which it takes for the API server, and
// nothing else. Local does that for a program on this machine, and Pod for an image in the cluster.
//
// Both start the hidden command `shardgate sandbox relay` beside the operator, and speak to it through package tunnel.
// TLS ends on this side, so the sandbox never holds a credential that the cluster accepts.
package sandbox

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"k8s.io/client-go/util/cert"

	"shardgate.dev/shardgate/internal/preview/sandbox/inside"
	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

// ExitError says that the operator ended by itself.
type ExitError struct {
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("the operator exited with code %d", e.Code) }

// ErrNotIsolated is wrapped by the error of a sandbox that did not start the operator, because it could not show
// that the operator would reach nothing else.
var ErrNotIsolated = errors.New("the operator was not started, because it cannot be kept off the network")

func notIsolated(cause error) error {
	return fmt.Errorf("%w: %w. It can read your databases' passwords, so pass --allow-network only if it may reach them", ErrNotIsolated, cause)
}

// serve lets the operator start, and answers its requests with api. It returns when the operator has exited,
// or the tunnel is closed.
func serve(end *tunnel.End, start tunnel.Start, api http.Handler) error {
	certificates, key, err := cert.GenerateSelfSignedCertKey(inside.Loopback, nil, inside.ServiceNames)
	if err != nil {
		return err
	}
	identity, err := tls.X509KeyPair(certificates, key)
	if err != nil {
		return err
	}
	start.CA, start.Token = certificates, rand.Text()
	server := &http.Server{
		Handler: withToken(api, start.Token), TLSConfig: &tls.Config{Certificates: []tls.Certificate{identity}},
		ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = server.ServeTLS(end, "", "") }() // It ends with the tunnel.

	reply, err := end.Ask(tunnel.Request{Start: &start})
	switch {
	case err != nil:
		return fmt.Errorf("lost the connection to the operator's sandbox: %w", err)
	case reply.NotIsolated:
		return notIsolated(errors.New(reply.Error))
	case reply.Error != "":
		return fmt.Errorf("cannot start the operator: %s", reply.Error)
	default:
		return &ExitError{Code: reply.ExitCode}
	}
}

// withToken keeps out other users of a machine whose loopback the sandbox shares. The handler reads the cluster
// with the user's own credentials.
func withToken(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}
