package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Chain is the rollouts that are in force for one ShardRules, in the order in which they started. Each rollout takes units from
// wherever the rules and the earlier rollouts put them.
type Chain struct {
	rollouts []*compiledRollout
	// known holds the ID of every rollout that exists, including those that have not started or are retired.
	known sets.Set[string]
}

// NewChain orders the rollouts of one ShardRules. It keeps a reference to them, and does not change them.
func NewChain(rollouts []rules.ShardRollout) Chain {
	chain := Chain{known: sets.New[string]()}
	rollouts = recoverAll(rollouts)
	for i := range rollouts {
		chain.known.Insert(idOf(&rollouts[i]))
		if status := &rollouts[i].Status; status.Sequence > 0 && !status.Retired {
			chain.rollouts = append(chain.rollouts, compileRollout(&rollouts[i]))
		}
	}
	slices.SortFunc(chain.rollouts, func(a, b *compiledRollout) int { return startOrder(a.ShardRollout, b.ShardRollout) })
	return chain
}

func startOrder(a, b *rules.ShardRollout) int {
	return cmp.Or(cmp.Compare(a.Status.Sequence, b.Status.Sequence), cmp.Compare(a.Name, b.Name))
}

// Override is a units.Override that applies the chain to the placement which the rules propose. It is needed even when the
// chain is empty, because a unit can carry the mark of a rollout that no longer exists.
func (c Chain) Override(policy *rules.Policy, unit *units.Unit, proposed units.Placement) units.Placement {
	placed := c.place(judgedUnit{unit, policy})
	if by := placed.by; by != nil {
		proposed.Shard, proposed.Rule = placed.shard, ""
		proposed.Reason = fmt.Sprintf("rollout %s takes it from %s", by.Name, by.Spec.From)
	}
	if placed.stranded {
		proposed.Awaited = fmt.Sprintf("the rollout that took it to %s, which no longer exists: restore that rollout, create it again, or make the rules give the unit to %[1]s", placed.shard)
		proposed.Shard, proposed.Rule, proposed.Reason = placed.shard, "", "stays where it is, waiting for "+proposed.Awaited
	}
	proposed.Rollouts = placed.marks
	return proposed
}

// judgedUnit is a unit together with the policy that it was judged by.
type judgedUnit struct {
	*units.Unit
	policy *rules.Policy
}

func (s judgedUnit) accepted(shard string) bool { return s.policy.Accepts(shard, s.Facts) }

// placement is where the rules and a chain together put a unit.
type placement struct {
	shard string
	// by is the rollout that gave the unit to shard, or nil if the rules did.
	by    *compiledRollout
	marks []string
	// reached is the shard that the chain wants for the unit. It differs from shard when it no longer exists, or cannot take
	// the unit.
	reached string
	// wantedBy counts the rollouts that have wanted the unit on its way to reached.
	wantedBy int
	// stranded means that the unit stays in shard only because it has the mark of a rollout that no longer exists.
	stranded bool
}

// placeByMarks starts from the shard that the rules give a unit, and lets each rollout in turn move it on.
func (c Chain) placeByMarks(unit judgedUnit) placement {
	placed := placement{shard: unit.Ruled.Shard, reached: unit.Ruled.Shard}
	// A unit that cannot be judged stays where it is, and still belongs to the rollout that took it there.
	if unit.Doubt != nil {
		for _, ro := range c.rollouts {
			if ro.markOn(unit) != "" && ro.Spec.To == unit.Shard {
				placed.by = ro
			}
		}
		placed.marks = unit.Rollouts
		return placed
	}
	var unconfirmed []string
	for _, ro := range c.rollouts {
		mark := ro.markOn(unit)
		marked := mark != ""
		wanted := placed.reachesSource(unit, ro, marked) && ro.wants(unit, marked)
		// The mark is kept while a rule holds the unit or sends it elsewhere. When that rule goes, the unit returns to To, and
		// not to From.
		if marked && (wanted || !ro.Status.Aborting || unit.Shard == ro.Spec.To) {
			placed.marks = append(placed.marks, mark)
		}
		if !wanted {
			continue
		}
		placed.reached = ro.Spec.To
		placed.wantedBy++
		if !marked {
			unconfirmed = append(unconfirmed, ro.newMark(unit))
		}
		if ro.targetCanTake(unit, marked, placed.shard) {
			placed.shard, placed.by = ro.Spec.To, ro
			placed.marks, unconfirmed = append(placed.marks, unconfirmed...), nil
		}
	}
	slices.Sort(placed.marks)
	return placed
}

