package rollout

import (
	"slices"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestARolloutTakesAUnitWithAPassiveRoot(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	users := harness.Kind{Group: f.kind.Group, Kind: "User"}
	f.InstallCRD(t, users.CRD())
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Roots = append(spec.Roots, rules.Root{
			GroupKind: rules.GroupKind{Group: users.Group, Kind: users.Kind}, Healthy: "true",
			References: []rules.Reference{{Path: "spec.database", Kind: "Database"}},
		})
	})
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a")
	user := users.New(f.namespace, "reader")
	user.Object["spec"] = map[string]any{"database": "a"}
	f.Create(t, user)
	f.WaitRules(t, f.rules.Name, "has one unit, which is unwatched", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(s rules.ShardStatus) bool { return s.Units == 1 && s.Unwatched == 1 })
	})

	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) { spec.Roots[len(spec.Roots)-1].Passive = true })
	f.WaitReady(t, f.rules.Name)
	f.wait(exitCompleted, "status", f.start(`{steps: [{percent: 100}]}`))
	f.waitRunBy(v2, "a")
}
