package rollout

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview/digest"
	"shardgate.dev/shardgate/internal/preview/result"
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
	// skipped and allowed hold the roots in spec.skip and spec.preview.allow.
	skipped, allowed sets.Set[rules.RootReference]
	// verdicts is nil if there is no spec.preview.
	verdicts digest.Index
}

func compileRollout(rollout *rules.ShardRollout) *compiledRollout {
	// If the steps do not compile, they select no new unit. Units that have already moved stay in To, by their marks.
	compiled, _ := compileSteps(&rollout.Spec, (*rules.Match).Compile)
	ro := &compiledRollout{ShardRollout: rollout, id: idOf(rollout), steps: compiled, listed: map[rules.RootReference]rules.FlightState{}}
	for _, flight := range rollout.Status.InFlight {
		ro.listed[flight.Lead] = flight.State
	}
	ro.skipped = sets.New(rollout.Spec.Skip...)
	if preview := rollout.Spec.Preview; preview != nil {
		ro.verdicts, ro.allowed = digest.NewIndex(preview), sets.New(preview.Allow...)
	}
	return ro
}

// names reports whether a list has a root of the unit. An entry that leaves out the API group stands for any.
func names(list sets.Set[rules.RootReference], unit judgedUnit) bool {
	return list.Len() > 0 && slices.ContainsFunc(unit.Roots, func(root rules.RootReference) bool { return list.HasAny(root, withoutGroup(root)) })
}

func withoutGroup(root rules.RootReference) rules.RootReference {
	root.Group = ""
	return root
}

func (ro *compiledRollout) skips(unit judgedUnit) bool { return names(ro.skipped, unit) }

// verdictOn returns what spec.preview says of a unit, or "" if there is no preview.
func (ro *compiledRollout) verdictOn(unit judgedUnit) result.Verdict {
	if ro.verdicts == nil {
		return ""
	}
	return ro.verdicts.Verdict(unit.Roots...)
}

// withholds reports whether the preview says that To destroys the unit, and nobody has allowed that.
func (ro *compiledRollout) withholds(unit judgedUnit) bool {
	return ro.verdictOn(unit) == result.Destroys && !ro.Spec.Preview.AllowAll && !names(ro.allowed, unit)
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
	// The mark keeps a unit that was pinned to To from going back when the pin is removed.
	case len(unit.Pins) > 0 && unit.Shard == ro.Spec.To && !ro.Status.Aborting:
		return true
	// Such a unit stays in To if it has arrived, and a move that has only begun is called off.
	case ro.skips(unit), !ro.Status.Aborting && ro.withholds(unit):
		return marked && unit.Shard != ro.Spec.From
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
