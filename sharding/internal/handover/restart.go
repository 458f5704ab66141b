package handover

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/sharding/internal/units"
)

// awaitedForRestart says what keeps a move from starting under `handover: Restart`. It is empty if nothing does.
func awaitedForRestart(members []units.Member, target units.Placement, c Circumstances) string {
	leaving := slices.DeleteFunc(slices.Clone(members), func(m units.Member) bool { return !hasShard(m) || !leaves(m, target) })
	if len(leaving) == 0 {
		return ""
	}
	// A drain that has begun has cost a restart, and is not called off just because the target's operator is away. That one
	// may be restarting for units of its own, and two shards that swap units would otherwise restart each other for ever.
	if slices.ContainsFunc(leaving, func(m units.Member) bool { return m.Assignment.Spec.Draining }) {
		return ""
	}
	for _, member := range leaving {
		if lacks := c.LacksForRestart(member.Assignment.Spec.Shard); lacks != "" {
			return lacks
		}
	}
	if target.Shard == "" {
		return ""
	}
	// The target must be able to restart too, or the unit could not come back.
	return cmp.Or(c.Lacks(target.Shard), c.LacksForRestart(target.Shard))
}
