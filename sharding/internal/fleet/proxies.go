package fleet

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
)

// pollGap lets drains gather, so that one listing serves many.
const pollGap = 100 * time.Millisecond

func (f *fleet) followLeases(ctx context.Context) {
	cluster.Feed[*coordinationv1.Lease, *roster.Proxy]{
		Source: f.cluster.Leases(f.systemNamespace, f.name),
		Keep:   roster.Read,
		Health: f.outcome(followLeases),
		Put: locked(f, func(proxy *roster.Proxy) {
			f.roster.Put(proxy)
			f.releaseAcknowledged()
			f.countProxies()
		}),
		Delete: locked(f, func(proxy *roster.Proxy) {
			delete(f.roster, proxy.Lease.Name)
			f.countProxies()
		}),
		Replace: func(all []*roster.Proxy, _ uint64) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.roster.Replace(all)
			f.countProxies()
			f.loaded(followLeases)
		},
	}.Run(ctx)
}

// countProxies brings f.live up to date. Units are looked at only when a shard or its client comes or goes,
// or its watches change.
func (f *fleet) countProxies() {
	before := f.live
	f.live = f.roster.Live(time.Now())
	if len(f.roster) > 0 {
		f.lastProxy = time.Now()
	}
	f.pollNow.send()
	f.auditNow.send()
	f.steerSoon.send()

	changed := sets.KeySet(before).SymmetricDifference(sets.KeySet(f.live))
	for name, shard := range f.live {
		if !slices.Equal(shard.Watches, before[name].Watches) || shard.HasClient() != before[name].HasClient() {
			changed.Insert(name)
		}
	}
	if len(changed) == 0 {
		return
	}
	for record := range f.tally.records {
		if changed.Has(record.Shard) || changed.Has(record.Target.Shard) {
			f.touch(record.Lead, ordinary)
		}
	}
	// A worker's judgement is not in the tally yet.
	for ref := range f.busy {
		f.touch(ref, ordinary)
	}
}

// reap notices proxies that have fallen silent, and deletes their Leases once they have been waited out.
func (f *fleet) reap(ctx context.Context) {
	for ; ctx.Err() == nil; pause.For(ctx, proxylease.RenewEvery/4) {
		f.mu.Lock()
		f.countProxies()
		silent := f.roster.Silent(time.Now())
		f.mu.Unlock()

		var failure error
		for _, lease := range silent {
			if err := f.deleteExactly(ctx, lease); err == nil {
				f.log.Warn("waited out a silent proxy", "lease", lease.Name, "shard", lease.Labels[proxylease.ShardLabel])
			} else if !overtaken(err) {
				failure = cluster.Remedy(err)
			}
		}
		f.outcome(deleteLeases)(failure)
	}
}

// deleteExactly deletes this version of an object, and no other.
func (f *fleet) deleteExactly(ctx context.Context, object client.Object) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	return f.cluster.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())})
}

// errBehind says that a live read has shown something that a feed has yet to bring.
var errBehind = errors.New("the controller's watch of this kind is behind")

// overtaken says whether a write failed only because it was decided on an old state.
func overtaken(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || errors.Is(err, errBehind)
}

// poll releases drains. A proxy creates its Lease before it reads the assignments, so one that is missing
// from a live listing that began after a drain was stored will see that drain.
func (f *fleet) poll(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.pollNow:
		}
		f.mu.Lock()
		revision := ""
		if published := f.force.published; published != nil && published.Draining && published.Revision != f.acknowledged {
			revision = published.Revision
		}
		wanted := revision != "" || len(f.ledger.drains) > 0
		f.ledger.listings++
		listing := f.ledger.listings
		f.mu.Unlock()
		if !wanted {
			f.outcome(listLeases)(nil)
			continue
		}

		proxies, _, err := cluster.List(ctx, f.cluster.Leases(f.systemNamespace, f.name), roster.Read)
		f.outcome(listLeases)(cluster.Remedy(err))
		if err == nil {
			f.mu.Lock()
			f.release(proxies, listing, revision)
			f.mu.Unlock()
		}
		pause.For(ctx, pollGap)
	}
}

// releaseAcknowledged spares most drains the listing, which can wait 100 ms for the API server's cache. An acknowledgement
// was written after its drain, so a watch that has brought it has also brought every Lease from before the drain.
func (f *fleet) releaseAcknowledged() {
	for ref, drain := range f.ledger.drains {
		if drain.released {
			continue
		}
		if acknowledged, outstanding := f.answers(drain, maps.Values(f.roster)); acknowledged > 0 && outstanding == 0 {
			drain.released = true
			f.touch(ref, finishing)
		}
	}
}

// answers counts the proxies of the shard that is being drained.
func (f *fleet) answers(d *drain, proxies iter.Seq[*roster.Proxy]) (acknowledged, outstanding int) {
	for proxy := range proxies {
		switch {
		case proxy.Shard != d.assignment.Spec.Shard:
		case proxy.Report.Drained(d.assignment) && f.believes(proxy):
			acknowledged++
		default:
			outstanding++
		}
	}
	return acknowledged, outstanding
}

func (f *fleet) release(proxies []*roster.Proxy, listing uint64, revision string) {
	for ref, drain := range f.ledger.drains {
		if drain.released || drain.after >= listing {
			continue
		}
		if _, outstanding := f.answers(drain, slices.Values(proxies)); outstanding == 0 {
			drain.released = true
			f.touch(ref, finishing)
		}
	}
	if revision != "" && !slices.ContainsFunc(proxies, func(proxy *roster.Proxy) bool { return proxy.Report.Configuration != revision }) {
		f.acknowledged = revision
		f.steerNow.send()
	}
}
