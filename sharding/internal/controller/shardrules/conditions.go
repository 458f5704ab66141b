package shardrules

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// maxMessage keeps a condition within its 32 KiB, although an API server's error may quote more.
const maxMessage = 2000

// stalledReasons are those for which someone has to act. GitOps tools fail a sync at once on Stalled, so what an operator's
// start or the rest of the same sync may mend, such as a missing proxy or CRD, is not among them.
var stalledReasons = []string{reasonInvalid, reasonForbidden, reasonUndecided, reasonPinBlocked, reasonAwaitingApproval, reasonBreakerTripped}

// setConditions sets Ready and, while that is not true, one of Reconciling and Stalled. By the conventions of kstatus,
// those two are present only while they are true.
func setConditions(status *rules.ShardRulesStatus, ready metav1.ConditionStatus, reason, message string) {
	condition := metav1.Condition{
		Type: rules.ConditionReady, Status: ready, ObservedGeneration: status.ObservedGeneration, Reason: reason, Message: truncate(message, maxMessage),
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	set := func(name string, isTrue bool) {
		if condition.Type, condition.Status = name, metav1.ConditionTrue; isTrue {
			meta.SetStatusCondition(&status.Conditions, condition)
		} else {
			meta.RemoveStatusCondition(&status.Conditions, name)
		}
	}
	stalled := slices.Contains(stalledReasons, reason)
	set(rules.ConditionStalled, stalled)
	set(rules.ConditionReconciling, ready != metav1.ConditionTrue && !stalled)
}

func truncate(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}
