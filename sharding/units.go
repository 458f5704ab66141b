package sharding

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/fleet"
)

// Unit says where a unit is, and how it fares.
type Unit = fleet.Unit

// UnitFilter selects units. A field that is not set selects all.
type UnitFilter struct {
	// Rules names a ShardRules.
	Rules string
	// Namespace selects the units that have a root in it.
	Namespace string
	Shard     string
	Unhealthy bool
}

// Matches says whether the filter selects a unit.
func (f UnitFilter) Matches(unit Unit) bool {
	return (f.Rules == "" || unit.Rules == f.Rules) && (f.Namespace == "" || unit.InNamespace(f.Namespace)) &&
		(f.Shard == "" || unit.Shard == f.Shard) && (!f.Unhealthy || !unit.Healthy)
}

// ListUnits returns the units that a filter selects, and the others of the same ShardRules. It changes nothing.
// A ShardRules that has never been in force has no units.
func ListUnits(ctx context.Context, config *rest.Config, systemNamespace string, filter UnitFilter) (selected, others []Unit, err error) {
	c, err := cluster.New(config)
	if err != nil {
		return nil, nil, err
	}
	all, err := ListRules(ctx, c, filter.Rules)
	if err != nil {
		return nil, nil, err
	}
	shards := sets.New[string]()
	for _, shardRules := range all {
		if shardRules.Status.Configuration == nil {
			if filter.Rules != "" {
				return nil, nil, errNotInForce(filter.Rules)
			}
			continue
		}
		shards.Insert(shardRules.Status.Configuration.Shards...)
		read, err := fleet.Read(ctx, c, systemNamespace, shardRules)
		if err != nil {
			return nil, nil, err
		}
		others = append(others, read.List()...)
	}
	selected = slices.DeleteFunc(slices.Clone(others), func(unit Unit) bool { return !filter.Matches(unit) })
	// A shard that has left the spec may still have units to give up.
	if filter.Shard != "" && len(shards) > 0 && !shards.Has(filter.Shard) && len(selected) == 0 {
		return nil, nil, fmt.Errorf("there is no shard called %q: name one of %s", filter.Shard, strings.Join(sets.List(shards), ", "))
	}
	return selected, slices.DeleteFunc(others, filter.Matches), nil
}

func errNotInForce(name string) error {
	return fmt.Errorf("ShardRules %s is not in force yet: see `shardgate status %[1]s`", name)
}
