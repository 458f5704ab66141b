package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// The reasons for passing a unit over.
const (
	reasonUnhealthy   = "Unhealthy"
	reasonNotAccepted = "NotAccepted"
	reasonUnwatched   = "Unwatched"
	reasonInDoubt     = "InDoubt"
	reasonBusy        = "Busy"
	reasonDestroys    = "Destroys"
)

// candidate is a unit that would be in From if the rollout did not exist.
type candidate struct {
	judgedUnit
	// group is the number of the unit's group in spec.last, or 0 if it is in none.
	group int
	// verdict is what spec.preview says of the unit. It is empty if there is no preview.
	verdict result.Verdict
	// withheld means that the verdict keeps the unit from moving, and skipped that spec.skip does.
	withheld, skipped bool
	// share is a hash of the lead, from 0 to 1. It gives the units a stable order.
	share float64
	// doubt says why the rules or the rollout cannot judge the unit.
	doubt error
	// taken means that the rollout gives the unit to To. The unit may not have arrived there yet.
	taken bool
}

// candidateList is a rollout's candidates in the order in which they move: by group, then by verdict, then by share.
type candidateList []*candidate

func findCandidates(base Chain, ro *compiledRollout, fleet *units.Snapshot) candidateList {
	with := base.then(ro)
	var candidates candidateList
	for i := range fleet.Units {
		unit := judgedUnit{&fleet.Units[i], fleet.Policy}
		taken := with.place(unit).by == ro
		if taken || base.place(unit).reached == ro.Spec.From {
			group, err := ro.steps.lastGroup(unit)
			candidates = append(candidates, &candidate{
				judgedUnit: unit, group: group, share: unit.Lead.Share(), doubt: cmp.Or(unit.Doubt, err), taken: taken,
				verdict: ro.verdictOn(unit), withheld: ro.withholds(unit), skipped: ro.skips(unit),
			})
		}
	}
	slices.SortFunc(candidates, func(a, b *candidate) int {
		if order := cmp.Or(cmp.Compare(a.group, b.group), a.verdict.Compare(b.verdict), cmp.Compare(a.share, b.share)); order != 0 {
			return order
		}
		return cmp.Compare(a.Lead.String(), b.Lead.String())
	})
	return candidates
}

// byRoot indexes the candidates by each of their roots, because a unit's lead can change while it is in flight.
func (s candidateList) byRoot() map[rules.RootReference]*candidate {
	byRoot := make(map[rules.RootReference]*candidate, len(s))
	for _, c := range s {
		byRoot[c.Lead] = c
		for _, root := range c.Roots {
			byRoot[root] = c
		}
	}
	return byRoot
}

// arrivedIn returns the leads of the candidates that the rollout has taken, and that the shard has.
func (s candidateList) arrivedIn(shard string) (leads []rules.RootReference) {
	for _, c := range s {
		if c.taken && c.Shard == shard {
			leads = append(leads, c.Lead)
		}
	}
	return leads
}

// cannotGo says why a shard cannot be given the unit. It returns nil if it can.
func (c *candidate) cannotGo(shard string) *rules.UnitPassedOver {
	switch {
	case c.Doubt != nil:
		return c.inDoubt()
	case !c.accepted(shard):
		return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonNotAccepted, Message: fmt.Sprintf("%s does not accept its version", shard)}
	case !c.Watched(shard):
		return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonUnwatched, Message: fmt.Sprintf("no operator of %s is watching it", shard)}
	case c.Busy != "" && c.Shard != shard:
		return c.busy()
	}
	return nil
}

func (c *candidate) busy() *rules.UnitPassedOver {
	return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonBusy, Message: c.Busy}
}

func (c *candidate) notAllowed() *rules.UnitPassedOver {
	return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonDestroys, Message: "the preview says that the new version destroys a part of it"}
}

func (c *candidate) inDoubt() *rules.UnitPassedOver {
	return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonInDoubt, Message: fmt.Sprintf("%.*s", maxMessage, c.doubt.Error())}
}

func (c *candidate) reasonToPassOver(to string) *rules.UnitPassedOver {
	if c.doubt != nil {
		return c.inDoubt()
	}
	if c.withheld {
		return c.notAllowed()
	}
	if obstacle := c.cannotGo(to); obstacle != nil || c.Healthy {
		return obstacle
	}
	return &rules.UnitPassedOver{Lead: c.Lead, Reason: reasonUnhealthy, Message: "it is unhealthy before its move"}
}

// stepWork is what a step still has to do.
type stepWork struct {
	// due lists the units that can move, in order.
	due candidateList
	// passedOver lists the units that the step selects, but that cannot move.
	passedOver []rules.UnitPassedOver
	// waitsFor is a unit of passedOver without which the step cannot end, or nil.
	waitsFor *rules.UnitPassedOver
	// firstGroup is the earliest group of spec.last that still has a unit due or passed over.
	firstGroup int
}

// selectUnits selects the units of step n, counted from 1.
//
// Before the final step, a unit that is passed over is replaced by the next in order, and the step goes on if there is none.
// But the step waits for a unit that To's operator does not watch, or for which its match cannot be evaluated. Otherwise it
// would pass without trying anything while To is down or the match is wrong. It also waits for a busy unit that its match
// selects, which will soon be free.
func (s candidateList) selectUnits(steps steps, n int, to string) stepWork {
	final := n == len(steps.list)
	matched := map[*candidate]bool{}
	wanted := steps.quota(len(s), n)
	for _, c := range s {
		if !c.taken && (final || c.group == 0) {
			matches, err := steps.matchedBySteps(c.judgedUnit, n)
			matched[c], c.doubt = matches || err != nil, cmp.Or(c.doubt, err)
		}
		if c.taken || (matched[c] && (final || c.reasonToPassOver(to) == nil)) {
			wanted--
		}
	}

	remaining := stepWork{firstGroup: len(steps.last)}
	var unwatched *rules.UnitPassedOver
	for _, c := range s {
		if c.taken || (c.group > 0 && !final) || (!matched[c] && wanted <= 0) {
			continue
		}
		remaining.firstGroup = min(remaining.firstGroup, c.group)
		obstacle := c.reasonToPassOver(to)
		if !matched[c] && (obstacle == nil || final) {
			wanted--
		}
		if obstacle == nil {
			remaining.due = append(remaining.due, c)
			continue
		}
		remaining.passedOver = append(remaining.passedOver, *obstacle)
		if obstacle.Reason == reasonUnwatched {
			unwatched = cmp.Or(unwatched, obstacle)
		}
		if final || (matched[c] && slices.Contains([]string{reasonUnwatched, reasonInDoubt, reasonBusy}, obstacle.Reason)) {
			remaining.waitsFor = cmp.Or(remaining.waitsFor, obstacle)
		}
	}
	if wanted > 0 {
		remaining.waitsFor = cmp.Or(remaining.waitsFor, unwatched)
	}
	return remaining
}
