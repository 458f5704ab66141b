// Package upstream sends requests to the API server with the credentials of the caller. Start with Client.
package upstream

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// Client reaches the API server. Its transports take a path and a query, and find the caller in the context.
type Client struct {
	// Dedicated gives each request an HTTP/1.1 connection to itself. That costs the least CPU per byte,
	// lets SPDY through, and keeps leases from waiting behind a large list. Watches are the exception. They share
	// an HTTP/2 connection, because only a ping shows that a quiet one is alive all the way through a load balancer.
	Dedicated http.RoundTripper
	// Multiplexed uses HTTP/2. There a GOAWAY says for certain that a write was not processed,
	// and a short watch can be ended without closing a connection.
	Multiplexed http.RoundTripper
}

// New returns a client of the server in config. It does no I/O but to read credentials.
func New(config *rest.Config) (*Client, error) {
	dedicated, err := newCallerTransport(config, "http/1.1")
	if err != nil {
		return nil, err
	}
	multiplexed, err := newCallerTransport(config, "h2", "http/1.1")
	if err != nil {
		return nil, err
	}
	watches, err := newCallerTransport(config, "h2", "http/1.1")
	if err != nil {
		return nil, err
	}
	return &Client{Multiplexed: multiplexed, Dedicated: RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		if apirequest.From(r.Context()).Verb == "watch" {
			return watches.RoundTrip(r)
		}
		return dedicated.RoundTrip(r)
	})}, nil
}

// callerTransport sends each request with the credentials of the caller in its context.
type callerTransport struct {
	server         *url.URL
	own, anonymous http.RoundTripper
}

func newCallerTransport(config *rest.Config, protocols ...string) (*callerTransport, error) {
	config = rest.CopyConfig(config)
	config.NextProtos, config.DisableCompression = protocols, true
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's address: %w", err)
	}
	own, ownErr := newTransport(config)
	anonymous, anonymousErr := newTransport(rest.AnonymousClientConfig(config))
	if err := errors.Join(ownErr, anonymousErr); err != nil {
		return nil, fmt.Errorf("reading the proxy's credentials: %w", err)
	}
	return &callerTransport{server: server, own: own, anonymous: anonymous}, nil
}

func (t *callerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	caller := apirequest.From(r.Context()).Caller
	out := r.Clone(r.Context())
	out.RequestURI, out.Host = "", ""
	out.URL.Scheme, out.URL.Host = t.server.Scheme, t.server.Host
	if prefix := strings.TrimSuffix(t.server.Path, "/"); prefix != "" {
		out.URL.Path, out.URL.RawPath = prefix+r.URL.Path, prefix+r.URL.EscapedPath()
	}
	// The caller is taken from the context and not from the request's headers. A client could have had its
	// impersonation headers dropped on the way here, by naming them in Connection, and would then act as the proxy.
	maps.Copy(out.Header, caller.Identity)
	out.Header.Del("Authorization")
	switch {
	case caller.Own:
		return t.own.RoundTrip(out)
	case caller.Token != "":
		out.Header.Set("Authorization", "Bearer "+caller.Token)
		return t.anonymous.RoundTrip(out)
	default:
		return nil, errors.New("the request has no credentials")
	}
}

// WithTokenRotation returns a config that reads its token file again as soon as the token is rejected,
// and repeats the request. Left alone, client-go sends a revoked token for up to a minute,
// and some operators exit on a 401.
func WithTokenRotation(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	if config.BearerTokenFile == "" {
		return config
	}
	config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err != nil || response.StatusCode != http.StatusUnauthorized || r.ContentLength != 0 && r.GetBody == nil {
				return response, err
			}
			_ = response.Body.Close()
			if r, err = rewound(r); err != nil {
				return nil, err
			}
			return next.RoundTrip(r)
		})
	})
	config.BearerToken, config.BearerTokenFile = "", ""
	return config
}

// RoundTripFunc makes a function a transport.
type RoundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (f RoundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
