package controller_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// healthOfReasons has the reasons of Ready for which kstatus must not say InProgress.
var healthOfReasons = map[string]kstatus.Status{
	"InvalidRules": kstatus.FailedStatus, "PermissionMissing": kstatus.FailedStatus, "Undecided": kstatus.FailedStatus,
	"PinBlocked": kstatus.FailedStatus, "AwaitingApproval": kstatus.FailedStatus, "BreakerTripped": kstatus.FailedStatus,
	"Deleting": kstatus.TerminatingStatus,
}

func (s *scene) expectHealth(object *rules.ShardRules, want kstatus.Status) {
	s.t.Helper()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	harness.Check(s.t, err)
	result, err := kstatus.Compute(&unstructured.Unstructured{Object: fields})
	harness.Check(s.t, err)
	if result.Status != want {
		s.t.Errorf("kstatus says %s, want %s, of the conditions %+v", result.Status, want, object.Status.Conditions)
	}
}

func TestKstatusFollowsTheRulesFromCreationToRecovery(t *testing.T) {
	s := newScene(t)
	s.root("a")
	s.Create(t, s.rules)
	s.expectHealth(s.rules, kstatus.InProgressStatus)
	s.waitNotReady("NoProxy")
	s.prompt(stable)
	s.expectHealth(s.WaitReady(t, s.rules.Name), kstatus.CurrentStatus)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots[0].Busy = "self.(" })
	s.waitNotReady("InvalidRules", "busy")
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots[0].Busy = "" })
	s.expectHealth(s.WaitReady(t, s.rules.Name), kstatus.CurrentStatus)
}
