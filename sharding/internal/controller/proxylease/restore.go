package proxylease

import (
	"context"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// checkReports looks into the reports that name a later resourceVersion than the controller has seen.
// Most come from a proxy that has just listed the assignments. The others date from before a restore of etcd.
func (r *Reconciler) checkReports(ctx context.Context) error {
	inv := r.inventory
	state := inv.Proxies.State()
	doubted := slices.DeleteFunc(slices.Collect(maps.Values(state.All)), func(proxy *proxies.Proxy) bool { return proxy.Outdated || state.Trusts(proxy) })
	if len(doubted) == 0 {
		return nil
	}
	defer r.checks.Pause(readGap)
	// This read begins after the reports were written, so only a restore can put it below them.
	version, err := r.Cluster.Assignments(inv.Name).Revision(ctx)
	if err != nil {
		return err
	}
	for _, proxy := range doubted {
		if proxy.Report.Reached > version {
			inv.Proxies.Distrust(proxy)
		}
	}
	inv.Assignments.Reached(version)
	r.queue.Add(releaseFromWatch)
	r.lists.Soon()
	inv.Handlers.StatusChanged()

	for _, proxy := range slices.DeleteFunc(doubted, inv.Proxies.State().Trusts) {
		if err := r.markOutdated(ctx, proxy.Lease); err != nil {
			return err
		}
		r.Log.Warn("a proxy has not noticed that etcd was restored: restart its Pod", "lease", proxy.Lease.Name, "shard", proxy.Shard)
	}
	return nil
}

// markOutdated tells later controllers, to which the report will look sound once resourceVersions have caught up with it.
func (r *Reconciler) markOutdated(ctx context.Context, lease *coordinationv1.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current := &coordinationv1.Lease{}
		if err := r.Cluster.Get(ctx, client.ObjectKeyFromObject(lease), current); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&current.ObjectMeta, proxies.OutdatedAnnotation, "etcd was restored while this proxy ran")
		return r.Cluster.Update(ctx, current)
	}))
}
