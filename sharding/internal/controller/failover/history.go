package failover

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	// A shard is steady once its operator has worked without a break for failoverAfter, or for maxSteadyAfter if that is less.
	maxSteadyAfter = 5 * time.Minute
	// A shard gets its units back in at most about this many batches, none smaller than minBatch.
	batches, minBatch = 10, 3
)

// history says of each shard since when it has been as it is now. It starts anew with each controller, which only delays a move.
type history map[string]period

// period is a time in which a shard has had no operator, or the same one throughout.
type period struct {
	since time.Time
	runs  []string
}

// observe takes in the replicas that are at work in each shard, in the form of units.Operator.Runs.
func (h *history) observe(runs map[string][]string, now time.Time) {
	// If no shard has an operator, it is likely the controller that is cut off, or the API server that is down. That time
	// does not count, or the first shard to be heard from again would get every unit.
	anyWorks := false
	for _, replicas := range runs {
		anyWorks = anyWorks || len(replicas) > 0
	}
	next := history{}
	for shard, replicas := range runs {
		before, known := (*h)[shard]
		stillAbsent := known && anyWorks && len(replicas)+len(before.runs) == 0
		stillWorks := slices.ContainsFunc(replicas, func(run string) bool { return slices.Contains(before.runs, run) })
		if !stillAbsent && !stillWorks {
			before.since = now
		}
		next[shard] = period{before.since, replicas}
	}
	*h = next
}

func (h history) availability(now time.Time) units.Availability {
	available := units.Availability{Working: sets.New[string](), Absent: map[string]time.Duration{}}
	for shard, current := range h {
		if len(current.runs) > 0 {
			available.Working.Insert(shard)
		} else {
			available.Absent[shard] = now.Sub(current.since)
		}
	}
	return available
}

// returning returns the next value of units.Availability.Returning. A shard's next batch starts only when its fences have
// opened for the last one, which takes its operator's receipts and settle.
func (h history) returning(fleet *units.Snapshot, before sets.Set[rules.RootReference], now time.Time) sets.Set[rules.RootReference] {
	next, receiving := sets.New[rules.RootReference](), sets.New[string]()
	due, sizes := map[string][]rules.RootReference{}, map[string]int{}
	for i := range fleet.Units {
		unit := &fleet.Units[i]
		home := unit.Ruled.Shard
		sizes[home]++
		if unit.Target.FailedOverFrom == "" && !before.Has(unit.Lead) || unit.Proposed.Shard != home || unit.Busy != "" || len(unit.Pins) > 0 {
			continue
		}
		after, _ := fleet.Policy.Failover(unit.Ruled.Rule, unit.Lead)
		current := h[home]
		switch steady := len(current.runs) > 0 && now.Sub(current.since) >= min(after, maxSteadyAfter); {
		// With `handover: Restart` a move can itself restart an operator, so a batch that has begun needs only that it comes back.
		case before.Has(unit.Lead) && (len(current.runs) > 0 || now.Sub(current.since) < after):
			if unit.Shard != home || !unit.MayWrite {
				next.Insert(unit.Lead)
				receiving.Insert(home)
			}
		case steady && unit.Target.FailedOverFrom != "" && unit.Watched(home):
			due[home] = append(due[home], unit.Lead)
		}
	}
	for home, leads := range due {
		if !receiving.Has(home) {
			slices.SortFunc(leads, func(a, b rules.RootReference) int { return strings.Compare(a.String(), b.String()) })
			if fleet.Policy.Operator.Handover != rules.HandoverRestart { // There each batch would restart the shards that stood in.
				leads = leads[:min(len(leads), max(minBatch, (sizes[home]+batches-1)/batches))]
			}
			next.Insert(leads...)
		}
	}
	return next
}
