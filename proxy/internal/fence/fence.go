// Package fence lets a write reach the API server only if the proxy's shard may make it.
// It also checks requests for subresources such as exec and log, whose answers have no metadata to filter by.
//
// Start with write.pipeline, in pipeline.go. The reasons for a refusal are all in refusal.go.
package fence

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/gaps"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/limits"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// Fence checks the writes of one shard.
type Fence struct {
	Assignments *assignments.Tracker
	Resolver    *visibility.Resolver
	Views       *view.Objects
	Upstream    *upstream.Client
	Breaker     *limits.Breaker
	Pacer       *limits.Pacer
	Metrics     *metrics.Metrics
	Log         *slog.Logger
	// Rewrites is told of the writes to shared objects.
	Rewrites *gaps.Rewrites
	// ShardsByAge returns the shards from the oldest version to the newest.
	ShardsByAge func() []string
	// ShardsInUse reads which shards have a unit or a proxy.
	ShardsInUse func(context.Context) ([]string, error)
	// Singletons holds the shard's own copies of the singletons that only the default shard stores.
	Singletons singletons.Copies

	splits   splitLog
	refusals refusalLog
	// parsing lets only one large body be parsed at a time, since its metadata can take ten times its size.
	parsing sync.Mutex
}

// write is one request on its way through the fence.
type write struct {
	*Fence
	*apirequest.Info
	request *http.Request
	body    []byte
	// name is the object's name. Info.Name is empty for a create and for each object of a deletecollection.
	name string

	// These are fixed when the request arrives. rootKind is the zero value unless the object is a root.
	epoch    int
	config   *rules.Configuration
	graph    *visibility.Graph
	rootKind rules.GroupKind

	submitted submission
	// stored is nil until it has been looked up, and stays nil for an object that is new or cannot be read.
	stored *storedObject
	// dryRunResult is the API server's answer, in JSON, if the fence has tried the write as a dry run.
	dryRunResult []byte
}

func (f *Fence) newWrite(r *http.Request) (*write, error) {
	info := apirequest.From(r.Context())
	// The epoch is read first. If the links or the default shard change after that, the write is refused.
	w := &write{Fence: f, Info: info, request: r, name: info.Name, epoch: f.Assignments.Epoch()}
	w.config, w.graph = f.Assignments.Configuration(), f.Resolver.Graph()
	var err error
	w.rootKind, err = w.graph.RootKind(r.Context(), info)
	return w, err
}

// RoundTrip is the transport for writes. The request must have passed WithBodies.
func (f *Fence) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := f.roundTrip(r)
	if failed, isAnswer := errors.AsType[dryRunFailedError](err); isAnswer {
		return failed.response, nil
	}
	if err != nil {
		return nil, f.errorForCaller(r.Context(), err)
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
	if err := w.parseBody(); err != nil {
		return nil, err
	}
	switch {
	case w.Verb == "deletecollection":
		return w.deleteCollection()
	case leases.IsLeader(w.config, w.GroupResource(), w.name): // Each shard has its own, so there is nothing to check.
		return w.Upstream.Multiplexed.RoundTrip(r)
	default:
		return w.writeObject()
	}
}

// writeObject makes a write to one object. Singletons, CRDs and deletes need extra steps around the pipeline.
func (w *write) writeObject() (*http.Response, error) {
	switch {
	case w.isForeignSingleton():
		return w.writeSingleton(w.run)
	case w.changesDefinition():
		return w.writeDefinition()
	}
	return w.run()
}

func (w *write) run() (*http.Response, error) {
	if w.deletes() {
		return w.deleteCurrentVersion()
	}
	return w.pipeline()
}

// errorForCaller counts an error, and returns what the caller may be told of it. The proxy's own errors
// name objects and shards, so a caller who may not make the request gets a 401 or a 403 instead.
func (f *Fence) errorForCaller(ctx context.Context, err error) error {
	if _, wasSent := errors.AsType[unansweredError](err); wasSent {
		return err
	}
	if apierrors.IsRequestEntityTooLargeError(err) {
		f.Metrics.Exceeded(metrics.RequestBody)
	}
	if denied := f.Upstream.Authorize(ctx); denied != nil {
		return denied
	}
	info := apirequest.From(ctx)
	if refused, isRefusal := errors.AsType[refusedError](err); isRefusal {
		f.Metrics.Fenced(info.Verb, info.Resource, string(refused.reason))
		f.refusals.note(info.Verb, refused, time.Now())
		f.Log.Debug("refused a write", "verb", info.Verb, "namespace", info.Namespace, "why", err.Error())
	}
	if errors.Is(err, visibility.ErrTooDeep) {
		f.Metrics.Exceeded(metrics.OwnerDepth)
	}
	return err
}

func (w *write) deletes() bool { return w.Verb == "delete" || w.Verb == "deletecollection" }

func (w *write) isRoot() bool { return w.rootKind != rules.GroupKind{} }

func (w *write) isEvent() bool {
	return w.Resource == "events" && (w.APIGroup == "" || w.APIGroup == "events.k8s.io")
}

// bodyIsObject is false for subresources that take another kind, such as a Scale, whose metadata is not stored.
func (w *write) bodyIsObject() bool { return w.Subresource == "" || w.Subresource == "status" }

func (w *write) objectPath() string { return w.CollectionPath(w.Namespace) + "/" + w.name }
