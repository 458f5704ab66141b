package doctor

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func TestRolloutFindings(t *testing.T) {
	since := func(condition string, age time.Duration) []metav1.Condition {
		return []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, LastTransitionTime: metav1.NewTime(time.Now().Add(-age))}}
	}
	for _, c := range []struct {
		status rules.ShardRolloutStatus
		level  Level
		want   string
	}{
		{rules.ShardRolloutStatus{Phase: rules.PhaseProgressing}, OK, "is under way"},
		{rules.ShardRolloutStatus{Phase: rules.PhaseCompleted}, OK, "has completed"},
		{rules.ShardRolloutStatus{Phase: rules.PhaseAwaitingPromotion, Conditions: since(rules.ConditionAwaitingPromotion, time.Hour)}, OK, "is under way"},
		{rules.ShardRolloutStatus{Phase: rules.PhaseAwaitingPromotion, Conditions: since(rules.ConditionAwaitingPromotion, 5*time.Hour)}, Warning, "at a gate for 5h"},
		{rules.ShardRolloutStatus{Phase: rules.PhasePaused}, Warning, "rollout resume next"},
		{rules.ShardRolloutStatus{Phase: rules.PhasePaused, Conditions: since(rules.ConditionStalled, 0)}, Problem, "is stalled"},
		{rules.ShardRolloutStatus{Phase: rules.PhaseAborted, Conditions: since(rules.ConditionStalled, 0)}, Warning, "rollout retry next"},
	} {
		var e examination
		e.checkRollout(&rules.ShardRollout{ObjectMeta: metav1.ObjectMeta{Name: "next"}, Status: c.status})
		if found := e.Findings; len(found) != 1 || found[0].Level != c.level || !strings.Contains(found[0].Message+found[0].Remedy, c.want) {
			t.Errorf("for %+v got %+v, want one %s with %q", c.status, found, c.level, c.want)
		}
	}
}
