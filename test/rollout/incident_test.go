package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// onUnit runs a verb of shardgate rollout on one Database.
func (f *fleet) onUnit(code int, verb string, rollout client.Object, name string, flags ...string) string {
	f.t.Helper()
	unit := "databases." + f.databases["a"].GroupVersionKind().Group + "/" + name
	return f.shardgate(code, append([]string{"rollout", verb, rollout.GetName(), unit, "-n", f.namespace}, flags...)...)
}

func TestSkipAndRetry(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "yellow")
	f.setBroken("yellow", true, v1)
	rollout := f.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)
	contains(t, f.shardgate(exitError, "rollout", "retry", rollout.GetName()), "neither failed nor been aborted")
	f.shardgate(exitCompleted, "rollout", "promote", rollout.GetName())
	f.waitReason(rollout, rules.ConditionReady, "Blocked")
	f.wait(exitAborted, "abort", rollout)
	contains(t, f.shardgate(exitError, "rollout", "resume", rollout.GetName()), "rollout retry")

	raise := client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"attempt":1}}`))
	contains(t, fmt.Sprint(f.Client.Patch(t.Context(), rollout, raise)), "remove abort and promote")
	contains(t, f.wait(exitAwaiting, "retry", rollout), "/a: healthy in canary", "Step 1 of 2: awaiting promotion")

	contains(t, f.onUnit(exitError, "skip", rollout, "yelow"), "does not exist")
	contains(t, f.shardgate(exitError, "rollout", "skip", rollout.GetName(), "namespace/"+f.namespace), "is no root of a unit")
	contains(t, f.shardgate(exitUsage, "rollout", "skip", rollout.GetName()), "KIND/NAME")
	contains(t, f.onUnit(exitCompleted, "skip", rollout, "yellow"), "stays where it is")
	contains(t, f.wait(exitCompleted, "promote", rollout), "/yellow: it is skipped, and stays in stable")
	f.history.expect([]string{v1, v2, v1, v2}, "a")
	f.history.expect([]string{v1}, "yellow")

	f.onUnit(exitCompleted, "unskip", rollout, "yellow")
	f.waitRunBy(v2, "yellow")
}

func TestARolloutFollowsAPreview(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "doomed")
	save := func(namespace string) string {
		text := strings.ReplaceAll("\ufeff"+`{"units": [
			{"kind": "Database", "namespace": "NS", "name": "a", "verdict": "unchanged"},
			{"kind": "Database", "namespace": "NS", "name": "doomed", "verdict": "destroys"}]}`, "NS", namespace)
		file := filepath.Join(t.TempDir(), "preview.json")
		harness.Check(t, os.WriteFile(file, []byte(strings.ReplaceAll(text, "\n", "\r\n")), 0o600))
		return file
	}
	rollout := f.start(`{paused: true, maxInFlight: 2, steps: [{percent: 100}]}`)
	resume := []string{"rollout", "resume", rollout.GetName(), "--wait", "--timeout=150s", "--preview"}
	contains(t, f.shardgate(exitError, append(resume, save("elsewhere"))...), "no verdict on any unit")
	shared := filepath.Join(t.TempDir(), "shared.json")
	harness.Check(t, os.WriteFile(shared, []byte(`{"units": [{"kind": "Database", "name": "other", "verdict": "unchanged"}],
		"shared": [{"kind": "Secret", "namespace": "shop", "name": "ca", "action": "delete", "verdict": "destroys"}]}`), 0o600))
	contains(t, f.shardgate(exitError, append(resume, shared)...), "destroys Secret shop/ca", "--allow-shared")
	contains(t, f.shardgate(exitError, append(resume, shared, "--allow-shared")...), "no verdict on any unit")
	contains(t, f.shardgate(exitPaused, append(resume, save(f.namespace))...), "would destroy a part of 1 unit", "1/2 moved", "shardgate rollout allow")
	f.history.expect([]string{v1}, "doomed")

	contains(t, f.onUnit(exitError, "allow", rollout, "a"), "is unchanged")
	f.onUnit(exitCompleted, "allow", rollout, "doomed", "--wait", "--timeout=150s")
	f.waitRunBy(v2, "a", "doomed")
}

func TestARolloutWaitsForABusyUnitAndLeavesAPinnedOne(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "busy", "pinned")
	f.Patch(t, f.databases["busy"], `{"metadata": {"labels": {"resharding": "yes"}}}`)
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].Busy = "has(self.metadata.labels) && has(self.metadata.labels.resharding)"
		spec.Pins = []rules.Pin{{Kind: "Database", Namespace: f.namespace, Name: "pinned", Shard: harness.Stable}}
	})
	f.WaitRules(t, f.rules.Name, "has the busy unit", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.Busy == 1 })
	})
	rollout := f.start(`{steps: [{percent: 100}]}`)
	if units := f.waitReason(rollout, rules.ConditionReady, "Busy").Units; units != (rules.RolloutUnits{Total: 3, Moved: 1, PassedOver: 2}) {
		t.Errorf("the counts are %+v", units)
	}
	f.history.expect([]string{v1}, "busy")

	f.Patch(t, f.databases["busy"], `{"metadata": {"labels": {"resharding": null}}}`)
	contains(t, f.wait(exitCompleted, "status", rollout), "/pinned: it is pinned to stable")
	f.history.expect([]string{v1}, "pinned")
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) { spec.Pins = nil })
	f.waitRunBy(v2, "a", "busy", "pinned")
}
