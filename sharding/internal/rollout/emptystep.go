package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	nothingMoved = "no unit has moved, so its gate would have nothing to judge: change the step or remove it"
	allSetAside  = "no unit has moved that is not skipped or pinned, so its gate would have nothing to judge: free a unit, change the step, or abort"
)

// unmatched returns a message if step n has a match that selects none of the candidates, and otherwise "".
func (s candidateList) unmatched(ro *compiledRollout, n int) string {
	matcher := ro.steps.list[n-1].matcher
	// A match on a version or a label can stop holding once To's operator has had the units. status.matchedStep remembers that
	// it did hold.
	if matcher == nil || int(ro.Status.MatchedStep) == n || slices.ContainsFunc(s, func(c *candidate) bool {
		matches, err := matcher.Matches(c.Facts)
		return matches || err != nil
	}) {
		return ""
	}
	for _, c := range s {
		if root, _ := matcher.MatchesOtherRoot(c.Facts); root != nil {
			return fmt.Sprintf("its match selects no unit of %s: it matches %s, but only the lead, %s, counts", ro.Spec.From, root, c.Lead)
		}
	}
	return fmt.Sprintf("its match selects no unit of %s: mend the match or remove the step", ro.Spec.From)
}

// recordMatch sets status.matchedStep once the current step's match has selected a unit. Until then it returns the message of
// unmatched.
func (p *planner) recordMatch() string {
	unmatched := slices.Concat(p.candidates, p.aside).unmatched(p.compiled, int(p.Status.Step))
	// A unit in one of these states was admitted by this step, so the match has held. An older controller does not set
	// status.matchedStep.
	if slices.ContainsFunc(p.flights, func(f flight) bool { return f.State == rules.FlightMoving || f.State == rules.FlightVerifying }) {
		unmatched = ""
	}
	if unmatched == "" && p.Spec.Steps[p.Status.Step-1].Match != nil {
		p.Status.MatchedStep = p.Status.Step
	}
	return unmatched
}

// gateNeedsUnit reports whether a gate must wait until To has a unit. Only a rollout with no units and no analysis may pass
// without one.
func (s candidateList) gateNeedsUnit(spec *rules.ShardRolloutSpec) bool {
	return len(s) > 0 || len(spec.Analysis) > 0
}

// nothingTried reports whether the gate would pass without any evidence, because To has no unit, or only new ones that are
// still starting.
func (p *planner) nothingTried() bool {
	// A unit that is set aside counts only if there is no other, since nobody would notice if it turned unhealthy.
	if len(p.candidates) == 0 && slices.ContainsFunc(p.aside, p.healthyInTarget) {
		return false
	}
	return (p.candidates.gateNeedsUnit(&p.Spec) || len(p.aside) > 0 || p.temporarilyExcluded() != "") && !slices.ContainsFunc(p.candidates, func(c *candidate) bool {
		return c.taken && c.Shard == p.Spec.To && (!p.isStarting(c) || p.healthyInTarget(c))
	})
}

// temporarilyExcluded describes a unit that the rules keep out of the rollout for now: it is held, or it had moved and a rule
// now sends it elsewhere. If the rollout completed for lack of units, all such units would later go to To at once, although To
// was never tried.
func (p *planner) temporarilyExcluded() string {
	var first *units.Unit
	for i := range p.Fleet.Units {
		unit := &p.Fleet.Units[i]
		displaced := unit.Ruled.Shard != p.Spec.To && p.compiled.markOn(judgedUnit{unit, p.Fleet.Policy}) != ""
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

// waitForFirstUnit says what a step is waiting for when nothing has been tried yet.
func (p *planner) waitForFirstUnit(remaining stepWork) summary {
	switch {
	case len(p.flights) > 0:
		return p.unhealthy(&p.flights[0])
	case len(remaining.passedOver) > 0:
		return p.blocked("no unit has moved; ", &remaining.passedOver[0])
	// The unit may have been taken back because To broke it, so going on to a larger step would be the worst choice.
	case len(p.aside) > 0:
		return p.emptyStep(allSetAside)
	case len(p.candidates) == 0 && p.temporarilyExcluded() != "":
		return p.progressing("Blocked", "the rules leave no unit in %s to try: %s", p.Spec.From, p.temporarilyExcluded())
	}
	return p.emptyStep(nothingMoved)
}

// emptyStep pauses the rollout without recording a failure, so it goes on by itself as soon as the step has a unit.
func (p *planner) emptyStep(why string) summary {
	return summary{phase: rules.PhasePaused, stalled: true, reason: "EmptyStep", message: p.atStep(why)}
}
