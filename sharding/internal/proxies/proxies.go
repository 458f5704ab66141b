// Package proxies interprets the Leases of the proxies of one ShardRules: which proxies are live, what each shard
// can take, and whether its operator is at work. It does no I/O. Start reading at [ByLease.Live].
package proxies

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// OutdatedAnnotation is what the controller puts on the Lease of an outdated proxy. The proxy keeps it
// when it renews, and its next process has another Lease.
const OutdatedAnnotation = "shardgate.dev/outdated"

// Proxy is one version of a proxy's Lease.
type Proxy struct {
	Lease *coordinationv1.Lease
	Shard string
	// Report acknowledges nothing if it cannot be read, or the proxy is Outdated.
	Report proxylease.Report
	// Outdated says that the proxy still goes by what it read before etcd was restored.
	Outdated bool

	// seen is when this version arrived, by this process's monotonic clock. The wait for a silent proxy relies on nothing else.
	seen time.Time
	// renewed only decides whether a move may start, so it may come from the proxy's clock.
	renewed time.Time
}

// Read reads a Lease that has just been received.
func Read(lease *coordinationv1.Lease) (*Proxy, error) {
	now := time.Now()
	proxy := &Proxy{Lease: lease, Shard: lease.Labels[proxylease.ShardLabel], seen: now, renewed: now}
	if _, proxy.Outdated = lease.Annotations[OutdatedAnnotation]; !proxy.Outdated {
		proxy.Report, _ = proxylease.Read(lease)
	}
	return proxy, nil
}

// IsOlder says whether the proxy is of a release that does not describe its operator.
func (p *Proxy) IsOlder() bool { return p.Report.IsOlder() }

// HasClient says whether a client lists or watches roots through the proxy now. An older proxy cannot tell:
// it reports no lists, and goes on reporting a watch for two minutes after its client has gone.
func (p *Proxy) HasClient() bool {
	if operator := p.Report.Operator; operator != nil {
		return len(operator.Watching)+len(operator.Listing) > 0
	}
	return len(p.Report.Watches) > 0
}

// Shard sums up the live proxies of a shard.
type Shard struct {
	Proxies []*Proxy
	// Report has the Watches, Acquired and Splits of all those proxies together.
	proxylease.Report
}

// Lacks names what the shard needs before units can move to it. It is empty if the shard is ready.
func (s Shard) Lacks(name string) string {
	switch {
	case len(s.Proxies) == 0:
		return "a live proxy of " + name
	case !s.HasClient():
		return "the operator of " + name + " to list or watch roots through its proxy"
	default:
		return ""
	}
}

// HasClient says whether one of the proxies has a client. Those of replicas that stand by often have none.
func (s Shard) HasClient() bool { return slices.ContainsFunc(s.Proxies, (*Proxy).HasClient) }

// LacksClient says whether the shard has a live proxy that nothing uses.
func (s Shard) LacksClient() bool { return len(s.Proxies) > 0 && !s.HasClient() }

// Opened says whether each proxy has followed the assignments up to a resourceVersion, and has no fence left to open.
func (s Shard) Opened(version uint64) bool {
	return !slices.ContainsFunc(s.Proxies, func(p *Proxy) bool {
		return p.Report.Reached < version || p.Report.Opening.All || len(p.Report.Opening.Names) > 0
	})
}

// Watched says whether the shard's operator watches every one of the roots.
func (s Shard) Watched(roots []rules.RootReference) bool {
	return !slices.ContainsFunc(roots, func(root rules.RootReference) bool { return !s.Covers(root) })
}

// MayWrite says whether the shard has all of the roots, has a proxy, and each proxy has opened their fences.
func (s Shard) MayWrite(roots []rules.RootReference, assignmentOf func(rules.RootReference) *rules.ShardAssignment) bool {
	for _, root := range roots {
		assignment := assignmentOf(root)
		if assignment == nil || assignment.Spec.Draining || slices.ContainsFunc(s.Proxies, func(p *Proxy) bool {
			return p.Shard != assignment.Spec.Shard || !p.Report.Opened(assignment)
		}) {
			return false
		}
	}
	return len(s.Proxies) > 0
}

// ByLease holds proxies under the names of their Leases.
type ByLease map[string]*Proxy

// Put records a change that a watch delivered.
func (all ByLease) Put(proxy *Proxy) { all[proxy.Lease.Name] = proxy }

// Replace records a list. A list does not show when a Lease last changed, so a known version keeps its times.
func (all ByLease) Replace(listed []*Proxy) {
	for _, proxy := range listed {
		if known := all[proxy.Lease.Name]; known != nil && known.Lease.ResourceVersion == proxy.Lease.ResourceVersion {
			proxy.seen, proxy.renewed = known.seen, known.renewed
		} else if renewed := proxy.Lease.Spec.RenewTime; renewed != nil && renewed.Time.Before(proxy.seen) {
			proxy.renewed = renewed.Time
		}
	}
	clear(all)
	for _, proxy := range listed {
		all.Put(proxy)
	}
}

// Live returns the shards that have a live proxy.
func (all ByLease) Live(now time.Time) map[string]Shard {
	shards := map[string]Shard{}
	for _, proxy := range all {
		if now.Sub(proxy.renewed) > proxylease.FenceAfter {
			continue
		}
		shard := shards[proxy.Shard]
		shard.Proxies = append(shard.Proxies, proxy)
		shard.Watches = append(shard.Watches, proxy.Report.Watches...)
		shard.Acquired = append(shard.Acquired, proxy.Report.Acquired...)
		shard.Splits = append(shard.Splits, proxy.Report.Splits...)
		shards[proxy.Shard] = shard
	}
	for name, shard := range shards {
		slices.SortFunc(shard.Watches, func(a, b proxylease.Watch) int {
			return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace))
		})
		shard.Watches = slices.Compact(shard.Watches)
		shards[name] = shard
	}
	return shards
}

// Silent returns the Leases that have not been seen to change for proxylease.WaitOut.
// The watch may be behind, so only a delete on condition of the resourceVersion proves that one has not changed.
func (all ByLease) Silent(now time.Time) []*coordinationv1.Lease {
	var silent []*coordinationv1.Lease
	for _, proxy := range all {
		if now.Sub(proxy.seen) >= proxylease.WaitOut {
			silent = append(silent, proxy.Lease)
		}
	}
	return silent
}
