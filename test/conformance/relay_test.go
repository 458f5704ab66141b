package conformance_test

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

// serve runs a TLS server on loopback until the test ends.
func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

// relay stands between the stable proxy and the real API server, to delay or refuse chosen requests.
type relay struct {
	// intercept returns true if it has answered the request.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	forward   http.Handler
}

func newRelayedFleet(t *testing.T, edits ...rulesEdit) (*fleet, *relay) {
	t.Helper()
	f, r := planFleet(t, sharedCluster(t), edits...), &relay{}
	target, err := url.Parse(f.Config.Host)
	harness.Check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, log.New(io.Discard, "", 0)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(f.direct.config))
	harness.Check(t, err)
	r.forward = forward
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if intercept := r.intercept.Load(); intercept == nil || !(*intercept)(w, request) {
			forward.ServeHTTP(w, request)
		}
	}))
	config := rest.CopyConfig(f.Config)
	config.Host, config.CAData = server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	f.start(t, "--kubeconfig="+harness.Kubeconfig(t, config, ""))
	return f, r
}

// hold keeps back the requests that match. reached waits for the first, and release lets all go on.
func (r *relay) hold(t *testing.T, matches func(*http.Request) bool) (reached, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	r.intercept.Store(new(func(_ http.ResponseWriter, request *http.Request) bool {
		if matches(request) {
			arrive()
			<-released
		}
		return false
	}))
	return func() {
		t.Helper()
		select {
		case <-arrived:
		case <-time.After(harness.Timeout):
			t.Fatal("the proxy did not send the request that was to be held")
		}
	}, release
}

// throttle answers the requests that match as an overloaded API server does, until stop returns their number.
func (r *relay) throttle(matches func(*http.Request) bool) (stop func() int32) {
	var count atomic.Int32
	r.intercept.Store(new(func(w http.ResponseWriter, request *http.Request) bool {
		if !matches(request) {
			return false
		}
		count.Add(1)
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
		return true
	}))
	return func() int32 {
		r.intercept.Store(nil)
		return count.Load()
	}
}
