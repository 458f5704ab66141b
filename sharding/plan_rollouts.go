package sharding

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

// RolloutPreview is what one ShardRollout would move, step by step.
type RolloutPreview = rollout.Preview

func (p *planner) rolloutsOf(ctx context.Context, shardRules string) ([]rules.ShardRollout, error) {
	var list rules.ShardRolloutList
	err := p.cluster.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(r rules.ShardRollout) bool { return r.Spec.ShardRules != shardRules }), cluster.Remedy(err)
}

func (p *planner) planRollout(ctx context.Context, object *unstructured.Unstructured) (RolloutPreview, error) {
	written := &rules.ShardRollout{}
	if err := manifest.Decode(object, written); err != nil {
		return RolloutPreview{}, err
	}
	if written.Spec.ShardRules == "" {
		return RolloutPreview{}, fmt.Errorf("ShardRollout %s: spec.shardRules is missing: name a ShardRules", written.Name)
	}
	fleet, err := p.fleetOf(ctx, written.Spec.ShardRules)
	if err != nil {
		return RolloutPreview{}, err
	}
	existing, err := p.rolloutsOf(ctx, written.Spec.ShardRules)
	if err != nil {
		return RolloutPreview{}, err
	}
	preview, err := rollout.NewPreview(written, existing, new(fleet.Snapshot(rollout.NewChain(existing).Override)))
	if err != nil {
		return RolloutPreview{}, fmt.Errorf("ShardRollout %s: %w", written.Name, err)
	}
	return preview, nil
}
