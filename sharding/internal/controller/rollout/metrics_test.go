package rollout

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func TestWhenARolloutCountsAsStalled(t *testing.T) {
	began := time.Unix(1e9, 0)
	for _, c := range []struct {
		phase       rules.RolloutPhase
		reason      string
		condition   metav1.ConditionStatus
		soon, later bool
	}{
		{rules.PhaseProgressing, "Soaking", metav1.ConditionFalse, false, false},
		{rules.PhasePaused, "Paused", metav1.ConditionFalse, false, false},
		{rules.PhaseAborted, "Aborted", metav1.ConditionTrue, false, false},
		{rules.PhasePaused, "BreakerTripped", metav1.ConditionTrue, true, true},
		{rules.PhaseProgressing, "Blocked", metav1.ConditionFalse, true, true},
		{rules.PhaseProgressing, "Busy", metav1.ConditionFalse, false, true},
		{rules.PhaseProgressing, "Aborting", metav1.ConditionFalse, false, true},
	} {
		r := &rules.ShardRollout{Status: rules.ShardRolloutStatus{Phase: c.phase, Conditions: []metav1.Condition{
			{Type: rules.ConditionReady, Reason: c.reason}, {Type: rules.ConditionStalled, Status: c.condition},
		}}}
		first, later := observed{}.next(r, began), began.Add(time.Hour)
		progressed := r.DeepCopy()
		progressed.Status.Units.Moved++
		got := [3]bool{first.stalled(began), first.next(r, later).stalled(later), first.next(progressed, later).stalled(later)}
		if want := [3]bool{c.soon, c.later, c.soon}; got != want {
			t.Errorf("%s: at once, after an hour, and after progress it is %v, want %v", c.reason, got, want)
		}
	}
}
