// Package fence judges every write, and every access to an object that the object's own metadata does not answer.
package fence

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// Fence guards one shard's writes.
type Fence struct {
	Assignments *assignments.Tracker
	Resolver    *visibility.Resolver
	Views       *view.Objects
	Upstream    *upstream.Client
	Metrics     *metrics.Metrics
	Log         *slog.Logger
	// Singletons holds what the shard has written to the singletons that it does not store.
	Singletons singletons.Copies

	splits splitLog
	// parsing lets one large body be parsed at a time, since its metadata can take ten times its size.
	parsing sync.Mutex
}

// write is one request on its way through the fence.
type write struct {
	*Fence
	*apirequest.Info
	request  *http.Request
	body     []byte
	epoch    int
	config   *rules.Configuration
	graph    *visibility.Graph
	rootKind rules.GroupKind
	// name is the object's, which a create has in its body.
	name string
}

func (f *Fence) newWrite(r *http.Request) (*write, error) {
	c := apirequest.From(r.Context())
	// The epoch comes first: if the links or the default shard change in between, the write is refused.
	w := &write{Fence: f, Info: c, request: r, name: c.Name, epoch: f.Assignments.Epoch()}
	w.config, w.graph = f.Assignments.Configuration(), f.Resolver.Graph()
	var err error
	w.rootKind, err = w.graph.RootKind(r.Context(), c)
	return w, err
}

// RoundTrip is the transport for writes.
func (f *Fence) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := f.roundTrip(r)
	if err != nil {
		return nil, f.conclude(r.Context(), err)
	}
	return response, nil
}

func (f *Fence) roundTrip(r *http.Request) (*http.Response, error) {
	w, err := f.newWrite(r)
	if err != nil {
		return nil, err
	}
	w.body = bodyOf(r)
	apirequest.SetBody(r, w.body)
	switch w.Verb {
	case "deletecollection":
		return w.deleteCollection()
	case "delete":
		return w.delete()
	default:
		return w.change()
	}
}

// refusedError is a refusal as the client gets it.
type refusedError struct {
	*apierrors.StatusError
	reason reason
}

func (w *write) refuse(refused *refusal) error {
	if refused.notFound {
		return refusedError{w.NotFound(w.name, refused.message), refused.reason}
	}
	return refusedError{apierrors.NewConflict(w.GroupResource(), w.name, errors.New(refused.message)), refused.reason}
}

// conclude shows an error of the proxy's own making only to a caller who may make the call.
func (f *Fence) conclude(ctx context.Context, err error) error {
	if _, unknown := errors.AsType[unansweredError](err); unknown {
		return err
	}
	if apierrors.IsRequestEntityTooLargeError(err) {
		f.Metrics.Exceeded(metrics.RequestBody)
	}
	if denied := f.Upstream.Authorize(ctx); denied != nil {
		return denied
	}
	c := apirequest.From(ctx)
	if refused, isRefusal := errors.AsType[refusedError](err); isRefusal {
		f.Metrics.Fenced(c.Verb, c.Resource, string(refused.reason))
		f.Log.Debug("refused a write", "verb", c.Verb, "namespace", c.Namespace, "why", err.Error())
	}
	if errors.Is(err, visibility.ErrTooDeep) {
		f.Metrics.Exceeded(metrics.OwnerDepth)
	}
	return err
}

func isEvents(resource schema.GroupResource) bool {
	return resource.Resource == "events" && (resource.Group == "" || resource.Group == "events.k8s.io")
}

func (w *write) isLeaderLease() bool {
	return leases.IsLeader(w.config, w.GroupResource(), w.name)
}
