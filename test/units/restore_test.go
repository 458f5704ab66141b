package units_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestShardsRecoverFromARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	controller := c.StartController(t, "--leader-elect-lease-duration=3m") // It outlives the API server's absence.
	databases := c.NewDatabases(t)
	shardRules := databases.Rules()
	c.CreateRules(t, shardRules)
	proxies := []*harness.Proxy{c.StartProxy(t, shardRules.Name, stable), c.StartProxy(t, shardRules.Name, canary)}
	databases.StartOperator(t, proxies[0].Kubeconfig, "1.0.0", "--lease=")
	databases.StartOperator(t, proxies[1].Kubeconfig, "2.0.0", "--lease=")
	database := databases.New(c.Namespace(t, "tenant"), "db")
	c.Create(t, database)
	isRunBy := func(version string) {
		t.Helper()
		c.Patch(t, database, fmt.Sprintf(`{"spec":{"note":%q}}`, harness.UniqueName("change")))
		c.WaitReconciled(t, version, database)
	}
	isRunBy("1.0.0")
	c.WaitReady(t, shardRules.Name)
	harness.Check(t, c.Snapshot())

	// The restore loses a move, and more revisions than the rest of the test writes.
	filler := c.NewKind(t, "Filler").New(database.GetNamespace(), "filler")
	c.Create(t, filler)
	for i := range 500 {
		c.Patch(t, filler, fmt.Sprintf(`{"spec":{"count":%d}}`, i))
	}
	toCanary := harness.NamespacesTo(canary, database.GetNamespace())
	c.Route(t, shardRules.Name, toCanary)
	isRunBy("2.0.0")
	harness.Check(t, c.Restore(t.Context()))

	for _, server := range []*harness.Server{controller, &proxies[0].Server, &proxies[1].Server} {
		if code := server.WaitExit(t); code != 1 || !strings.Contains(server.Log(), "etcd has been restored") {
			t.Fatalf("%s ended with %d:\n%s", server.Args[0], code, server.Tail(5))
		}
	}
	status := c.WaitRules(t, shardRules.Name, "can be read", func(rules.ShardRulesStatus) bool { return true }).Status
	if meta.IsStatusConditionTrue(status.Conditions, rules.ConditionReady) {
		t.Errorf("no shard can write, and the status is %+v", status.Conditions)
	}

	// The kubelet would do this. The operators go on running.
	controller.Start(t)
	for _, proxy := range proxies {
		proxy.Start(t)
	}
	c.WaitReady(t, shardRules.Name)
	isRunBy("1.0.0")
	c.Route(t, shardRules.Name, toCanary)
	isRunBy("2.0.0")
}
