// Package watcher keeps an inventory current. It watches the assignments, the proxies' Leases, the namespaces and
// each root kind, and polls for what cannot be watched: the owners of roots, and their children (lookups.go).
// It lists the roots again when a new spec or rollout needs more of them than was kept (reread.go).
//
// It does not use the manager's informers, because the controller acts on what is absent. See package listwatch.
package watcher

import (
	"context"
	"errors"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

const lookForKindEvery = 2 * time.Second

// Watcher fills one inventory. Only one goroutine may call its methods.
type Watcher struct {
	cluster   *cluster.Cluster
	inventory *inventory.Inventory
	stopKind  map[rules.GroupKind]context.CancelFunc
}

// Start watches everything but the roots until ctx ends. It calls restored if the assignments have gone back in time.
func Start(ctx context.Context, c *cluster.Cluster, systemNamespace string, inv *inventory.Inventory, restored func()) *Watcher {
	health := func(watch inventory.Activity) func(error) {
		return func(err error) { inv.Failures.Report(watch, cluster.Remedy(err)) }
	}
	namespaces := listwatch.Feed[*corev1.Namespace, cluster.Namespace]{
		Source: c.Namespaces(), Keep: cluster.KeepNamespace, Health: health(inventory.WatchingNamespaces),
		Put: inv.Namespaces.Put, Delete: inv.Namespaces.Delete,
		Replace: func(listed []cluster.Namespace, _ uint64) {
			inv.Namespaces.Replace(listed)
			inv.Failures.Listed(inventory.WatchingNamespaces)
		},
	}
	leases := listwatch.Feed[*coordinationv1.Lease, *proxies.Proxy]{
		Source: c.Leases(systemNamespace, inv.Name), Keep: proxies.Read, Health: health(inventory.WatchingLeases),
		Put: inv.Proxies.Put, Delete: inv.Proxies.Delete,
		Replace: func(listed []*proxies.Proxy, _ uint64) {
			inv.Proxies.Replace(listed)
			inv.Failures.Listed(inventory.WatchingLeases)
		},
	}
	assignments := listwatch.Feed[*rules.ShardAssignment, *rules.ShardAssignment]{
		Source: c.Assignments(inv.Name), Keep: cluster.Whole[*rules.ShardAssignment], Health: health(inventory.WatchingAssignments),
		Put: inv.Assignments.Put, Delete: inv.Assignments.Delete,
		Replace: func(listed []*rules.ShardAssignment, version uint64) {
			if inv.Assignments.Replace(listed, version) != nil {
				restored()
				return
			}
			inv.Failures.Listed(inventory.WatchingAssignments)
		},
	}
	lookups := newLookups(c, inv)
	for _, run := range []func(context.Context){namespaces.Run, leases.Run, assignments.Run, lookups.run} {
		go wait.UntilWithContext(ctx, run, time.Second) // A feed ends when its resource is missing.
	}
	return &Watcher{cluster: c, inventory: inv, stopKind: map[rules.GroupKind]context.CancelFunc{}}
}

// WatchRoots starts and stops watches, so that there is one for each root kind of these policies, which may be nil.
// It keeps as much of each root as those policies and the matches of the rollouts need.
func (w *Watcher) WatchRoots(ctx context.Context, policies []*rules.Policy, rollouts []*rules.Matcher) {
	w.inventory.Roots.Want(policies, rollouts)
	unwanted := maps.Clone(w.stopKind)
	for _, policy := range policies {
		if policy == nil {
			continue
		}
		for _, root := range policy.Operator.Roots {
			delete(unwanted, root.GroupKind)
			if w.stopKind[root.GroupKind] == nil {
				ctx, stop := context.WithCancel(ctx)
				w.stopKind[root.GroupKind] = stop
				kind := w.inventory.Roots.AddKind(root.GroupKind)
				go wait.UntilWithContext(ctx, func(ctx context.Context) { watchKind(ctx, w.cluster, kind) }, lookForKindEvery)
				go w.reread(ctx, kind)
			}
		}
	}
	for kind, stop := range unwanted {
		stop()
		delete(w.stopKind, kind)
		w.inventory.Roots.RemoveKind(kind)
	}
}

// watchKind returns when the kind is not installed, or is no longer served in the version that it found.
func watchKind(ctx context.Context, c *cluster.Cluster, kind *inventory.Kind) {
	switch resource, err := c.Find(ctx, kind.GroupKind); {
	case err == nil:
		kind.SetResource(&resource)
		source, keep := cluster.Streamed(c, resource, kind.Keep)
		listwatch.Feed[listwatch.Object, inventory.Object]{
			Source: source, Keep: keep, Put: kind.Put, Delete: kind.Delete,
			Replace: func(listed []inventory.Object, _ uint64) { kind.Replace(listed) },
			Health:  func(err error) { kind.SetHealth(cluster.Remedy(err)) },
		}.Run(ctx)
	case errors.Is(err, kinds.ErrNotInstalled):
		kind.SetResource(nil)
		kind.Replace(nil)
		kind.SetHealth(nil)
	case ctx.Err() == nil:
		kind.SetHealth(err)
	}
}
