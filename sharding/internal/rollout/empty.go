package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const nothingMoved = "no unit has moved, so its gate would have nothing to judge: change the step or remove it"

// unmatched says that step n is a match that selects none of the members, if it is.
func (s scope) unmatched(h *hop, n int) string {
	matcher := h.steps.list[n-1].matcher
	// A match on a version or a label may stop holding once the new operator has had the units.
	if matcher == nil || int(h.Status.MatchedStep) == n || slices.ContainsFunc(s, func(m *member) bool {
		matches, err := matcher.Matches(m.Facts)
		return matches || err != nil
	}) {
		return ""
	}
	for _, m := range s {
		if root, _ := matcher.MatchesOtherRoot(m.Facts); root != nil {
			return fmt.Sprintf("its match selects no unit of %s: it matches %s, but only the lead, %s, counts", h.Spec.From, root, m.Lead)
		}
	}
	return fmt.Sprintf("its match selects no unit of %s: mend the match or remove the step", h.Spec.From)
}

// noteMatch returns what unmatched says of the current step, and remembers a match that has selected a unit.
func (p *pass) noteMatch() string {
	unmatched := p.members.unmatched(p.hop, int(p.Status.Step))
	// Only this step can have admitted such a unit. An older controller did so without setting MatchedStep.
	if slices.ContainsFunc(p.flights, func(f flight) bool { return f.State == rules.FlightMoving || f.State == rules.FlightVerifying }) {
		unmatched = ""
	}
	if unmatched == "" && p.Spec.Steps[p.Status.Step-1].Match != nil {
		p.Status.MatchedStep = p.Status.Step
	}
	return unmatched
}

// needsTrial says whether a gate has anything to protect or to analyse. A rollout about no units may simply complete.
func (s scope) needsTrial(spec *rules.ShardRolloutSpec) bool {
	return len(s) > 0 || len(spec.Analysis) > 0
}

// untried says that a gate would pass on nothing, since To has no unit but those that it is still building.
func (p *pass) untried() bool {
	return (p.members.needsTrial(&p.Spec) || p.absentee() != "") && !slices.ContainsFunc(p.members, func(m *member) bool {
		return m.taken && m.Shard == p.Spec.To && (!p.starting(m) || p.well(m))
	})
}

// absentee describes a unit that is out of the rollout only for now: it is held, or has moved and is ruled elsewhere.
// Were the rollout to complete for lack of units, all such would later go to To at once, untried.
func (p *pass) absentee() string {
	var first *units.Unit
	for i := range p.Fleet.Units {
		unit := &p.Fleet.Units[i]
		displaced := unit.Ruled.Shard != p.Spec.To && p.hop.markOn(subject{unit, p.Fleet.Policy}) != ""
		if (unit.Ruled.Shard == "" || displaced) && (first == nil || unit.Lead.String() < first.Lead.String()) {
			first = unit
		}
	}
	switch {
	case first == nil:
		return ""
	case first.Ruled.Shard == "":
		return fmt.Sprintf("%s is held", first.Lead)
	}
	return fmt.Sprintf("%s is given to %s", first.Lead, first.Ruled.Shard)
}

// awaitTrial says what an untried step is waiting for.
func (p *pass) awaitTrial(left work) summary {
	switch {
	case len(p.flights) > 0:
		return p.unhealthy(&p.flights[0])
	case len(left.passedOver) > 0:
		return p.progressing("Blocked", "no unit has moved; waiting for %s: %s", left.passedOver[0].Lead, left.passedOver[0].Message)
	case len(p.members) == 0 && p.absentee() != "":
		return p.progressing("Blocked", "the rules leave no unit in %s to try: %s", p.Spec.From, p.absentee())
	}
	return p.emptyStep(nothingMoved)
}

// emptyStep needs no resume: the rollout goes on as soon as the step has a unit.
func (p *pass) emptyStep(why string) summary {
	return summary{phase: rules.PhasePaused, stalled: true, reason: "EmptyStep", message: p.atStep(why)}
}
