package inventory

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Availability returns what SetAvailability last stored.
func (inv *Inventory) Availability() units.Availability {
	if stored := inv.availability.Load(); stored != nil {
		return *stored
	}
	return units.Availability{}
}

// SetAvailability stores what a failover goes by, and has the units judged again that it may move. Rules must be in force,
// and only one goroutine may call it.
func (inv *Inventory) SetAvailability(next units.Availability) {
	before := inv.Availability()
	inv.availability.Store(&next)
	affected := sets.New[string]()
	for _, rule := range inv.Units.Rules().Policy.Spec.Rules {
		was, is := failedShards(rule, before), failedShards(rule, next)
		if !was.Equal(is) || is.Len() > 0 && !before.Working.Equal(next.Working) {
			affected = affected.Union(sets.KeySet(rule.Spread))
		}
	}
	if affected.Len() > 0 {
		inv.Units.markShards(affected)
	}
	inv.Units.MarkDirty(PriorityNormal, before.Returning.SymmetricDifference(next.Returning).UnsortedList()...)
}

func failedShards(rule rules.Rule, available units.Availability) sets.Set[string] {
	failed := sets.New[string]()
	for shard := range rule.Spread {
		if rule.FailoverAfter != nil && available.Absent[shard] >= rule.FailoverAfter.Duration {
			failed.Insert(shard)
		}
	}
	return failed
}
