package rollout

import (
	"slices"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestAPinBeatsARolloutThatOverridesARule(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{rules: [{name: keep-a, match: {names: [a]}, shard: stable}]}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b")
	pin := func(names ...string) {
		f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
			spec.Pins = nil
			for _, name := range names {
				spec.Pins = append(spec.Pins, rules.Pin{Kind: "Database", Namespace: f.namespace, Name: name, Shard: harness.Stable})
			}
		})
	}
	overridden := func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Warnings, func(w rules.Warning) bool {
			return w.Reason == rules.WarningRuleOverridden && w.Subject == "keep-a" && strings.Contains(w.Message, "shardgate move")
		})
	}
	rollout := f.start(`{validationMode: manual, steps: [{match: {names: [a]}}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)
	f.WaitRules(t, f.rules.Name, "reports the rule", overridden)

	f.Patch(t, rollout, `{"spec": {"paused": true}}`)
	f.setBroken("a", true, v2)
	pin("a")
	f.waitRunBy(v1, "a")
	f.WaitRules(t, f.rules.Name, "no longer reports the rule", func(status rules.ShardRulesStatus) bool { return !overridden(status) })

	f.setBroken("a", false, v1)
	pin()
	f.Patch(t, rollout, `{"spec": {"paused": false, "validationMode": "auto"}}`)
	f.waitReason(rollout, rules.ConditionReady, "Completed")

	// The completed rollout has moved both units, so this edit moves none and needs no approval.
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.MaxMovesPerEdit, spec.Rules = new(int32(1)), []rules.Rule{{Name: "all", Shard: harness.Canary}}
	})
	f.WaitReady(t, f.rules.Name)
	pin("b")
	f.waitRunBy(v1, "b")
	f.history.expect([]string{v1, v2, v1, v2}, "a")
	f.history.expect([]string{v1, v2, v1}, "b")
}
