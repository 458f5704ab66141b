package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// testSetAside has two units and a limit of one move for each edit. Its operator does not elect, so adopt holds and releases both.
func testSetAside(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, false)
	o.start()
	description := o.description()
	description.Spec.MaxMovesPerEdit = new(int32(1))
	description.Spec.Shards = []rules.Shard{{Name: "old", Limits: &rules.ShardLimits{
		WritesPerSecond: new(int32(100)), Destructive: &rules.DestructiveLimit{Max: 100, Per: metav1.Duration{Duration: time.Hour}},
	}}}
	description.Spec.DefaultShard = "old"
	o.Create(t, description)
	o.run(o.adoptArgs()...)
	o.waitVersion("1.0.0")

	t.Log("A command does not approve somebody else's edit with its own")
	begin, finish := []string{"upgrade", "begin", o.name}, []string{"upgrade", "finish", o.name}
	o.EditRules(t, o.name, func(spec *rules.ShardRulesSpec) { spec.Rules = []rules.Rule{{Name: "mistake", Hold: true}} })
	o.WaitRules(t, o.name, "holds the edit back", func(status rules.ShardRulesStatus) bool { return status.PendingEdit != nil })
	o.refuses(1, "waits for approval", begin...)
	o.refuses(1, "waits for approval", "remove", o.name)
	o.Route(t, o.name)

	o.run(begin...)
	if limits := o.rules().Spec.Shards[1].Limits; limits == nil || *limits.WritesPerSecond != 100 {
		t.Errorf("the new shard has the limits %+v, want those of the old", limits)
	}
	tripped := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: breaker.LeaseName(o.name, "next")}}
	harness.Check(t, breaker.State{Trip: &breaker.Trip{At: time.Now(), Refused: "secrets shop/password"}}.Write(tripped, o.name, "next"))
	o.Create(t, tripped)
	o.refuses(1, "shardgate breaker reset "+o.name+" --shard next", finish...)
	o.run("breaker", "reset", o.name, "--shard", "next")

	o.setVersion("2.0.0")
	orders, users := o.databases[0], o.databases[1]
	preview := filepath.Join(t.TempDir(), "preview.json")
	harness.Check(t, os.WriteFile(preview, fmt.Appendf(nil, `{"units": [
		{"kind": "Database", "namespace": %[1]q, "name": "orders", "verdict": "unchanged"},
		{"kind": "Database", "namespace": %[1]q, "name": "users", "verdict": "destroys"}]}`, orders.GetNamespace()), 0o600))
	if result := o.run("rollout", "start", o.name, "--steps=100%", "--min-healthy=0s", "--preview", preview); !strings.Contains(result.Stdout, "would destroy a part of 1 unit") {
		t.Errorf("start has no note of the unit:\n%s", result.Stdout)
	}
	skip := func(name string) {
		o.run("rollout", "skip", o.name, "databases."+orders.GroupVersionKind().Group+"/"+name, "-n", orders.GetNamespace(), "--wait")
	}
	skip("users")
	o.WaitShard(t, o.name, users, "old")
	o.refuses(1, "shardgate rollout unskip "+o.name+" database/users -n "+users.GetNamespace(), finish...)
	pin := func(shard string) {
		o.EditRules(t, o.name, func(spec *rules.ShardRulesSpec) {
			spec.Pins = []rules.Pin{{Kind: "Database", Namespace: users.GetNamespace(), Name: "users", Shard: shard}}
		})
		o.WaitShard(t, o.name, users, shard)
	}
	pin("old")
	o.refuses(1, "shardgate unpin database/users", finish...)

	t.Log("A cancel returns the units that are skipped in the new shard, or pinned to it")
	skip("orders")
	pin("next")
	o.run("upgrade", "cancel", o.name)
	o.waitVersion("1.0.0")

	t.Log("It also returns more units than the limit, which a rule has sent there")
	o.EditRules(t, o.name, func(spec *rules.ShardRulesSpec) {
		spec.Rules, spec.ApprovedGeneration = []rules.Rule{{Name: "all", Shard: "next"}}, o.rules().Generation+1
	})
	o.waitVersion("2.0.0")
	o.run("upgrade", "cancel", o.name)
	o.waitVersion("1.0.0")
}
