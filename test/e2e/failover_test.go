package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestUnitsOfAKilledShardFailOverAndReturn(t *testing.T) {
	t.Parallel()
	const version, failoverAfter = "1.0.0", 5 * time.Second
	three := []string{stable, canary, third}
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Shards = append(spec.Shards, rules.Shard{Name: third})
		spec.Rules = []rules.Rule{{Name: "all", Spread: map[string]int32{stable: 1, canary: 1, third: 1}}}
	})
	f.proxies[third] = f.launchProxy(t, third)
	f.proxies[third].WaitReady(t)
	for _, shard := range three {
		// With no election, the operator that is started again need not wait out its predecessor's lease.
		f.operators[shard] = f.databases.StartOperator(t, f.proxies[shard].Kubeconfig, version, "--lease=")
	}
	// Each unit has a namespace to itself, so that the audit log tells who wrote it.
	var databases []*unstructured.Unstructured
	for range 9 {
		databases = append(databases, f.newDatabase(t, "failover"))
	}
	changeAll := func() {
		for _, database := range databases {
			f.Patch(t, database, fmt.Sprintf(`{"spec": {"note": %q}}`, harness.UniqueName("change")))
		}
	}
	f.WaitReconciled(t, version, databases...)
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules[0].FailoverAfter = &metav1.Duration{Duration: failoverAfter}
	})
	victim := slices.MaxFunc(f.WaitReady(t, f.rules).Status.Shards, func(a, b rules.ShardStatus) int { return int(a.Units - b.Units) })
	homes := map[string]string{}
	for _, database := range databases {
		homes[database.GetNamespace()] = f.writers(t, database.GetNamespace())[0]
	}

	f.operators[victim.Name].Kill()
	f.proxies[victim.Name].Kill()
	killed := time.Now()
	changeAll()
	f.WaitReconciled(t, version, databases...)
	t.Logf("all units, %d of them from %s, were reconciled %.1fs after the kill; failoverAfter + 60s is %v",
		victim.Units, victim.Name, time.Since(killed).Seconds(), failoverAfter+time.Minute)
	failedOver := func(want int32) func(rules.ShardRulesStatus) bool {
		return func(status rules.ShardRulesStatus) bool {
			return slices.ContainsFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.Name == victim.Name && shard.FailedOver == want })
		}
	}
	f.WaitRules(t, f.rules, "counts the units that failed over", failedOver(victim.Units))

	// The units keep changing while they return, so that an operator which had kept one would write it.
	f.proxies[victim.Name].Start(t)
	f.proxies[victim.Name].WaitReady(t)
	f.operators[victim.Name].Start(t)
	harness.EventuallyWithin(t, 3*harness.Timeout, "the units have returned", func() error {
		changeAll()
		time.Sleep(time.Second)
		for namespace, home := range homes {
			if writers := f.writers(t, namespace); home == victim.Name && len(writers) < 3 {
				return fmt.Errorf("the writers in %s were %v", namespace, writers)
			}
		}
		return nil
	})
	f.WaitRules(t, f.rules, "has no unit that is failed over", failedOver(0))
	changeAll()
	f.WaitReconciled(t, version, databases...)

	for namespace, home := range homes {
		writers, turns := f.writers(t, namespace), 1
		if home == victim.Name {
			turns = 3
		}
		if len(writers) != turns || writers[turns-1] != home {
			t.Errorf("with %s killed, the writers of a unit of %s were %v, want %d turns that end with its own shard", victim.Name, home, writers, turns)
		}
	}
}

// writers returns the shards that have written in a namespace, with one entry for each turn that a shard has had.
func (f *fleet) writers(t *testing.T, namespace string) (writers []string) {
	t.Helper()
	for _, write := range f.writes(t, namespace) {
		writers = append(writers, write.User.Username)
	}
	return slices.Compact(writers)
}
