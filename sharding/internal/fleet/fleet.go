// Package fleet answers the questions of the person on call from one read of the cluster: where each unit is and how
// it fares (list.go), and what happens if one is pinned or unpinned (pin.go). Where a unit is comes from its
// assignments, which are what the proxies obey, so the answers hold while no controller runs.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/offline"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

// Fleet is the units of one ShardRules as they were read, with the rollouts that override its rules.
type Fleet struct {
	*offline.Fleet
	cluster         *cluster.Cluster
	systemNamespace string
	chain           rollout.Chain
}

// Read reads the fleet by the spec that is in force.
func Read(ctx context.Context, c *cluster.Cluster, systemNamespace string, shardRules rules.ShardRules) (*Fleet, error) {
	shardRules.Spec = *SpecInForce(&shardRules)
	read, err := offline.Read(ctx, c, systemNamespace, &shardRules)
	if err != nil {
		return nil, fmt.Errorf("ShardRules %s: %w", shardRules.Name, err)
	}
	var list rules.ShardRolloutList
	if err := c.List(ctx, &list); err != nil {
		return nil, cluster.Remedy(err)
	}
	rollouts := slices.DeleteFunc(list.Items, func(r rules.ShardRollout) bool { return r.Spec.ShardRules != shardRules.Name })
	return &Fleet{Fleet: read, cluster: c, systemNamespace: systemNamespace, chain: rollout.NewChain(rollouts)}, nil
}

// SpecInForce returns the spec that places the units. It is an earlier one while the latest is invalid or waits for approval.
func SpecInForce(shardRules *rules.ShardRules) *rules.ShardRulesSpec {
	return cmp.Or(shardRules.Status.LastGoodSpec, &shardRules.Spec)
}
