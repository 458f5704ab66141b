package rollout

import (
	"slices"

	"shardgate.dev/shardgate/rules"
)

// Current leaves out the rollouts that are history: those that no longer override the rules, and that a later
// rollout of the same ShardRules has followed.
func Current(all []rules.ShardRollout) []rules.ShardRollout {
	return slices.DeleteFunc(slices.Clone(all), func(r rules.ShardRollout) bool {
		return r.Status.Retired && slices.ContainsFunc(all, func(later rules.ShardRollout) bool {
			return later.Spec.ShardRules == r.Spec.ShardRules && later.Status.Sequence > r.Status.Sequence
		})
	})
}
