package rollout

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestRefusals(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	database := f.kind.New(f.namespace, "a")
	f.Create(t, database)
	f.WaitShard(t, f.rules.Name, database, harness.Stable)

	for spec, want := range map[string]string{
		`{to: stable, steps: [{count: 1}]}`:            "different shards",
		`{steps: []}`:                                  "at least 1",
		`{steps: [{count: 1, percent: 5}]}`:            "exactly one of match, count and percent",
		`{steps: [{percent: 101}]}`:                    "less than or equal to 100",
		`{steps: [{count: 1, soak: 1d}]}`:              "write a duration such as",
		`{steps: [{count: 1}], validationMode: Auto}`:  `"auto", "manual"`,
		`{steps: [{count: 1}], analysis: [{name: a}]}`: "exactly one of prometheus, webhook and kayenta",
	} {
		if err := f.Client.Create(t.Context(), f.manifest(spec)); err == nil {
			t.Errorf("the API server accepted %s", spec)
		} else {
			contains(t, err.Error(), want)
		}
	}

	typo := f.start(`{to: canry, steps: [{percent: 100}]}`)
	contains(t, f.wait(exitPaused, "status", typo), `unknown shard "canry"`)
	backwards := f.start(`{steps: [{percent: 50}, {percent: 25}]}`)
	f.waitReason(backwards, rules.ConditionAccepted, "InvalidSteps")
	orphan := f.start(`{shardRules: absent, steps: [{percent: 100}]}`)
	f.waitReason(orphan, rules.ConditionAccepted, "RulesNotFound")

	table, err := f.Kube.Discovery().RESTClient().Get().AbsPath("/apis", rules.GroupVersion.String(), "shardrollouts", typo.GetName()).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context())
	harness.Check(t, err)
	contains(t, string(table), `"stable","canry","Paused",null,0,0,"Refused: unknown shard`)

	f.Patch(t, typo, `{"spec":{"to":"canary"}}`)
	f.waitReason(typo, rules.ConditionAccepted, "Accepted")
	if err := f.Client.Patch(t.Context(), typo, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"to":"other"}}`))); err == nil {
		t.Error("the target of a started rollout was changed")
	}
	rival := f.start(`{steps: [{percent: 100}]}`)
	f.waitReason(rival, rules.ConditionAccepted, "Competing")

	// Nothing depends on any of them, so they go at once. The rival still does not start by itself.
	for _, rollout := range []client.Object{typo, backwards, orphan} {
		harness.Check(t, f.Client.Delete(t.Context(), rollout))
		f.waitGone(rollout)
	}
	contains(t, f.wait(exitPaused, "status", rival), "rollout "+typo.GetName()+" is active")
	f.shardgate(exitCompleted, "rollout", "resume", rival.GetName())
	f.waitReason(rival, rules.ConditionAccepted, "Accepted")
	if assignment := f.WaitShard(t, f.rules.Name, database, harness.Stable); assignment.Spec.Grant != 1 {
		t.Errorf("the unit moved: %+v", assignment.Spec)
	}

	contains(t, f.shardgate(exitError, "rollout", "promote", rival.GetName()), "no step is awaiting promotion")
	contains(t, f.shardgate(exitError, "rollout", "status", "absent", "--wait"), "not found")
	f.shardgate(exitUsage, "rollout", "status")
	f.shardgate(exitUsage, "rollout", "promot", "x")
}
