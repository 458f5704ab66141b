package doctor

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/duration"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// longAtGate is when a wait for a promotion starts to look forgotten. The alert on that waits as long.
const longAtGate = 4 * time.Hour

// checkRollouts checks the rollouts of the named ShardRules or, with no name, all, including any whose ShardRules is missing.
func (e *examination) checkRollouts(ctx context.Context, rulesName string) {
	var list rules.ShardRolloutList
	if err := e.client.List(ctx, &list); err != nil {
		e.unchecked("rollouts", "the rollouts", err)
	}
	for _, r := range rollout.Current(list.Items) {
		if rulesName == "" || r.Spec.ShardRules == rulesName {
			e.checkRollout(&r)
		}
	}
}

func (e *examination) checkRollout(r *rules.ShardRollout) {
	status := &r.Status
	run := func(verb string) string { return fmt.Sprintf("`shardgate rollout %s %s`", verb, r.Name) }
	report := func(level Level, remedy, state string) {
		e.add("rollouts", level, remedy, "rollout %s of %s %s: %s", r.Name, r.Spec.ShardRules, state, rollout.Message(r))
	}
	gate := meta.FindStatusCondition(status.Conditions, rules.ConditionAwaitingPromotion)
	switch {
	case status.ObservedGeneration < r.Generation:
		report(Warning, "wait, and if it lasts check that the controller runs", "has changed")
	case status.Phase == rules.PhaseCompleted:
		report(OK, "", "has completed")
	case status.Phase == rules.PhaseAborted:
		report(Warning, "replace the new version and run "+run("retry")+", or delete the rollout", "was aborted")
	case status.Aborting:
		report(Warning, "wait, and if it lasts see "+run("status"), "is being aborted")
	case status.Failure != nil:
		report(Problem, fmt.Sprintf("see `shardgate units %s --unhealthy`, and then run %s or %s", r.Spec.ShardRules, run("resume"), run("abort")), "has failed")
	case meta.IsStatusConditionTrue(status.Conditions, rules.ConditionStalled):
		report(Problem, "do what the message says, or see "+run("status"), "is stalled")
	case status.Phase == rules.PhasePaused:
		report(Warning, "run "+run("resume")+" or "+run("abort"), "is paused")
	case status.Phase == rules.PhaseAwaitingPromotion && gate != nil && time.Since(gate.LastTransitionTime.Time) > longAtGate:
		report(Warning, "run "+run("promote")+" or "+run("abort"), "has waited at a gate for "+duration.HumanDuration(time.Since(gate.LastTransitionTime.Time)))
	default:
		report(OK, "", "is under way")
	}
	if passed := status.PassedOver; len(passed) > 0 && !status.Retired {
		e.add("rollouts", Warning, "see each with "+run("status"),
			"rollout %s passes over %d of its units, such as %s (%s): %s", r.Name, status.Units.PassedOver, passed[0].Lead, passed[0].Reason, passed[0].Message)
	}
}
