package doctor

import (
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// clientGrace is how long an operator that is starting gets to list the roots. A proxy remembers a list for a minute,
// so an operator that has gone is reported within 90 s.
const clientGrace = 20 * time.Second

// transientReasons are the reasons for not being Ready that usually end by themselves. checkProxies looks into NoClient.
var transientReasons = []string{"Judging", "Moving", "Opening", "NoClient"}

// detailedReasons are the reasons for not being Ready that checkWarnings and checkBreakers report, so that each has one finding.
var detailedReasons = []string{"AwaitingApproval", "PinBlocked", "BreakerTripped"}

func (e *examination) checkRules(r *rules.ShardRules) {
	status := r.Status
	ready := meta.FindStatusCondition(status.Conditions, "Ready")
	see := fmt.Sprintf("see `shardgate status %s`", r.Name)
	switch {
	case r.DeletionTimestamp != nil && len(r.Spec.Pods) > 0:
		e.add("rules", Warning, fmt.Sprintf("run `shardgate remove %s`", r.Name), "ShardRules %s is being deleted, which waits while it has spec.pods", r.Name)
	case r.DeletionTimestamp != nil:
		e.add("rules", Warning, "stop the operators of all its shards, and only then start one without a proxy",
			"ShardRules %s is being deleted, which waits until its proxies have stopped", r.Name)
	case ready == nil || status.ObservedGeneration != r.Generation:
		e.add("rules", Problem, "check that the controller runs, and read its log", "the controller has not seen generation %d of ShardRules %s", r.Generation, r.Name)
	case heartbeat.Stopped(&status):
		e.add("rules", Problem, "check that the controller runs, and read its log",
			"no controller has confirmed the status of ShardRules %s for %s, so it may be wrong", r.Name, heartbeat.Age(&status))
	case ready.Status == metav1.ConditionTrue:
		e.add("rules", OK, "", "ShardRules %s is Ready", r.Name)
	case slices.Contains(detailedReasons, ready.Reason):
	case slices.Contains(transientReasons, ready.Reason):
		e.add("rules", Warning, "wait, and if it lasts "+see, "ShardRules %s is not Ready yet: %s", r.Name, ready.Message)
	default:
		e.add("rules", Problem, "do what the message says, or "+see, "ShardRules %s is not Ready (%s): %s", r.Name, ready.Reason, ready.Message)
	}
	if status.Held > 0 {
		e.add("rules", Warning, see, "%d units of %s are held, so nothing reconciles them", status.Held, r.Name)
	}
	for _, split := range status.Splits {
		e.add("rules", Problem, "add that reference to the ShardRules, or give the roots to one shard", "split in %s: %s", r.Name, split)
	}
}

// proxies returns the Leases of a shard's live proxies.
func (e *examination) proxies(rulesName, shard string) []coordinationv1.Lease {
	var live []coordinationv1.Lease
	for _, lease := range e.systemLeases {
		if lease.Labels[rules.RulesLabel] == rulesName && lease.Labels[proxylease.ShardLabel] == shard && holder(&lease) != "" {
			live = append(live, lease)
		}
	}
	return live
}

func (e *examination) checkProxies(r *rules.ShardRules) {
	statuses := map[string]rules.ShardStatus{}
	for _, status := range r.Status.Shards {
		statuses[status.Name] = status
	}
	for _, shard := range r.Status.Configuration.Shards {
		start := remedyFor(r, "start an operator whose image the shard has", fmt.Sprintf("deploy its operator through `shardgate inject --rules %s --shard %s`", r.Name, shard)) +
			"; if you have, read the log of its shardgate container"
		switch live, status := len(e.proxies(r.Name, shard)), statuses[shard]; {
		case live == 0 && status.Units > 0:
			e.add("proxies", Problem, start, "shard %s of %s has %d units and no proxy", shard, r.Name, status.Units)
		case live == 0:
			e.add("proxies", Warning, start, "shard %s of %s has no proxy, so nothing can move to it", shard, r.Name)
		case status.NoClientSince != nil:
			e.reportNoClient(r, status)
		case status.Unwatched > 0:
			e.add("proxies", Problem, "widen the operator's namespaces, or give the units to another shard. If it ignores KUBECONFIG, "+replaceTokenRemedy(r),
				"the operator of shard %s of %s does not watch %d of its units", shard, r.Name, status.Unwatched)
		default:
			e.add("proxies", OK, "", "shard %s of %s has units: %d, live proxies: %d", shard, r.Name, status.Units, live)
		}
	}
}

func replaceTokenRemedy(r *rules.ShardRules) string {
	return remedyFor(r, "make sure that spec.pods does not set keepToken", "inject it with --in-cluster")
}

func (e *examination) reportNoClient(r *rules.ShardRules, shard rules.ShardStatus) {
	remedy := "read the operator's log. If it runs, it goes around its proxy and can write to every unit: stop it, and " + replaceTokenRemedy(r)
	switch absent := time.Since(shard.NoClientSince.Time).Truncate(time.Second); {
	case absent < clientGrace:
		e.add("proxies", Warning, "wait, since its operator may be starting", "nothing lists or watches roots through the proxy of shard %s of %s yet", shard.Name, r.Name)
	case shard.Units == 0:
		e.add("proxies", Warning, remedy, "nothing has listed or watched roots through the proxy of shard %s of %s for %s, so nothing can move to it", shard.Name, r.Name, absent)
	default:
		e.add("proxies", Problem, remedy, "shard %s of %s has %d units, and nothing has listed or watched roots through its proxy for %s", shard.Name, r.Name, shard.Units, absent)
	}
}
