package chaos

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

// relay puts a link between one proxy and the API server. It ends TLS, so that faults can pick their requests.
type relay struct {
	link
	server     *httptest.Server
	kubeconfig string
}

func newRelay(t *testing.T, apiServer *rest.Config) *relay {
	t.Helper()
	r := &relay{}
	target, err := url.Parse(apiServer.Host)
	harness.Check(t, err)
	anonymous := rest.AnonymousClientConfig(apiServer)
	anonymous.DisableCompression = true
	transport, err := rest.TransportFor(anonymous)
	harness.Check(t, err)

	quiet := slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	r.server = httptest.NewUnstartedServer(withLateWrites(&httputil.ReverseProxy{
		Rewrite:      func(request *httputil.ProxyRequest) { request.SetURL(target) },
		Transport:    r.wrap(transport),
		ErrorLog:     quiet,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}))
	r.server.Config.ErrorLog = quiet
	r.server.EnableHTTP2, r.server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	r.server.StartTLS()
	t.Cleanup(r.server.Close)

	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.server.Certificate().Raw})
	r.kubeconfig = harness.Kubeconfig(t, &rest.Config{
		Host: r.server.URL, BearerToken: apiServer.BearerToken, TLSClientConfig: rest.TLSClientConfig{CAData: authority},
	}, "")
	return r
}

// withLateWrites lets a write that has left the proxy arrive, even if its connection or its sender dies meanwhile.
func withLateWrites(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet {
			body, err := io.ReadAll(request.Body)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), harness.Timeout)
			defer cancel()
			request = request.WithContext(ctx)
			request.Body = io.NopCloser(bytes.NewReader(body))
		}
		next.ServeHTTP(w, request)
	})
}

// sever closes all of the proxy's connections.
func (r *relay) sever() { r.server.CloseClientConnections() }
