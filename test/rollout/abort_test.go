package rollout

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestSteeringARolloutThatIsBeingDeleted(t *testing.T) {
	f := newLinkedFleet(t, "a", "b", "c")
	rollout := f.start(`{validationMode: manual, maxInFlight: 2, steps: [{match: {names: [a, b]}}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)
	harness.Check(t, f.Client.Delete(t.Context(), rollout))
	f.waitReason(rollout, rules.ConditionReady, "Deleting")

	contains(t, f.shardgate(exitError, "rollout", "resume", rollout.GetName()), "it is being deleted, which waits until it is aborted")
	contains(t, f.wait(exitAborted, "abort", rollout), "waits until its units are back in stable")
	f.waitGone(rollout)
	f.history.expect([]string{v1, v2, v1}, "a", "b")
}

func TestAnAbortWaitsForUnitsInDoubt(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{versioning: {annotation: version}}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b", "c")
	rollout := f.start(`{validationMode: manual, maxInFlight: 2, steps: [{match: {names: [a, b]}}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)
	annotate := func(version string) {
		for _, name := range []string{"a", "b"} {
			f.Patch(t, f.databases[name], `{"metadata":{"annotations":{"version":"`+version+`"}}}`)
		}
	}
	annotate("unreadable")
	f.WaitRules(t, f.rules.Name, "cannot judge both", func(status rules.ShardRulesStatus) bool {
		return strings.Contains(meta.FindStatusCondition(status.Conditions, rules.ConditionReady).Message, "and 1 other unit")
	})
	f.Patch(t, rollout, `{"spec":{"abort":true,"maxInFlight":1}}`)
	contains(t, f.WaitInVain(t, "rollout", "status", rollout.GetName()), "Returning units to stable", "annotation version")

	f.history.forgetHandoversAtOnce()
	annotate(v2)
	f.wait(exitAborted, "status", rollout)
	f.history.expect([]string{v1, v2, v1}, "a", "b")
	f.history.expectHandoversAtOnce(1)
}
