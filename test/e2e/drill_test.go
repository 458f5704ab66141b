package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// TestDrill is the night of docs/incidents.md, with the commands that the person on call types.
func TestDrill(t *testing.T) {
	t.Parallel()
	const good, bad, mended, maxLost = "2.0.0", "3.0.0", "3.0.1", 2
	var settle time.Duration
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		settle = spec.Settle.Duration
		spec.Shards[1].Limits = &rules.ShardLimits{Destructive: &rules.DestructiveLimit{Max: maxLost, Per: metav1.Duration{Duration: time.Hour}}}
	})
	staging, shop := f.Namespace(t, "staging"), f.Namespace(t, "shop")
	broken, spared := f.databases.New(staging, "search"), f.databases.New(shop, "orders")
	databases := []*unstructured.Unstructured{broken, spared}
	doomed := []string{"carts", "orders", "reviews", "users"}
	for _, name := range doomed {
		databases = append(databases, f.databases.New(staging, name))
	}
	for _, database := range databases {
		f.Create(t, database)
	}
	f.databases.StartOperator(t, f.proxies[stable].Kubeconfig, good, "--claims")
	badOperator := f.databases.StartOperator(t, f.proxies[canary].Kubeconfig, bad, "--claims", "--broken=search", "--delete-claims="+strings.Join(doomed, ","))
	f.WaitReconciled(t, good, databases...)
	f.WaitReady(t, f.rules)

	t.Log("the rollout gives staging to a version that breaks one unit, and deletes the volume claims of the others")
	f.Create(t, &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: f.rules},
		Spec: rules.ShardRolloutSpec{
			ShardRules: f.rules, From: stable, To: canary, MaxInFlight: 5, MinHealthy: &metav1.Duration{Duration: time.Second},
			Steps: []rules.Step{{Match: &rules.Match{Namespaces: []string{staging}}}, {Percent: 100}},
		},
	})
	// The guard saves the claims for a minute. A change makes the operator try at once, whatever its back-off.
	harness.EventuallyWithin(t, 3*harness.Timeout, "the breaker trips", func() error {
		if f.proxies[canary].Metric(t, "shardgate_breaker_tripped", nil) == 1 {
			return nil
		}
		f.changeAll(t, databases[2:])
		time.Sleep(2 * time.Second)
		return fmt.Errorf("%d claims are lost", len(f.lostClaims(t, staging)))
	})
	f.types(t, 4, "rollout status "+f.rules+" --wait", "Paused", "breaker")
	f.WaitRules(t, f.rules, "reports the breaker", func(status rules.ShardRulesStatus) bool { return len(status.Warnings) > 0 })
	f.WaitReconciled(t, bad, broken)

	t.Log("the person on call looks around")
	f.types(t, 0, "status "+f.rules, "Rollout "+f.rules+", from stable to canary: Paused", "BreakerTripped", "breaker reset")
	f.types(t, 1, "doctor "+f.rules, "problem limits the destructive writes of shard canary", "It had deleted persistentvolumeclaims "+staging, "problem rollouts rollout "+f.rules)
	f.types(t, 0, "units "+f.rules+" -n "+staging, "database/search canary", "Unhealthy: Ready is False: Broken")
	if unit := f.unit(t, broken); unit.Healthy || unit.Shard != canary {
		t.Errorf("the broken unit is listed as %+v", unit)
	}
	kept := slices.DeleteFunc(slices.Clone(doomed), func(name string) bool { return f.lostClaims(t, staging).Has(name + "-data") })
	if len(kept) == 0 {
		t.Fatal("every claim is lost")
	}
	explainKept := fmt.Sprintf("explain pvc/%s-data -n %s --rules %s", kept[0], staging, f.rules)
	f.types(t, 0, explainKept, "from stable to canary: rollout "+f.rules, fmt.Sprintf("to canary: delete persistentvolumeclaims %s/%s-data", staging, kept[0]))

	t.Log("one move has the broken unit back")
	theBrokenUnit := fmt.Sprintf("database/search -n %s --rules %s", staging, f.rules)
	began := time.Now()
	f.types(t, 0, "move "+theBrokenUnit+" --to stable --wait", "goes from canary to stable", "the operator of stable may write it")
	f.WaitReconciled(t, good, broken)
	t.Logf("the old version had mended the unit %.1fs after the command began; settle + 5s is %v", time.Since(began).Seconds(), settle+5*time.Second)
	if unit := f.unit(t, broken); !unit.Healthy || !unit.Pinned || unit.Shard != stable {
		t.Errorf("after the move the unit is listed as %+v", unit)
	}
	f.types(t, 0, "status "+f.rules, "Pin: Database "+staging+"/search to stable")

	t.Log("the others go back, and a mended version gets them all")
	f.types(t, 5, "rollout abort "+f.rules+" --wait", "Aborted")
	f.WaitReconciled(t, good, databases...)
	f.expectWriters(t, shop, stable)
	badOperator.Stop(t)
	f.databases.StartOperator(t, f.proxies[canary].Kubeconfig, mended, "--claims")
	f.types(t, 0, "breaker reset "+f.rules+" --shard canary")
	f.types(t, 0, "unpin "+theBrokenUnit+" --wait", "Removed the pin", "stays in stable")
	f.types(t, 0, "rollout retry "+f.rules+" --wait", "Completed")
	f.WaitReconciled(t, mended, databases...)

	if lost := f.lostClaims(t, staging).Union(f.lostClaims(t, shop)); lost.Len() != maxLost {
		t.Errorf("the lost claims are %v, want as many as the breaker allows, %d", sets.List(lost), maxLost)
	}
}

// types runs a command line, and checks its exit code and that its output has all the parts, however they are spaced.
func (f *fleet) types(t *testing.T, exitCode int, line string, parts ...string) {
	t.Helper()
	result := f.Shardgate(t, strings.Fields(line)...)
	t.Logf("$ shardgate %s\n%s%s", line, result.Stdout, result.Stderr)
	if result.ExitCode != exitCode {
		t.Fatalf("the exit code is %d, want %d", result.ExitCode, exitCode)
	}
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), part) {
			t.Errorf("the output lacks %q", part)
		}
	}
}

// unit returns what `shardgate units` says of a Database.
func (f *fleet) unit(t *testing.T, database *unstructured.Unstructured) sharding.Unit {
	t.Helper()
	var list struct{ Items []sharding.Unit }
	result := f.Shardgate(t, "units", f.rules, "-n", database.GetNamespace(), "-o", "json")
	harness.Check(t, json.Unmarshal([]byte(result.Stdout), &list))
	i := slices.IndexFunc(list.Items, func(unit sharding.Unit) bool { return unit.Name == database.GetName() })
	if i < 0 {
		t.Fatalf("%s is not listed: %+v", database.GetName(), result)
	}
	return list.Items[i]
}

// lostClaims names the volume claims whose deletion the API server has accepted.
func (f *fleet) lostClaims(t *testing.T, namespace string) sets.Set[string] {
	t.Helper()
	lost := sets.New[string]()
	for _, write := range f.writes(t, namespace) {
		if write.Verb == "delete" && write.ObjectRef.Resource == "persistentvolumeclaims" {
			lost.Insert(write.ObjectRef.Name)
		}
	}
	return lost
}

// changeAll gives each Database a new generation, which its operator has to reconcile.
func (f *fleet) changeAll(t *testing.T, databases []*unstructured.Unstructured) {
	t.Helper()
	for _, database := range databases {
		f.Patch(t, database, fmt.Sprintf(`{"spec": {"note": %q}}`, harness.UniqueName("change")))
	}
}
