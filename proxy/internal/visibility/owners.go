package visibility

import (
	"context"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/rules"
)

// scope is an owner kind in one namespace, or in all.
type scope struct {
	kind      rules.GroupKind
	namespace string
}

type ownerWatch struct {
	started chan struct{} // closed once err is set
	err     error
}

// watchOwners makes sure that a kind's owners are watched, in the widest scope that RBAC allows, if in any.
// That is how a Pod follows when its StatefulSet is adopted.
func (g *Graph) watchOwners(ctx context.Context, kind served, namespace string) error {
	for _, namespace := range []string{"", namespace} {
		watch := g.ownerWatch(scope{kind.kind, namespace}, kind)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-watch.started:
		}
		if watch.err == nil {
			return nil
		}
		if !cannotWatch(watch.err) {
			return lookupFailed("the owners of kind "+kind.kind.Kind, watch.err)
		}
	}
	return nil
}

func cannotWatch(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsNotFound(err)
}

func (g *Graph) ownerWatch(where scope, kind served) *ownerWatch {
	g.mu.Lock()
	defer g.mu.Unlock()
	watch := g.watches[where]
	if watch == nil {
		watch = &ownerWatch{started: make(chan struct{})}
		g.watches[where] = watch
		g.workers.Go(func() { g.runOwnerWatch(where, kind, watch) })
	}
	return watch
}

type ownerLinks struct {
	ref   assignments.Ref
	links []assignments.Ref
}

func (g *Graph) runOwnerWatch(where scope, kind served, watch *ownerWatch) {
	client := g.client.Resource(kind.resource).Namespace(where.namespace)
	source := listwatch.Source[*metav1.PartialObjectMetadata, ownerLinks]{
		From: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, options)
			},
			WatchFuncWithContext: client.Watch,
		},
		Reduce: func(owner *metav1.PartialObjectMetadata) ownerLinks {
			name := rules.RootReference{GroupKind: where.kind, Namespace: owner.Namespace, Name: owner.Name}
			return ownerLinks{unique.Make(name), g.Links(ownership.ObjectOf(owner))}
		},
		Replace: func(all []ownerLinks, _ string) { g.replaceOwners(where, all) },
		Apply:   g.applyOwner,
	}
	version, err := source.List(g.alive)
	watch.err = err
	close(watch.started)
	if err == nil {
		err = source.Keep(g.alive, version, cannotWatch, g.log.With("resource", kind.resource.Resource))
	}
	g.demoteOwners(where)
	if cannotWatch(err) {
		g.log.Info("cannot watch a kind of owner here", "kind", where.kind.Kind, "namespace", where.namespace, "cause", err)
		pause.For(g.alive, absenceKept)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.watches, where) // the next look-up that needs it tries again
}

func (s scope) covers(ref assignments.Ref) bool {
	return ref.Value().GroupKind == s.kind && (s.namespace == "" || s.namespace == ref.Value().Namespace)
}

func (g *Graph) applyOwner(owner ownerLinks, deleted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if deleted {
		g.store(owner.ref, node{read: new(time.Now())})
	} else {
		g.store(owner.ref, node{exists: true, links: owner.links})
	}
}

func (g *Graph) replaceOwners(where scope, all []ownerLinks) {
	g.demoteOwners(where) // those that are gone are found so by the next poll
	for _, owner := range all {
		g.applyOwner(owner, false)
	}
}

// demoteOwners leaves a scope's nodes to polling.
func (g *Graph) demoteOwners(where scope) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for ref, owner := range g.nodes {
		if owner.read == nil && where.covers(ref) {
			owner.read = &now
			g.store(ref, owner)
		}
	}
}
