package rollout

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/rules"
)

type event struct{ kind, reason, message string }

// routineReasons are the reasons of Ready that come and go with each unit or attempt, and get no Event.
var routineReasons = []string{"Moving", "WaitingForHealth", "Analysing", "Confirming", "Busy"}

// eventsBetween tells what happened between two statuses. No Event is about a single move, because thousands of those would hide the rest.
func eventsBetween(before, after *rules.ShardRolloutStatus) []event {
	var found []event
	add := func(warning bool, reason, format string, args ...any) {
		kind := corev1.EventTypeNormal
		if warning {
			kind = corev1.EventTypeWarning
		}
		found = append(found, event{kind, reason, fmt.Sprintf(format, args...)})
	}
	if before.Sequence == 0 && after.Sequence > 0 {
		add(false, "Started", "Started in %s mode; units: %d", after.ValidationMode, after.Units.Total)
	}
	for _, result := range newResults(before, after) {
		if result.Outcome == rules.AnalysisPassed || result.Outcome == rules.AnalysisError {
			add(result.Outcome == rules.AnalysisError, "Analysis"+string(result.Outcome), "Step %d: analysis %s: %s", result.Step, result.Name, result.Message)
		}
	}
	if before.Step > 0 && after.Step > before.Step {
		add(false, "StepPassed", "Step %d passed; units moved: %d of %d", before.Step, after.Units.Moved, after.Units.Total)
	}
	if unit := passedOverForNewReason(before, after); unit != nil {
		add(true, "PassedOver", "%s: %s; units passed over: %d", unit.Lead, unit.Message, after.Units.PassedOver)
	}

	if len(before.KeptApart) == 0 && len(after.KeptApart) > 0 {
		add(true, "KeptApart", "%s is linked to %s, and stays apart from it until both have moved", after.KeptApart[0].Lead, after.KeptApart[0].From)
	}
	if before.Operator != nil && after.Operator != nil && after.Operator.Restarts > before.Operator.Restarts {
		add(true, "OperatorRestarted", "The new shard's operator has restarted, so minHealthy and the soak start again")
	}

	was, ready := condition(before, rules.ConditionReady), condition(after, rules.ConditionReady)
	failed := after.Failures > before.Failures
	if failed && after.Failure != nil {
		add(true, after.Failure.Reason, "%s", after.Failure.Message)
	}
	if before.Sequence > 0 && before.Phase == rules.PhasePaused && after.Phase != rules.PhasePaused && !after.Aborting && after.Attempt == before.Attempt {
		add(false, "Resumed", "Resumed at step %d", after.Step)
	}
	if unit := relapsed(after); unit != nil && relapsed(before) == nil {
		add(true, "Relapsed", "%s has turned unhealthy, or its operator has stopped or restarted, which stops further moves", unit.Lead)
	}
	if ready.Reason != was.Reason && !slices.Contains(routineReasons, ready.Reason) && (!failed || after.Aborting) {
		add(meta.IsStatusConditionTrue(after.Conditions, rules.ConditionStalled) || after.Aborting || ready.Reason == "HealthUnknown", ready.Reason, "%s", ready.Message)
	}
	if inForce := condition(after, rules.ConditionInForce); inForce.Reason != condition(before, rules.ConditionInForce).Reason && before.Sequence > 0 {
		add(!after.Retired, inForce.Reason, "%s", inForce.Message)
	}
	return found
}

// passedOverForNewReason returns a unit that is passed over for a reason that none had before, or nil. A skipped unit is
// listed until the end, and must not keep the others from being reported.
func passedOverForNewReason(before, after *rules.ShardRolloutStatus) *rules.UnitPassedOver {
	for _, unit := range after.PassedOver {
		if !slices.ContainsFunc(before.PassedOver, func(old rules.UnitPassedOver) bool { return old.Reason == unit.Reason }) {
			return &unit
		}
	}
	return nil
}

func relapsed(status *rules.ShardRolloutStatus) *rules.UnitInFlight {
	i := slices.IndexFunc(status.InFlight, func(unit rules.UnitInFlight) bool { return unit.State == rules.FlightRelapsed })
	if i < 0 {
		return nil
	}
	return &status.InFlight[i]
}

func condition(status *rules.ShardRolloutStatus, name string) metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(status.Conditions, name), metav1.Condition{})
}

// newResults returns the attempts that ended between two statuses.
func newResults(before, after *rules.ShardRolloutStatus) []rules.AnalysisResult {
	return slices.DeleteFunc(slices.Clone(after.Analysis), func(result rules.AnalysisResult) bool {
		return slices.ContainsFunc(before.Analysis, func(old rules.AnalysisResult) bool {
			return old.Name == result.Name && old.Time.Equal(&result.Time)
		})
	})
}
