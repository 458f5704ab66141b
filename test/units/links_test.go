package units_test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestASplitIsReportedWithTheReferenceThatMendsIt(t *testing.T) {
	f := newFleet(t)
	brokers, queues := f.NewKind(t, "Broker"), f.NewKind(t, "Queue")
	shardRules := harness.NewRules(brokers.Root(), queues.Root())
	shardRules.Spec.Rules = []rules.Rule{{Name: "brokers", Match: rules.Match{Kinds: []string{"Broker"}}, Shard: canary}}
	f.start(shardRules)
	broker := f.create(brokers.New(f.late, "main"), "")
	queue := f.create(queues.New(f.late, "jobs"), "spec: {size: 3, target: {brokerRef: {name: main}}}")
	f.has(canary, broker)
	f.has(stable, queue)

	token := f.secret(f.late, "token", brokers.ChildLabel()+": main", queue)
	f.expect(readOnly, readOnly, token)
	const mend = "give root Queue the reference {path: spec.target.brokerRef, kind: Broker}"
	f.WaitRules(t, f.name, "reports the split", func(status rules.ShardRulesStatus) bool {
		return len(status.Splits) == 1 && strings.Contains(status.Splits[0], f.late+"/token") && strings.HasSuffix(status.Splits[0], mend)
	})
	harness.Eventually(t, "the split is counted", func() error {
		if got := f.Controller(t).Metric(t, "shardgate_splits", harness.Labels{"rules": f.name, "shard": stable}); got != 1 {
			return fmt.Errorf("the gauge is %v", got)
		}
		return nil
	})

	f.edit(func(spec *rules.ShardRulesSpec) {
		spec.Roots[1].References = []rules.Reference{{Path: "spec.target.brokerRef", Kind: "Broker"}}
	})
	f.has(canary, broker, queue, token)
	f.WaitRules(t, f.name, "reports no split", func(status rules.ShardRulesStatus) bool { return len(status.Splits) == 0 })
}

func TestRootsThatAreChildrenOfRoots(t *testing.T) {
	f := newFleet(t)
	regions := harness.Kind{Group: harness.UniqueGroup(), Kind: "Region", ClusterScoped: true}
	f.InstallCRD(t, regions.CRD())
	plans, backups := f.NewKind(t, "Plan"), f.NewKind(t, "Backup")
	shardRules := harness.NewRules(backups.Root(), regions.Root())
	shardRules.Spec.Owners = []rules.GroupKind{plans.Root().GroupKind}
	shardRules.Spec.Rules = []rules.Rule{{Name: "regions", Match: rules.Match{Kinds: []string{"Region"}}, Shard: canary}}
	f.start(shardRules)

	region := f.create(regions.New("", "west"), "")
	owned, unowned := f.create(plans.New(f.late, "owned"), "", region), f.create(plans.New(f.late, "unowned"), "")
	direct := f.create(backups.New(f.late, "direct"), "", region)
	indirect, adopted := f.create(backups.New(f.late, "indirect"), "", owned), f.create(backups.New(f.late, "adopted"), "", unowned)
	f.has(canary, region, owned, direct, indirect)
	f.has(stable, adopted)

	unowned.SetOwnerReferences(harness.OwnedBy(region))
	harness.Check(t, f.Client.Update(t.Context(), unowned))
	f.has(canary, adopted)

	harness.Check(t, f.Client.Delete(t.Context(), region))
	f.has(stable, direct, indirect, adopted)
}

func TestVisibleChildrenCanBeReadAndNotWritten(t *testing.T) {
	f := newFleet(t)
	widgets := f.NewKind(t, "Widget")
	f.start(harness.NewRules(widgets.Root()))
	widget := f.create(widgets.New(f.late, "a"), "")
	child := f.secret(f.late, "child", "", widget)
	f.has(stable, widget, child)
	other := f.inform(canary, secrets, f.late)
	other.holds()

	f.edit(func(spec *rules.ShardRulesSpec) { spec.Children = rules.ChildrenVisible })
	f.expect(writable, readOnly, child)
	f.has(stable, widget)
	other.holds("child")
}