// reachesSource reports whether the rules and the earlier rollouts give the unit to this rollout's From.
//
// It also holds if the rules skipped From only because of the unit's version, no earlier rollout wants the unit, and the unit
// is new or has this rollout's mark. Once To's operator has recorded its own version on a moved unit, From no longer accepts
// it, and without this the rollout would lose the unit.
func (p placement) reachesSource(unit judgedUnit, ro *compiledRollout, marked bool) bool {
	return p.reached == ro.Spec.From || (p.wantedBy == 0 && (marked || unit.New) && slices.Contains(unit.Ruled.Refused, ro.Spec.From))
}

// before returns the rollouts of the chain that started before this one.
func (c Chain) before(rollout *rules.ShardRollout) Chain {
	n, _ := slices.BinarySearchFunc(c.rollouts, rollout, func(ro *compiledRollout, r *rules.ShardRollout) int { return startOrder(ro.ShardRollout, r) })
	c.rollouts = c.rollouts[:n]
	return c
}

// then returns a copy of the chain with one more rollout at its end.
func (c Chain) then(ro *compiledRollout) Chain {
	c.rollouts = append(slices.Clip(c.rollouts), ro)
	return c
}

// canGive says whether the rules, or a rollout of the chain, could give any unit to a shard.
func (c Chain) canGive(spec *rules.ShardRulesSpec, shard string) bool {
	given := map[string]bool{spec.DefaultShard: true}
	for _, rule := range spec.Rules {
		given[rule.Shard] = true
		for name, weight := range rule.Spread {
			given[name] = given[name] || weight > 0
		}
	}
	for _, ro := range c.rollouts {
		given[ro.Spec.To] = given[ro.Spec.To] || given[ro.Spec.From]
	}
	return given[shard]
}

// needed reports whether the named rollout is still returning units, or whether any unit would change shard without it.
func (c Chain) needed(name string, fleet *units.Snapshot) bool {
	at := slices.IndexFunc(c.rollouts, func(ro *compiledRollout) bool { return ro.Name == name })
	if at < 0 {
		return false
	}
	ro, without := c.rollouts[at], c
	if ro.Status.Aborting && (!ro.Status.Phase.Final() || len(ro.Status.InFlight) > 0) {
		return true
	}
	without.rollouts = slices.Delete(slices.Clone(c.rollouts), at, at+1)
	for i := range fleet.Units {
		unit := judgedUnit{&fleet.Units[i], fleet.Policy}
		if len(unit.Pins) > 0 {
			continue
		}
		placed := c.place(unit)
		if placed.shard != without.place(unit).shard || (unit.Doubt != nil && placed.by != nil) {
			return true
		}
	}
	return false
}

// Misplaced returns the leads of the units that this chain would place or mark differently than their last judgement did. Those
// units must be judged again.
func (c Chain) Misplaced(fleet *units.Snapshot) []rules.RootReference {
	var leads []rules.RootReference
	for i := range fleet.Units {
		unit := &fleet.Units[i]
		placed := c.place(judgedUnit{unit, fleet.Policy})
		// A pin, a failover or a busy root may have changed the target since, which is no reason to judge the unit again.
		last := unit.Proposed
		if placed.shard != last.Shard || !slices.Equal(placed.marks, last.Rollouts) || placed.stranded != (last.Awaited != "") {
			leads = append(leads, unit.Lead)
		}
	}
	return leads
}
