package view

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
	"shardgate.dev/shardgate/rules"
)

// Server answers reads.
type Server struct {
	Registry    *Registry
	Resolver    *visibility.Resolver
	Assignments *assignments.Tracker
	Upstream    *upstream.Client
	Metrics     *metrics.Metrics
	Log         *slog.Logger
}

// reading is one read, with what it takes to judge its objects.
type reading struct {
	*Server
	call     *apirequest.Info
	graph    *visibility.Graph
	rootKind rules.GroupKind
	began    time.Time
}

func (s *Server) newReading(ctx context.Context) (*reading, error) {
	r := &reading{Server: s, call: apirequest.From(ctx), graph: s.Resolver.Graph(), began: time.Now()}
	var err error
	if r.rootKind, err = r.graph.RootKind(ctx, r.call); err != nil {
		return nil, s.Upstream.Screen(ctx, err)
	}
	return r, nil
}

func (r *reading) beginView(q query) *view { return r.Registry.begin(r.call, q, r.rootKind, r.graph) }

func (r *reading) object(meta *wire.Meta) object {
	return object{
		namespace: meta.Namespace, name: meta.Name, version: resourceversion.Parse(meta.ResourceVersion),
		Subject: r.graph.Subject(r.rootKind, meta),
	}
}

// look judges one object of many. One whose owners are too deep is hidden, lest it stop every operator's informer.
func (r *reading) look(ctx context.Context, subject visibility.Subject, since time.Time) (visibility.Sight, error) {
	sight, err := r.graph.Look(ctx, subject, since)
	for delay := retryAfter; apierrors.IsServiceUnavailable(err) && delay <= time.Second && pause.For(ctx, delay); delay *= 2 {
		sight, err = r.graph.Look(ctx, subject, since)
	}
	if errors.Is(err, visibility.ErrTooDeep) {
		r.Metrics.Exceeded(metrics.OwnerDepth)
		r.Log.Warn("hiding an object", "resource", r.call.Resource, "uid", subject.UID, "cause", err)
		return sight, nil
	}
	return sight, err
}

// failure counts a passed limit, and gives it its Status.
func (r *reading) failure(err error) error {
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		r.Metrics.Exceeded(metrics.ObjectSize)
		return apierrors.NewInternalError(fmt.Errorf("shardgate: %w", err))
	case errors.Is(err, visibility.ErrTooDeep):
		r.Metrics.Exceeded(metrics.OwnerDepth)
	}
	return err
}

// filterable returns the client's request as it goes upstream, asking only for formats that can be filtered.
func filterable(r *http.Request) *http.Request {
	out := apirequest.NewRequest(r.Context(), http.MethodGet, r.URL.Path, nil, wire.Accept(r.Header.Get("Accept")))
	out.URL.RawQuery = r.URL.RawQuery
	for _, name := range []string{"Accept-Encoding", "Audit-Id", "Traceparent", "Kubectl-Command", "Kubectl-Session"} {
		if values, found := r.Header[name]; found {
			out.Header[name] = values
		}
	}
	return out
}

// relay answers with an upstream response that needs no filtering, because it is no success.
func (s *Server) relay(w http.ResponseWriter, r *http.Request, response *http.Response) {
	upstream.Forward(upstream.RoundTripFunc(func(*http.Request) (*http.Response, error) { return response, nil }), s.Log).ServeHTTP(w, r)
}

func copyHeaders(w http.ResponseWriter, response *http.Response) {
	for name, values := range response.Header {
		if name != "Content-Length" && name != "Connection" && name != "Keep-Alive" {
			w.Header()[name] = values
		}
	}
}
