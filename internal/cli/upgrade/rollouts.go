package upgrade

import (
	"context"
	"slices"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// rolloutsOf returns the rollouts of a ShardRules, whether `rollout start` or the user has written them.
func (c Cluster) rolloutsOf(ctx context.Context, rulesName string) ([]rules.ShardRollout, error) {
	var list rules.ShardRolloutList
	err := c.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(r rules.ShardRollout) bool { return r.Spec.ShardRules != rulesName }), err
}

func rolloutNames(rollouts []rules.ShardRollout) []string {
	var names []string
	for _, r := range rollouts {
		names = append(names, "ShardRollout "+r.Name)
	}
	return names
}

// deleteRollouts deletes the rollouts of a ShardRules. The controller lets each go once no unit's shard depends on it.
func (c Cluster) deleteRollouts(rulesName string) action {
	return func(ctx context.Context) error {
		rollouts, err := c.rolloutsOf(ctx, rulesName)
		if err != nil || len(rollouts) == 0 {
			return err
		}
		for _, r := range rollouts {
			if r.DeletionTimestamp != nil {
				continue
			}
			if err := c.deleteExactly(ctx, &r); err != nil {
				return err
			}
		}
		return waitingFor("the deletion of rollout %s (%s)", rollouts[0].Name, rollout.Message(&rollouts[0]))
	}
}
