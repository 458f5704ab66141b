package rollout

import (
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// bornSuffix follows the rollout's ID in the mark of a unit that never was in From.
const bornSuffix = "/new"

// hop is one rollout, arranged for placing units.
type hop struct {
	*rules.ShardRollout
	id     string
	steps  steps
	listed map[rules.RootReference]rules.FlightState
}

func newHop(rollout *rules.ShardRollout) *hop {
	// Steps that do not compile cover no new unit. The units that have moved stay all the same.
	compiled, _ := compileSteps(&rollout.Spec, (*rules.Match).Compile)
	h := &hop{ShardRollout: rollout, id: idOf(rollout), steps: compiled, listed: map[rules.RootReference]rules.FlightState{}}
	for _, flight := range rollout.Status.InFlight {
		h.listed[flight.Lead] = flight.State
	}
	return h
}

// markOn returns the mark that the rollout has left on a unit, or "".
func (h *hop) markOn(unit subject) string {
	i := slices.IndexFunc(unit.Rollouts, func(mark string) bool { return markedBy(mark) == h.id })
	// A move that was called off, as for a doubt, has lost its place in flight and must be admitted again.
	if i < 0 || !h.Status.Phase.Final() && unit.Shard == h.Spec.From && h.listed[unit.Lead] != rules.FlightMoving {
		return ""
	}
	return unit.Rollouts[i]
}

func (h *hop) newMark(unit subject) string {
	if unit.New {
		return h.id + bornSuffix
	}
	return h.id
}

// markedBy returns the ID of the rollout that left a mark.
func markedBy(mark string) string { return strings.TrimSuffix(mark, bornSuffix) }

// takes says whether the rollout wants a unit that would otherwise be in From.
func (h *hop) takes(unit subject, marked bool) bool {
	switch {
	case h.Status.Aborting:
		awaitsReturn := unit.Shard == h.Spec.To && h.listed[unit.Lead] != rules.FlightReturning
		return marked && (awaitsReturn || !unit.accepted(h.Spec.From))
	case marked, h.listed[unit.Lead] == rules.FlightMoving:
		return true
	case h.Status.Phase == rules.PhaseCompleted && movesAll(h.Spec.Steps):
		return true
	default:
		return unit.New && h.coversNew(unit)
	}
}

// coversNew says whether a step that has passed would have moved the unit. The final step counts
// from its gate on, since a unit that went to From then would have to follow at once.
func (h *hop) coversNew(unit subject) bool {
	passed := int(h.Status.Step) - 1
	if h.Status.Phase == rules.PhaseCompleted || (int(h.Status.Step) >= len(h.Spec.Steps) && h.Status.GateReached != nil) {
		passed = len(h.Spec.Steps)
	}
	return h.steps.covers(unit, passed)
}

// mayGive says whether To can have the unit. That it watches matters only until the move is decided.
func (h *hop) mayGive(unit subject, marked bool, otherwise string) bool {
	decided := marked || unit.Shard == h.Spec.To || h.listed[unit.Lead] == rules.FlightMoving
	// While To restarts, a new unit waits for it rather than for a shard that has been shut down.
	return unit.accepted(h.Spec.To) && (decided || unit.Watched(h.Spec.To) || (unit.New && !unit.Watched(otherwise)))
}
