package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Chain is the rollouts in force for one ShardRules, in the order in which they started.
// Each takes units from where the rules and the rollouts before it put them.
type Chain struct {
	hops []*hop
	// known has the IDs of all the rollouts, also of those that are not among hops.
	known sets.Set[string]
}

// NewChain arranges the rollouts of one ShardRules. It keeps them, and does not change them.
func NewChain(rollouts []rules.ShardRollout) Chain {
	chain := Chain{known: sets.New[string]()}
	rollouts = recoverAll(rollouts)
	for i := range rollouts {
		chain.known.Insert(idOf(&rollouts[i]))
		if status := &rollouts[i].Status; status.Sequence > 0 && !status.Retired {
			chain.hops = append(chain.hops, newHop(&rollouts[i]))
		}
	}
	slices.SortFunc(chain.hops, func(a, b *hop) int { return startOrder(a.ShardRollout, b.ShardRollout) })
	return chain
}

func startOrder(a, b *rules.ShardRollout) int {
	return cmp.Or(cmp.Compare(a.Status.Sequence, b.Status.Sequence), cmp.Compare(a.Name, b.Name))
}

// Override is the chain as a units.Override. An empty chain still deals with the marks of rollouts that are gone.
func (c Chain) Override(policy *rules.Policy, unit *units.Unit, proposed units.Placement) units.Placement {
	placed := c.place(subject{unit, policy})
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

// subject is a unit with the policy that it was judged by.
type subject struct {
	*units.Unit
	policy *rules.Policy
}

func (s subject) accepted(shard string) bool { return s.policy.Accepts(shard, s.Facts) }

// placement is where the rules and a chain together put a unit.
type placement struct {
	shard string
	// by is the rollout that gave the unit to shard, or nil if the rules did.
	by    *hop
	marks []string
	// reached is where the chain leads. It is not shard if that one is gone, or cannot have the unit.
	reached string
	hops    int
	// stranded says that the unit stays in shard only because a rollout that is missing took it there.
	stranded bool
}

// follow takes a unit through the hops.
func (c Chain) follow(unit subject) placement {
	placed := placement{shard: unit.Ruled.Shard, reached: unit.Ruled.Shard}
	if unit.Doubt != nil { // It stays where it is, as the rollout's that took it there.
		for _, h := range c.hops {
			if h.markOn(unit) != "" && h.Spec.To == unit.Shard {
				placed.by = h
			}
		}
		placed.marks = unit.Rollouts
		return placed
	}
	var unconfirmed []string
	for _, h := range c.hops {
		mark := h.markOn(unit)
		marked := mark != ""
		takes := placed.offers(unit, h, marked) && h.takes(unit, marked)
		// A unit that is held, or ruled elsewhere for a while, comes back to the new shard and not to the old.
		if marked && (takes || !h.Status.Aborting || unit.Shard == h.Spec.To) {
			placed.marks = append(placed.marks, mark)
		}
		if !takes {
			continue
		}
		placed.reached = h.Spec.To
		placed.hops++
		if !marked {
			unconfirmed = append(unconfirmed, h.newMark(unit))
		}
		if h.mayGive(unit, marked, placed.shard) {
			placed.shard, placed.by = h.Spec.To, h
			placed.marks, unconfirmed = append(placed.marks, unconfirmed...), nil
		}
	}
	slices.Sort(placed.marks)
	return placed
}

// offers says whether the chain so far gives the unit to the hop's From. Once the new operator has
// recorded its version, From may refuse the unit, which must not take it away from To.
func (p placement) offers(unit subject, h *hop, marked bool) bool {
	return p.reached == h.Spec.From || (p.hops == 0 && (marked || unit.New) && slices.Contains(unit.Ruled.Refused, h.Spec.From))
}

// before returns the part of the chain that a rollout builds on.
func (c Chain) before(rollout *rules.ShardRollout) Chain {
	n, _ := slices.BinarySearchFunc(c.hops, rollout, func(h *hop, r *rules.ShardRollout) int { return startOrder(h.ShardRollout, r) })
	c.hops = c.hops[:n]
	return c
}

// then returns the chain with one more hop at its end.
func (c Chain) then(h *hop) Chain {
	c.hops = append(slices.Clip(c.hops), h)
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
	for _, h := range c.hops {
		given[h.Spec.To] = given[h.Spec.To] || given[h.Spec.From]
	}
	return given[shard]
}

// needed says whether the named rollout is still returning units, or any unit's shard depends on it.
func (c Chain) needed(name string, fleet *units.Snapshot) bool {
	at := slices.IndexFunc(c.hops, func(h *hop) bool { return h.Name == name })
	if at < 0 {
		return false
	}
	h, without := c.hops[at], c
	if h.Status.Aborting && (!h.Status.Phase.Final() || len(h.Status.InFlight) > 0) {
		return true
	}
	without.hops = slices.Delete(slices.Clone(c.hops), at, at+1)
	for i := range fleet.Units {
		unit := subject{&fleet.Units[i], fleet.Policy}
		placed := c.place(unit)
		if placed.shard != without.place(unit).shard || (unit.Doubt != nil && placed.by != nil) {
			return true
		}
	}
	return false
}

// Misplaced returns the leads of the units that were last judged by another chain, to another effect.
func (c Chain) Misplaced(fleet *units.Snapshot) []rules.RootReference {
	var leads []rules.RootReference
	for i := range fleet.Units {
		unit := &fleet.Units[i]
		placed := c.place(subject{unit, fleet.Policy})
		if (placed.shard != unit.Target.Shard && unit.Awaited == "") || !slices.Equal(placed.marks, unit.Target.Rollouts) ||
			placed.stranded != (unit.Target.Awaited != "") {
			leads = append(leads, unit.Lead)
		}
	}
	return leads
}
