package rollout

import (
	"slices"
	"testing"

	"shardgate.dev/shardgate/rules"
)

func TestAnotherAttemptStartsFromTheFirstStep(t *testing.T) {
	for name, wait := range map[string]int{"during the abort": 1, "after it": 30} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fleetOf(4)...)
			w.start(`{validationMode: manual, promote: 1, steps: [{count: 1}, {count: 3}, {percent: 100}]}`)
			w.after(30, "AwaitingPromotion", 3)
			w.edit(`{abort: true}`)
			w.run(wait)
			w.edit(`{abort: false, promote: 0, attempt: 1}`)
			for range 30 {
				w.run(1)
				w.expect(!w.latest().Status.Phase.Final(), "whoever follows it sees no end")
			}
			w.after(0, "AwaitingPromotion", 1)
			w.expect(w.latest().Status.Step == 1 && len(w.moves) == 7, "every unit has returned first")

			w.edit(`{abort: true}`)
			w.run(10)
			w.edit(`{abort: false}`)
			w.after(30, "Aborted", 0)
		})
	}
}

func TestAnotherAttemptAnalysesAfresh(t *testing.T) {
	w := newWorld(t, "dev/a", "prod/b")
	w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisFailed }
	w.start(`{steps: [{match: {namespaces: [dev]}}, {percent: 100}], analysis: [{name: smoke, webhook: {url: "http://checks.invalid"}}]}`)
	w.after(20, "AnalysisFailed", 1)
	w.expect(slices.Equal(w.told, []rules.RootReference{w.unit("a").Lead}), "the analysis is told the moved unit")
	w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisPassed }
	w.edit(`{attempt: 1}`)
	w.after(30, "Completed", 2)
	w.edit(`{attempt: 2}`)
	w.after(1, "Completed", 2)
}

func TestNoAttemptFollowsALaterRollout(t *testing.T) {
	w := newWorld(t, "prod/a")
	w.start(`{steps: [{percent: 100}]}`)
	w.run(3)
	w.edit(`{abort: true}`)
	w.after(10, "Aborted", 0)
	w.start(`{to: v3, steps: [{percent: 100}]}`)
	w.after(10, "Completed", 0)
	w.rollouts[0].Spec.Abort, w.rollouts[0].Spec.Attempt = false, 1
	w.rollouts[0].Generation++
	w.run(10)
	w.expectIn("v3", "a")
	w.expect(w.rollouts[0].Status.Phase == rules.PhaseAborted && w.rollouts[0].Status.Attempt == 1, "the attempt is turned down for good")
}

func TestATrippedBreakerFailsTheRollout(t *testing.T) {
	for policy, want := range map[string]struct {
		reason   string
		inCanary int
	}{"Pause": {"BreakerTripped", 1}, "Abort": {"Aborted", 0}} {
		t.Run(policy, func(t *testing.T) {
			w := newWorld(t, fleetOf(3)...)
			w.start(`{onFailure: ` + policy + `, steps: [{percent: 100}]}`)
			w.run(3)
			w.edit(`{paused: true}`)
			w.operator.Tripped = "the breaker tripped"
			w.after(10, want.reason, want.inCanary)
			w.says("shardgate breaker reset dbs --shard canary")

			w.edit(`{paused: false, attempt: 1}`)
			w.after(10, want.reason, want.inCanary)
			w.operator.Tripped = ""
			w.after(30, want.reason, want.inCanary)
			w.edit(`{attempt: 2}`)
			w.after(30, "Completed", 3)
		})
	}
}

func TestNoUnitMovesWhileTheBreakerIsUnknown(t *testing.T) {
	w := newWorld(t, fleetOf(2)...)
	w.operator.BreakerUnknown = "the proxy cannot count"
	w.start(`{steps: [{percent: 100}]}`)
	w.after(30, "HealthUnknown", 0)
	w.says("the proxy cannot count")
	w.operator.BreakerUnknown = ""
	w.after(30, "Completed", 2)
}

func TestAnAttemptThatAnOlderControllerForgotIsNotRepeated(t *testing.T) {
	w := newWorld(t, fleetOf(2)...)
	w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisFailed }
	w.start(`{attempt: 1, onFailure: Abort, steps: [{percent: 100}], analysis: [{name: smoke, webhook: {url: "http://checks.invalid"}}]}`)
	w.after(40, "Aborted", 0)
	w.latest().Status.Attempt = 0
	w.after(4, "Aborted", 0)
}
