package rollout

import (
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// retireIfUnneeded is the first half of deleting a rollout. Retiring it makes the controller remove its marks from the
// assignments, while the finalizer still keeps the rollout.
func (p *planner) retireIfUnneeded() {
	if p.Status.Sequence > 0 && p.Fleet != nil && !NewChain(p.Rollouts).needed(p.Name, p.Fleet) {
		p.Status.Retired, p.Status.KeptApart = true, nil
	}
}

// CanRemoveFinalizer reports whether a rollout's finalizer can be removed. The rollout must be retired, and its marks must be gone. A
// mark that outlived its rollout would look like the result of a partial restore, and its unit would stop following the rules.
func CanRemoveFinalizer(r *rules.ShardRollout, state State) bool {
	if r.DeletionTimestamp != nil && (r.Status.Sequence == 0 || state.RulesMissing) {
		return true
	}
	if !r.Status.Retired || state.Fleet == nil {
		return r.Status.Retired && state.RulesMissing
	}
	id := idOf(r)
	return !slices.ContainsFunc(state.Fleet.Units, func(unit units.Unit) bool {
		// A stranded unit keeps all its marks until another, missing, rollout is back. This deletion does not wait for that.
		stranded := unit.Proposed.Awaited != ""
		return !stranded && slices.ContainsFunc(unit.Rollouts, func(mark string) bool { return markedBy(mark) == id })
	})
}
