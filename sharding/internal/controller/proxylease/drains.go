package proxylease

import (
	"context"
	"iter"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// releaseFromList releases the drains that no proxy of a live list holds up, which includes those of a shard with no proxy.
func (r *Reconciler) releaseFromList(ctx context.Context) (reconcile.Result, error) {
	inv := r.inventory
	// A proxy creates its Lease before it reads the assignments. So a proxy that is missing from a list will see
	// every drain that was stored before the list began. That is why the drains must be read first.
	pending, _ := inv.Drains.List()
	configuration := inv.Units.Rules().Configuration
	drainsAll := configuration != nil && configuration.Draining && configuration.Revision != inv.Proxies.State().Acknowledged
	if len(pending) == 0 && !drainsAll {
		return reconcile.Result{}, nil
	}

	defer r.lists.Pause(readGap)
	listed, _, err := listwatch.List(ctx, r.Cluster.Leases(r.SystemNamespace, inv.Name), proxies.Read)
	if err != nil {
		return reconcile.Result{}, err
	}
	state := inv.Proxies.State()
	for _, drain := range pending {
		if _, outstanding := r.countAnswers(drain, slices.Values(listed), state); outstanding == 0 {
			inv.Drains.Release(drain)
		}
	}
	if drainsAll && !slices.ContainsFunc(listed, func(proxy *proxies.Proxy) bool { return proxy.Report.Configuration != configuration.Revision }) {
		inv.Proxies.Acknowledge(configuration.Revision)
	}
	return reconcile.Result{RequeueAfter: resyncEvery}, nil
}

// releaseFromWatch releases a drain if, among the watched Leases, at least one proxy of the shard has acknowledged it and
// none has yet to. That spares most drains the list, which can wait 100 ms for the API server's cache.
//
// One acknowledgement proves that the watch lacks no proxy that matters. It was written after the drain, and a watch delivers
// in order, so every Lease from before the drain has been delivered. A proxy with a newer Lease sees the drain when it starts.
func (r *Reconciler) releaseFromWatch() {
	pending, _ := r.inventory.Drains.List()
	state := r.inventory.Proxies.State()
	for _, drain := range pending {
		if acknowledged, outstanding := r.countAnswers(drain, maps.Values(state.All), state); acknowledged > 0 && outstanding == 0 {
			r.inventory.Drains.Release(drain)
		}
	}
}

// countAnswers counts the proxies of the shard that an assignment is being taken from.
func (r *Reconciler) countAnswers(drain *rules.ShardAssignment, all iter.Seq[*proxies.Proxy], state inventory.ProxyState) (acknowledged, outstanding int) {
	// A deleted root has nothing left that an operator could be at work on.
	needsRestart := r.restarts() && drain.Spec.Deleted == nil
	for proxy := range all {
		switch {
		case proxy.Shard != drain.Spec.Shard:
		case needsRestart && proxy.RestartObstacle() != "": // Its answer would not show that the operator has ended.
			outstanding++
		case proxy.Report.Drained(drain) && state.Trusts(proxy):
			acknowledged++
		default:
			outstanding++
		}
	}
	return acknowledged, outstanding
}
