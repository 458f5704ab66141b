package proxies

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/proxylease"
)

// String names the proxy for a person.
func (p *Proxy) String() string {
	if restart := p.Report.Restart; restart != nil && restart.Pod != "" {
		return fmt.Sprintf("the proxy of %s in Pod %s", p.Shard, restart.Pod)
	}
	return fmt.Sprintf("the proxy of %s on %s", p.Shard, cmp.Or(ptr.Deref(p.Lease.Spec.HolderIdentity, ""), p.Lease.Name))
}

// RestartObstacle says why the proxy cannot take part in `handover: Restart`. It is empty if it can.
func (p *Proxy) RestartObstacle() string {
	switch restart := p.Report.Restart; {
	case restart == nil:
		return "it is of an older release: upgrade it"
	case restart.Obstacle == "" && !restart.InForce:
		return "it has yet to read the setting"
	default:
		return restart.Obstacle
	}
}

// LacksForRestart names what the shard needs before units can move from it or to it under `handover: Restart`.
// It is empty if each of its live proxies can restart its operator.
func (s Shard) LacksForRestart() (lacks string) {
	for _, proxy := range s.Proxies {
		if obstacle := proxy.RestartObstacle(); obstacle != "" && !proxy.Outdated {
			lacks = max(lacks, fmt.Sprintf("%s to be able to restart its operator (%s)", proxy, obstacle)) // The proxies are in no order.
		}
	}
	return lacks
}

// CannotRestart says whether one of the shard's live proxies is unable to end its operator, whatever the rules say.
func (s Shard) CannotRestart() bool {
	return slices.ContainsFunc(s.Proxies, func(p *Proxy) bool { return p.Report.Restart == nil || p.Report.Restart.Obstacle != "" })
}

// Succeeded says whether a live proxy has taken the place of the given one, and with it the duty to end its operator.
func (all ByLease) Succeeded(proxy *Proxy, now time.Time) bool {
	own := proxy.Report.Restart
	if own == nil || own.Place == "" {
		return false
	}
	for _, other := range all {
		if theirs := other.Report.Restart; other != proxy && other.Shard == proxy.Shard && theirs != nil && theirs.Place == own.Place && other.isLive(now) {
			return true
		}
	}
	return false
}

func (p *Proxy) isLive(now time.Time) bool { return now.Sub(p.renewed) <= proxylease.FenceAfter }

// AwaitedForRestart says what drains wait for under `handover: Restart`, in the shards that count.
// It is empty if they wait for nothing that is particular to it.
func (all ByLease) AwaitedForRestart(counts func(shard string) bool, now time.Time) string {
	var stopping string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch proxy := all[name]; {
		case !counts(proxy.Shard):
		case !proxy.isLive(now) && !all.Succeeded(proxy, now):
			return fmt.Sprintf("evidence that the operator behind %s has ended, since that proxy is silent: start it again or, "+
				"once you know that the operator has ended, run `kubectl delete lease -n %s %s`", proxy, proxy.Lease.Namespace, name)
		case !proxy.isLive(now):
			stopping = cmp.Or(stopping, fmt.Sprintf("the writes of an earlier run of %s to time out", proxy))
		case proxy.RestartObstacle() != "":
			return Shard{Proxies: []*Proxy{proxy}}.LacksForRestart()
		case len(proxy.Report.Restart.Stopping) > 0:
			stopping = fmt.Sprintf("process %d of the operator to end, which %s has signalled", proxy.Report.Restart.Stopping[0], proxy)
		}
	}
	return stopping
}
