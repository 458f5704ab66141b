package rollout

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// summary is the outcome of one call of Advance. The rollout's phase and conditions are all derived from it.
type summary struct {
	phase            rules.RolloutPhase
	reason, message  string
	refused, stalled bool
}

func refused(reason, format string, args ...any) summary {
	return summary{phase: rules.PhasePaused, reason: reason, message: "Refused: " + fmt.Sprintf(format, args...), refused: true, stalled: true}
}

func (p *planner) report(s summary) {
	p.Status.Phase = s.phase
	p.setCondition(rules.ConditionReady, s.phase == rules.PhaseCompleted, s.reason, s.message)
	if s.refused {
		p.setCondition(rules.ConditionAccepted, false, s.reason, s.message)
	} else {
		p.setCondition(rules.ConditionAccepted, true, "Accepted", "")
	}
	for _, condition := range []struct {
		name  string
		holds bool
	}{
		{rules.ConditionReconciling, s.phase == rules.PhaseProgressing},
		{rules.ConditionAwaitingPromotion, s.phase == rules.PhaseAwaitingPromotion},
		{rules.ConditionStalled, s.stalled},
	} {
		message := ""
		if condition.holds {
			message = s.message
		}
		p.setCondition(condition.name, condition.holds, s.reason, message)
	}
}

func (p *planner) reportInForce() {
	switch {
	case p.Status.Sequence == 0:
		p.setCondition(rules.ConditionInForce, false, "NotStarted", "")
	case p.Status.Retired && p.DeletionTimestamp != nil:
		p.setCondition(rules.ConditionInForce, false, "Retired",
			"It no longer overrides the rules, and goes once no ShardAssignment names it: that waits for units that are being handed over or cannot be judged")
	case p.Status.Retired:
		p.setCondition(rules.ConditionInForce, false, "Retired", "It no longer overrides the rules, and can be deleted")
	case p.DeletionTimestamp != nil:
		p.setCondition(rules.ConditionInForce, true, "DeletionWaits", fmt.Sprintf(
			"Deleting it would move units back to %s at once, so the deletion waits: make ShardRules %s give them to %s, or abort an unfinished rollout",
			p.Spec.From, p.Spec.ShardRules, p.Spec.To))
	default:
		p.setCondition(rules.ConditionInForce, true, "Overriding", fmt.Sprintf("It overrides ShardRules %s until they give nothing to %s", p.Spec.ShardRules, p.Spec.From))
	}
	// kubectl wait ignores a condition of an older generation. A finished rollout sets only InForce, so the others are updated
	// here.
	for i := range p.Status.Conditions {
		p.Status.Conditions[i].ObservedGeneration = p.Generation
	}
}

// maxMessage cuts a message that quotes the spec to a length that the API server accepts in an Event.
const maxMessage = 900

func (p *planner) setCondition(name string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&p.Status.Conditions, metav1.Condition{
		Type: name, Status: status, Reason: reason, Message: fmt.Sprintf("%.*s", maxMessage, message),
		LastTransitionTime: metav1.NewTime(p.now.Time).Rfc3339Copy(),
	})
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
