package inventory

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// LargeUnit is a unit that deserves a warning for its size.
type LargeUnit struct {
	Lead    rules.RootReference
	Message string

	entry  *entry
	joints string
}

// LargeUnits returns the large units, the largest first. Finding what joins a unit takes a pass over its roots, so that is
// taken from an earlier result for as long as the unit has not been judged again.
func (inv *Inventory) LargeUnits(earlier []LargeUnit) (large []LargeUnit) {
	u := inv.Units
	u.mu.Lock()
	policy, fleetRoots := u.rules.Policy, len(u.records.byRoot)
	for lead, e := range u.records.large.byLead {
		if units.IsLarge(len(e.roots), fleetRoots) {
			large = append(large, LargeUnit{Lead: lead, entry: e})
		}
	}
	u.mu.Unlock()

	for i := range large {
		unit := &large[i]
		if known := slices.IndexFunc(earlier, func(other LargeUnit) bool { return other.entry == unit.entry }); known >= 0 {
			unit.joints = earlier[known].joints
		} else {
			unit.joints = units.DescribeJoints(policy, inv.Roots.Unit(unit.Lead))
		}
		unit.Message = units.DescribeLarge(unit.Lead, len(unit.entry.roots), fleetRoots, unit.joints)
	}
	slices.SortFunc(large, func(a, b LargeUnit) int {
		return cmp.Or(cmp.Compare(len(b.entry.roots), len(a.entry.roots)), cmp.Compare(a.Lead.String(), b.Lead.String()))
	})
	return large
}
