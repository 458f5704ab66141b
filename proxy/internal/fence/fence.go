// Package fence judges every write, and every access to an object that the object's own metadata does not answer.
package fence

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/call"
	"shardgate.dev/shardgate/proxy/internal/directory"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/ledger"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/rules"
)

// The API server takes 3 MiB, unless it was built otherwise.
const maxBody = 16 << 20

// Fence guards one shard's writes.
type Fence struct {
	Ledger    *ledger.Ledger
	Directory *directory.Directory
	Views     *view.Registry
	Upstream  *upstream.Client
	Metrics   *metrics.Metrics
	Log       *slog.Logger

	splits splitLog
}

// write is one request on its way through the fence.
type write struct {
	*Fence
	*call.Call
	request  *http.Request
	body     []byte
	epoch    int
	graph    *directory.Graph
	rootKind rules.GroupKind
	// name is the object's, which a create has in its body.
	name string
}

func (f *Fence) newWrite(r *http.Request) (*write, error) {
	c := call.From(r.Context())
	// The epoch comes first: if the links change in between, the write is refused.
	w := &write{Fence: f, Call: c, request: r, name: c.Name, epoch: f.Ledger.Epoch()}
	w.graph = f.Directory.Graph()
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
	if err := w.readBody(); err != nil {
		return nil, err
	}
	switch w.Verb {
	case "deletecollection":
		return w.deleteCollection()
	case "delete":
		return w.delete()
	default:
		return w.change()
	}
}

func (w *write) readBody() (err error) {
	if w.request.Body != nil && w.request.ContentLength <= maxBody {
		if w.body, err = io.ReadAll(io.LimitReader(w.request.Body, maxBody+1)); err != nil {
			return apierrors.NewBadRequest("shardgate: reading the request: " + err.Error())
		}
	}
	if w.request.ContentLength > maxBody || len(w.body) > maxBody {
		w.Metrics.Exceeded(metrics.RequestBody)
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("shardgate: the limit is %d MiB", maxBody>>20))
	}
	call.SetBody(w.request, w.body)
	return nil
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
	if denied := f.Upstream.Authorize(ctx); denied != nil {
		return denied
	}
	c := call.From(ctx)
	if refused, isRefusal := errors.AsType[refusedError](err); isRefusal {
		f.Metrics.Fenced(c.Verb, c.Resource, string(refused.reason))
		f.Log.Debug("refused a write", "verb", c.Verb, "namespace", c.Namespace, "why", err.Error())
	}
	if errors.Is(err, directory.ErrTooDeep) {
		f.Metrics.Exceeded(metrics.OwnerDepth)
	}
	return err
}

func isEvents(resource schema.GroupResource) bool {
	return resource.Resource == "events" && (resource.Group == "" || resource.Group == "events.k8s.io")
}

func (w *write) isLeaderLease() bool {
	return leases.IsLeader(w.Ledger.Configuration(), w.GroupResource(), w.name)
}

// isDryRun says whether the object is a singleton that only another shard really writes.
func (w *write) isDryRun() bool {
	config := w.Ledger.Configuration()
	return config.DefaultShard != w.Ledger.Shard() && slices.ContainsFunc(config.Singletons, func(s rules.Singleton) bool {
		return s.Group == w.APIGroup && s.Resource == w.Resource && s.Name == w.name && (s.Namespace == "" || s.Namespace == w.Namespace)
	})
}
