package metrics

import (
	"bufio"
	"net"
	"net/http"
	"time"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// WithRequests counts and times each request.
func (m *Metrics) WithRequests(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorder := &recorder{ResponseWriter: w, metrics: m, info: apirequest.From(r.Context()), began: time.Now()}
		defer recorder.count()
		next.ServeHTTP(recorder, r)
	})
}

// recorder counts a request once: a stream when its headers are sent, and any other request when it ends.
type recorder struct {
	http.ResponseWriter
	metrics *Metrics
	info    *apirequest.Info
	began   time.Time
	code    int
	counted bool
}

func (r *recorder) count() {
	if r.counted || r.code == 0 {
		return
	}
	r.counted = true
	resource := r.info.Resource
	if r.code == http.StatusUnauthorized {
		resource = "" // Callers without credentials must not use up the label's values.
	}
	r.metrics.countRequest(r.info.Verb, resource, r.code, time.Since(r.began))
}

func (r *recorder) WriteHeader(code int) {
	r.code = code
	if r.info.Verb == "watch" || r.info.Subresource == "log" {
		r.count()
	}
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.code = http.StatusSwitchingProtocols
	r.count()
	return http.NewResponseController(r.ResponseWriter).Hijack()
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
