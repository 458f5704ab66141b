package inventory

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// Proxies holds the proxies' Leases.
type Proxies struct {
	highestVersion func() uint64
	handlers       *Handlers
	markShards     func(sets.Set[string])

	mu    sync.Mutex // guards state, whose maps are replaced and never changed
	state ProxyState
}

// ProxyState is the proxies at one moment. It must not be changed.
type ProxyState struct {
	// All has every Lease that the watch has delivered, and Live sums up those that were renewed lately, by shard.
	All  proxies.ByLease
	Live map[string]proxies.Shard
	// LastSeen is when there was last a Lease, or zero if this controller has seen none.
	LastSeen time.Time
	// Acknowledged is the last revision of a draining configuration that every proxy has reported.
	Acknowledged string

	// highestVersion is a resourceVersion of the assignments that the API server is known to have reached.
	highestVersion uint64
	// outdated names the Leases whose reports were found to date from before a restore of etcd.
	outdated sets.Set[string]
	// unrestartable has the shards whose latest live proxies could not end their operators.
	unrestartable sets.Set[string]
}

// LacksForRestart is proxies.Shard.LacksForRestart for a shard that may have no live proxy.
// The operator of a proxy that could not end it may outlive that proxy.
func (s ProxyState) LacksForRestart(name string) string {
	if shard, isLive := s.Live[name]; isLive || !s.unrestartable.Has(name) {
		return shard.LacksForRestart()
	}
	return "a proxy of " + name + " with --restart-operator, because the last one could not end its operator (if that has ended, set handover to Live)"
}

// Trusts says whether a proxy's report can be about the assignments as they are stored. After a restore of etcd,
// an older proxy goes on reporting the version that it had reached before, which would acknowledge every later drain.
func (s ProxyState) Trusts(proxy *proxies.Proxy) bool {
	return proxy.Report.Reached <= s.highestVersion && !s.outdated.Has(proxy.Lease.Name)
}

func newProxies(highestVersion func() uint64, handlers *Handlers, markShards func(sets.Set[string])) *Proxies {
	return &Proxies{highestVersion: highestVersion, handlers: handlers, markShards: markShards, state: ProxyState{All: proxies.ByLease{}}}
}

// State returns the proxies as they are now.
func (p *Proxies) State() ProxyState {
	version := p.highestVersion() // It is read first, so that it is never newer than the set of outdated Leases.
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.state
	state.highestVersion = version
	return state
}

// Shard returns the live proxies of a shard.
func (p *Proxies) Shard(name string) proxies.Shard {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.Live[name]
}

// Put takes in a version from the watch.
func (p *Proxies) Put(proxy *proxies.Proxy) {
	p.update(func(all proxies.ByLease) { all.Put(proxy) })
	p.handlers.LeasesChanged()
}

// Delete takes in a deletion from the watch.
func (p *Proxies) Delete(proxy *proxies.Proxy) {
	p.update(func(all proxies.ByLease) { delete(all, proxy.Lease.Name) })
	p.handlers.LeasesChanged()
}

// Replace takes in a list.
func (p *Proxies) Replace(listed []*proxies.Proxy) {
	p.update(func(all proxies.ByLease) { all.Replace(listed) })
	p.handlers.LeasesChanged()
}

// Expire drops from Live the proxies that have stopped renewing their Leases, which no watch event tells.
func (p *Proxies) Expire() { p.update(func(proxies.ByLease) {}) }

// update has units judged again only when a shard or its client comes or goes, or its watches or abilities change.
func (p *Proxies) update(edit func(proxies.ByLease)) {
	p.mu.Lock()
	all, before := maps.Clone(p.state.All), p.state.Live
	edit(all)
	live := all.Live(time.Now())
	p.state.All, p.state.Live = all, live
	p.state.unrestartable = p.state.unrestartable.Clone()
	for name, shard := range live {
		if p.state.unrestartable.Delete(name); shard.CannotRestart() {
			p.state.unrestartable.Insert(name)
		}
	}
	if len(all) > 0 {
		p.state.LastSeen = time.Now()
	}
	p.mu.Unlock()

	changed := sets.KeySet(before).SymmetricDifference(sets.KeySet(live))
	for name, shard := range live {
		if !slices.Equal(shard.Watches, before[name].Watches) || shard.HasClient() != before[name].HasClient() ||
			shard.LacksForRestart() != before[name].LacksForRestart() || shard.LargeUnits() != before[name].LargeUnits() {
			changed.Insert(name)
		}
	}
	if len(changed) > 0 {
		p.markShards(changed)
	}
	p.handlers.StatusChanged()
}

// Distrust records that a proxy's report dates from before a restore of etcd.
func (p *Proxies) Distrust(proxy *proxies.Proxy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.outdated = p.state.outdated.Clone().Insert(proxy.Lease.Name)
}

// Acknowledge records that every proxy has reported a revision of the configuration.
func (p *Proxies) Acknowledge(revision string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.Acknowledged = revision
	p.handlers.Progressed()
}
