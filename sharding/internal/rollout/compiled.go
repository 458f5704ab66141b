package rollout

import (
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// newUnitSuffix follows the rollout's ID in the mark of a unit that was created in To, and so was never in From.
const newUnitSuffix = "/new"

// compiledRollout is one rollout of a Chain, with its steps compiled and status.inFlight indexed by lead.
type compiledRollout struct {
	*rules.ShardRollout
	id     string
	steps  steps
	listed map[rules.RootReference]rules.FlightState
}

func compileRollout(rollout *rules.ShardRollout) *compiledRollout {
	// If the steps do not compile, they select no new unit. Units that have already moved stay in To, by their marks.
	compiled, _ := compileSteps(&rollout.Spec, (*rules.Match).Compile)
	ro := &compiledRollout{ShardRollout: rollout, id: idOf(rollout), steps: compiled, listed: map[rules.RootReference]rules.FlightState{}}
	for _, flight := range rollout.Status.InFlight {
		ro.listed[flight.Lead] = flight.State
	}
	return ro
}

// markOn returns the mark that the rollout has left on a unit, or "".
func (ro *compiledRollout) markOn(unit judgedUnit) string {
	i := slices.IndexFunc(unit.Rollouts, func(mark string) bool { return markedBy(mark) == ro.id })
	// A marked unit that is still in From and no longer listed had its move called off. It must be admitted again, so its mark
	// is ignored.
	if i < 0 || !ro.Status.Phase.Final() && unit.Shard == ro.Spec.From && ro.listed[unit.Lead] != rules.FlightMoving {
		return ""
	}
	return unit.Rollouts[i]
}

func (ro *compiledRollout) newMark(unit judgedUnit) string {
	if unit.New {
		return ro.id + newUnitSuffix
	}
	return ro.id
}

// markedBy returns the ID of the rollout that left a mark.
func markedBy(mark string) string { return strings.TrimSuffix(mark, newUnitSuffix) }

// wants reports whether the rollout gives To a unit that would otherwise be in From.
func (ro *compiledRollout) wants(unit judgedUnit, marked bool) bool {
	switch {
	case ro.Status.Aborting:
		awaitsReturn := unit.Shard == ro.Spec.To && ro.listed[unit.Lead] != rules.FlightReturning
		return marked && (awaitsReturn || !unit.accepted(ro.Spec.From))
	case marked, ro.listed[unit.Lead] == rules.FlightMoving:
		return true
	case ro.Status.Phase == rules.PhaseCompleted && movesAll(ro.Spec.Steps):
		return true
	default:
		return unit.New && ro.coversNew(unit)
	}
}

// coversNew reports whether a step that has already passed would have moved this new unit. The final step counts as passed once
// it has reached its gate, because a unit that started in From then would have to move at once.
func (ro *compiledRollout) coversNew(unit judgedUnit) bool {
	passed := int(ro.Status.Step) - 1
	if ro.Status.Phase == rules.PhaseCompleted || (int(ro.Status.Step) >= len(ro.Spec.Steps) && ro.Status.GateReached != nil) {
		passed = len(ro.Spec.Steps)
	}
	return ro.steps.covers(unit, passed)
}

// targetCanTake reports whether To can be given the unit. To must accept its version. Until the move has been decided, To's
// operator must also watch the unit.
func (ro *compiledRollout) targetCanTake(unit judgedUnit, marked bool, otherwise string) bool {
	decided := marked || unit.Shard == ro.Spec.To || ro.listed[unit.Lead] == rules.FlightMoving
	// If neither operator is watching, a new unit waits for To, which may only be restarting. The other shard may be gone for
	// good.
	return unit.accepted(ro.Spec.To) && (decided || unit.Watched(ro.Spec.To) || (unit.New && !unit.Watched(otherwise)))
}
