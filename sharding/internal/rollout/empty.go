package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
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
	return p.members.needsTrial(&p.Spec) && !slices.ContainsFunc(p.members, func(m *member) bool {
		return m.taken && m.Shard == p.Spec.To && (!p.starting(m) || p.well(m))
	})
}

// awaitTrial says what an untried step is waiting for.
func (p *pass) awaitTrial(left work) summary {
	switch {
	case len(p.flights) > 0:
		return p.unhealthy(&p.flights[0])
	case len(left.passedOver) > 0:
		return p.progressing("Blocked", "no unit has moved; waiting for %s: %s", left.passedOver[0].Lead, left.passedOver[0].Message)
	}
	return p.emptyStep(nothingMoved)
}

// emptyStep needs no resume: the rollout goes on as soon as the step has a unit.
func (p *pass) emptyStep(why string) summary {
	return summary{phase: rules.PhasePaused, stalled: true, reason: "EmptyStep", message: p.atStep(why)}
}
