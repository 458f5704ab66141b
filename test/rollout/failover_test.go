package rollout

import (
	"fmt"
	"testing"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestProgressSurvivesTheController(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	flags := []string{"--default-validation-mode=manual"}
	leader := c.StartController(t, flags...)
	f := newFleet(t, c, `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "dev-1", "a", "b", "c")
	standby := c.StartController(t, flags...)

	rollout := f.start(`{steps: [{match: {names: ["dev-*"]}}, {count: 3}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)
	f.Patch(t, rollout, `{"spec":{"promote":1,"minHealthy":"1h"}}`)
	harness.Eventually(t, "a unit of step 2 is in flight", func() error {
		if status := f.status(rollout); len(status.InFlight) == 0 || status.Step != 2 {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	leader.Kill()
	f.create(v2, "dev-2")
	f.create(v1, "d")
	if moved := f.history.reached(v2); len(moved) > 3 {
		t.Errorf("%v moved: the new leader exceeded maxInFlight", moved)
	}
	f.Patch(t, rollout, `{"spec":{"minHealthy":"500ms"}}`)
	contains(t, f.wait(exitAwaiting, "status", rollout), "Step 2 of 3", "3/6 moved")

	// The status says AwaitingPromotion, and must not be taken for an answer to a newer spec.
	standby.Stop(t)
	f.shardgate(exitCompleted, "rollout", "promote", rollout.GetName())
	contains(t, f.WaitInVain(t, "rollout", "status", rollout.GetName()), "--timeout of ")
	standby.Start(t)
	f.wait(exitCompleted, "status", rollout)
	f.history.expect([]string{v1, v2}, "dev-1", "a", "b", "c", "d")
	f.history.expect([]string{v2}, "dev-2")
	f.history.expectHandoversAtOnce(1)
}

func TestAbortLeavesWhatTheOldVersionNoLongerAccepts(t *testing.T) {
	const annotation = "example.com/version"
	f := newFleet(t, sharedCluster(t), `{shards: [{name: stable, accepts: "<2"}, {name: canary}], versioning: {annotation: `+annotation+`}}`)
	f.serve(harness.Stable, v1)
	f.create(v1, "a", "b", "upgraded", "sick")
	f.Patch(t, f.databases["sick"], `{"spec":{"broken":true}}`)
	f.waitRunBy(v1, "sick")

	rollout := f.start(`{steps: [{percent: 100}]}`)
	if status := f.waitReason(rollout, rules.ConditionReady, "Blocked"); status.Units.PassedOver != 4 || status.PassedOver[0].Reason != "Unwatched" {
		t.Errorf("with no operator in canary, the status is %+v", status)
	}
	f.wait(exitPaused, "pause", rollout)
	f.serve(harness.Canary, v2)
	if units := f.status(rollout).Units; units.Moved+units.InFlight > 0 {
		t.Errorf("a paused rollout has the units %+v", units)
	}
	f.shardgate(exitCompleted, "rollout", "resume", rollout.GetName())
	f.waitRunBy(v2, "a", "b", "upgraded")
	f.waitReason(rollout, rules.ConditionReady, "Blocked")
	contains(t, f.shardgate(exitCompleted, "rollout", "status", rollout.GetName()), "sick: it is unhealthy before its move")

	f.Patch(t, f.databases["upgraded"], `{"metadata":{"annotations":{"`+annotation+`":"2.0.0"}}}`)
	f.Patch(t, f.databases["a"], `{"spec":{"broken":true}}`)
	f.waitReason(rollout, rules.ConditionReady, "WaitingForHealth")
	contains(t, f.wait(exitAborted, "abort", rollout), "upgraded: stable does not accept its version")
	f.history.expect([]string{v1, v2, v1}, "a", "b")
	f.history.expect([]string{v1}, "sick")
	f.WaitShard(t, f.rules.Name, f.databases["upgraded"], harness.Canary)
	f.history.expectHandoversAtOnce(1)
}

func TestANewControllerSeesARestartThatItMissed(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	controller := c.StartController(t, "--leader-elect-lease-duration=3m")
	f := newFleet(t, c, `{}`)
	f.serve(harness.Stable, v1)
	operator := f.kind.StartOperator(t, f.StartProxy(t, f.rules.Name, harness.Canary).Kubeconfig, v2, "--namespace="+f.namespace)
	f.create(v1, "a", "b")
	rollout := f.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)

	controller.Stop(t)
	operator.Stop(t)
	operator.Start(t)
	harness.WaitReconciling(t, operator)
	f.Patch(t, rollout, `{"spec":{"promote":1,"minHealthy":"1h"}}`)
	controller.Start(t)
	f.waitEvents(rollout, "OperatorRestarted")
	f.waitReason(rollout, rules.ConditionReady, "WaitingForHealth")
	f.expectHandovers(1)
}
