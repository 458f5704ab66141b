package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
)

// restored stops the fleet, and the controller with it, because its copy of something is newer than what is stored.
func (f *fleet) restored(what string) {
	f.cancel()
	f.cluster.Restored(fmt.Errorf("%w: %s went back to an earlier resourceVersion", resourceversion.ErrRestored, what))
}

// wentBack says whether a consistent list, made at a version, has lost writes that the ledger knows of.
func (l *ledger) wentBack(listed []*rules.ShardAssignment, at uint64) bool {
	return at < l.reached || slices.ContainsFunc(listed, func(assignment *rules.ShardAssignment) bool {
		known := l.get(assignment.Spec.Root)
		return known != nil && known.Name == assignment.Name && version(assignment) < version(known) && version(known) <= at
	})
}

// believes says whether a proxy's report can be of the assignments as they are stored. After a restore of etcd,
// an older proxy goes on reporting the version that it had reached before, which would acknowledge every later drain.
func (f *fleet) believes(proxy *roster.Proxy) bool {
	return proxy.Report.Reached <= f.ledger.issued() && !f.outdated.Has(proxy.Lease.Name)
}

// audit looks into the reports that are not believed. Most are of a proxy that has just listed the assignments.
func (f *fleet) audit(ctx context.Context) {
	for ; ; pause.For(ctx, pollGap) {
		select {
		case <-ctx.Done():
			return
		case <-f.auditNow:
			f.outcome(checkReports)(cluster.Remedy(f.auditOnce(ctx)))
		}
	}
}

func (f *fleet) auditOnce(ctx context.Context) error {
	f.mu.Lock()
	doubted := slices.DeleteFunc(slices.Collect(maps.Values(f.roster)), func(proxy *roster.Proxy) bool { return proxy.Outdated || f.believes(proxy) })
	f.mu.Unlock()
	if len(doubted) == 0 {
		return nil
	}
	// This read begins after the reports were written, so only a restore can put it below them.
	revision, err := f.cluster.Assignments(f.name).Revision(ctx)
	if err != nil {
		return err
	}

	f.mu.Lock()
	for _, proxy := range doubted {
		if proxy.Report.Reached > revision {
			f.outdated.Insert(proxy.Lease.Name)
		}
	}
	f.ledger.stored = max(f.ledger.stored, revision)
	doubted = slices.DeleteFunc(doubted, f.believes)
	f.releaseAcknowledged()
	f.pollNow.send()
	f.steerSoon.send()
	f.mu.Unlock()

	for _, proxy := range doubted {
		if err := f.markOutdated(ctx, proxy.Lease); err != nil {
			return err
		}
		f.log.Warn("a proxy has not noticed that etcd was restored: restart its Pod", "lease", proxy.Lease.Name, "shard", proxy.Shard)
	}
	return nil
}

// markOutdated tells later controllers, to which the report will look sound once resourceVersions have caught up with it.
func (f *fleet) markOutdated(ctx context.Context, lease *coordinationv1.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current := &coordinationv1.Lease{}
		if err := f.cluster.Get(ctx, client.ObjectKeyFromObject(lease), current); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&current.ObjectMeta, roster.OutdatedAnnotation, "etcd was restored while this proxy ran")
		return f.cluster.Update(ctx, current)
	}))
}

// outdatedText names a proxy that must be restarted. It is empty if there is none.
func (f *fleet) outdatedText() string {
	for _, name := range slices.Sorted(maps.Keys(f.roster)) {
		if proxy := f.roster[name]; proxy.Outdated {
			return fmt.Sprintf("etcd has been restored from a snapshot, and a proxy of %s has not noticed: restart its Pod, %s",
				proxy.Shard, ptr.Deref(proxy.Lease.Spec.HolderIdentity, "which holds Lease "+name))
		}
	}
	return ""
}
