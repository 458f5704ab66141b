package view

import (
	"cmp"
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
	"shardgate.dev/shardgate/proxy/internal/gaps"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
	"shardgate.dev/shardgate/rules"
)

// Server answers gets, lists and watches.
type Server struct {
	Registry    *Registry
	Resolver    *visibility.Resolver
	Assignments *assignments.Tracker
	Upstream    *upstream.Client
	Release     *upstream.Release
	Metrics     *metrics.Metrics
	Log         *slog.Logger
	// HiddenReads is told of each get of an object that the shard does not see.
	HiddenReads *gaps.HiddenReads
}

// readRequest is one get, list or watch, with what is needed to decide which of its objects are visible.
type readRequest struct {
	*Server
	info     *apirequest.Info
	graph    *visibility.Graph
	rootKind rules.GroupKind
	began    time.Time
}

func (s *Server) newReadRequest(ctx context.Context) (*readRequest, error) {
	r := &readRequest{Server: s, info: apirequest.From(ctx), graph: s.Resolver.Graph(), began: time.Now()}
	var err error
	if r.rootKind, err = r.graph.RootKind(ctx, r.info); err != nil {
		return nil, cmp.Or(s.Upstream.Authorize(ctx), err) // Only a caller that may make the request learns why it failed.
	}
	return r, nil
}

// beginView adds an empty view for the request.
func (r *readRequest) beginView(q query) *view {
	v := &view{
		query: q, rootKind: r.rootKind, selectsOneName: r.info.Name != "", selectedRoot: r.graph.SelectedRoot(q.Labels), graph: r.graph,
		wake: make(chan struct{}, 1), state: newState(), bookmarkTemplates: map[format][]byte{},
		mayReplace: true, inbox: inbox{changed: map[assignments.Ref]struct{}{}},
	}
	r.Registry.store.add(v)
	return v
}

func (r *readRequest) object(meta *wire.Meta) object {
	return object{
		namespace: meta.Namespace, name: meta.Name, version: resourceversion.Parse(meta.ResourceVersion),
		Subject: r.graph.Subject(r.rootKind, meta),
	}
}

// look decides the visibility of one object of a list or a watch. An object with too long a chain
// of owners is hidden, because an error would stop the informers of every shard.
func (r *readRequest) look(ctx context.Context, subject visibility.Subject, since time.Time) (visibility.Sight, error) {
	sight, err := r.graph.Look(ctx, subject, since)
	for delay := retryAfter; apierrors.IsServiceUnavailable(err) && delay <= time.Second && pause.For(ctx, delay); delay *= 2 {
		sight, err = r.graph.Look(ctx, subject, since)
	}
	if errors.Is(err, visibility.ErrTooDeep) {
		r.Metrics.Exceeded(metrics.OwnerDepth)
		r.Log.Warn("hiding an object", "resource", r.info.Resource, "uid", subject.UID, "cause", err)
		return sight, nil
	}
	return sight, err
}

// countLimit counts an error that means a limit was exceeded, and turns it into a Status. Other errors pass unchanged.
func (r *readRequest) countLimit(err error) error {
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

// relayError passes on an upstream error response, which needs no filtering.
func (s *Server) relayError(w http.ResponseWriter, r *http.Request, response *http.Response) {
	upstream.Forward(upstream.RoundTripFunc(func(*http.Request) (*http.Response, error) { return response, nil }), s.Log).ServeHTTP(w, r)
}

func copyHeaders(w http.ResponseWriter, response *http.Response) {
	for name, values := range response.Header {
		if name != "Content-Length" && name != "Connection" && name != "Keep-Alive" {
			w.Header()[name] = values
		}
	}
}
