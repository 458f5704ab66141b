package rollout

import (
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// retireIfUnneeded is the first half of a deletion. Retiring has the rollout's marks dropped while it still exists.
func (p *pass) retireIfUnneeded() {
	if p.Status.Sequence > 0 && p.Fleet != nil && !NewChain(p.Rollouts).needed(p.Name, p.Fleet) {
		p.Status.Retired, p.Status.KeptApart = true, nil
	}
}

// Dispensable says whether a rollout can do without its finalizer. That takes more than retiring: a mark
// that outlived the rollout would look like the trace of a restore, and keep its unit from following the rules.
func Dispensable(r *rules.ShardRollout, state State) bool {
	if r.DeletionTimestamp != nil && (r.Status.Sequence == 0 || state.RulesMissing) {
		return true
	}
	if !r.Status.Retired || state.Fleet == nil {
		return r.Status.Retired && state.RulesMissing
	}
	id := idOf(r)
	return !slices.ContainsFunc(state.Fleet.Units, func(unit units.Unit) bool {
		stranded := unit.Target.Awaited != "" // It keeps all its marks, for the sake of another rollout.
		return !stranded && slices.ContainsFunc(unit.Rollouts, func(mark string) bool { return markedBy(mark) == id })
	})
}
