package rollout

import (
	"fmt"
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// headline says in one line how far a rollout has come, and what it is doing.
func headline(r *rules.ShardRollout) string {
	if r.Status.Sequence == 0 { // Until it has started, the controller has counted no units.
		return Message(r) + "\n"
	}
	return fmt.Sprintf("%d/%d moved. %s\n", r.Status.Units.Moved, r.Status.Units.Total, Message(r))
}

// unitChanges has a line for each unit and each analysis that has changed between two readings of a rollout. The first may be nil.
func unitChanges(before, after *rules.ShardRollout) string {
	var text strings.Builder
	was, is := &rules.ShardRolloutStatus{}, &after.Status
	if before != nil {
		was = &before.Status
	}
	landed := slices.DeleteFunc(slices.Clone(was.InFlight), func(old rules.UnitInFlight) bool {
		return slices.ContainsFunc(is.InFlight, func(unit rules.UnitInFlight) bool { return unit.Lead == old.Lead }) ||
			slices.ContainsFunc(is.PassedOver, func(unit rules.UnitPassedOver) bool { return unit.Lead == old.Lead })
	})
	for _, unit := range landed {
		// A unit also leaves the list when it is deleted or its move is called off, so only the counts can tell that it has passed.
		outcome := "no longer in flight"
		if unit.State == rules.FlightReturning {
			outcome = "back in " + after.Spec.From
		} else if int(is.Units.Moved-was.Units.Moved) >= len(landed) {
			outcome = "healthy in " + after.Spec.To
		}
		fmt.Fprintf(&text, "%s: %s\n", unit.Lead, outcome)
	}
	for _, unit := range is.InFlight {
		if !slices.ContainsFunc(was.InFlight, func(old rules.UnitInFlight) bool { return old.Lead == unit.Lead && old.State == unit.State }) {
			fmt.Fprintf(&text, "%s: %s\n", unit.Lead, describeFlight(unit.State, &after.Spec))
		}
	}
	for _, unit := range is.PassedOver {
		if !slices.Contains(was.PassedOver, unit) {
			fmt.Fprintf(&text, "%s: passed over: %s\n", unit.Lead, unit.Message)
		}
	}
	for _, result := range is.Analysis {
		if !slices.ContainsFunc(was.Analysis, func(old rules.AnalysisResult) bool {
			return old.Name == result.Name && old.Step == result.Step && old.Outcome == result.Outcome && old.Message == result.Message
		}) {
			fmt.Fprintf(&text, "Analysis %s, step %d: %s: %s\n", result.Name, result.Step, result.Outcome, result.Message)
		}
	}
	return text.String()
}

func describeFlight(state rules.FlightState, spec *rules.ShardRolloutSpec) string {
	switch state {
	case rules.FlightMoving:
		return "moving to " + spec.To
	case rules.FlightVerifying:
		return "in " + spec.To + ", and has to stay healthy"
	case rules.FlightStarting:
		return "created in " + spec.To + ", and is starting"
	case rules.FlightRelapsed:
		return "has to prove healthy again in " + spec.To
	case rules.FlightReturning:
		return "returning to " + spec.From
	default:
		return string(state)
	}
}
