package admission

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const shrink = `{"spec": {"replicas": 2}}`

// expectJudgedBy checks the verdicts and the default that a Database gets against those of a shard's version.
func (f *fleet) expectJudgedBy(t *testing.T, database *unstructured.Unstructured, shard string) {
	t.Helper()
	f.WaitReconciled(t, versions[shard], database)
	// The webhook reads the StatefulSet from a cache, which can be behind the operator's own write.
	harness.Eventually(t, "the shrink is refused", func() error {
		if _, err := f.try(t, database, shrink); err == nil || !strings.Contains(err.Error(), "version "+versions[shard]+" cannot shrink") {
			return fmt.Errorf("the answer is: %w", err)
		}
		return nil
	})
	if _, err := f.try(t, database, `{"spec": {"tier": "archive"}}`); shard == stable {
		expectError(t, err, "version 1.0.0 has no tier archive")
	} else {
		harness.Check(t, err)
	}
	defaulted, err := f.try(t, database, `{"spec": {"tier": null}}`)
	harness.Check(t, err)
	if want := "default-of-" + versions[shard]; tierOf(defaulted) != want {
		t.Errorf("the default is %q, want %q", tierOf(defaulted), want)
	}
}

func TestEachObjectIsJudgedByItsOwnVersion(t *testing.T) {
	t.Parallel()
	for entry, reviewVersion := range map[string]string{stable: "v1", canary: "v1beta1"} {
		t.Run(reviewVersion+" through "+entry, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			f.startOperators(t, entry, reviewVersion)
			databases := map[string]*unstructured.Unstructured{}
			for shard, version := range versions {
				databases[shard] = f.newDatabase(t, shard)
				if got := tierOf(databases[shard]); got != "default-of-"+version {
					t.Errorf("a new Database of %s got the default %q", shard, got)
				}
				f.expectJudgedBy(t, databases[shard], shard)
				if denied := f.shards[shard].proxy.Metric(t, "shardgate_admission_reviews_total", harness.Labels{"shard": shard, "verdict": "denied"}); denied == 0 {
					t.Errorf("%s has counted no refusal", shard)
				}
			}

			// Only the canary's version serves the webhook that reserves this name.
			f.Create(t, f.databases.New(databases[stable].GetNamespace(), "reserved"))
			expectError(t, f.Client.Create(t.Context(), f.databases.New(databases[canary].GetNamespace(), "reserved")), "version 2.0.0 reserves")

			for stopped, running := range map[string]string{stable: canary, canary: stable} {
				f.shards[stopped].operator.Stop(t)
				f.expectJudgedBy(t, databases[running], running)
				_, err := f.try(t, databases[stopped], shrink)
				expectError(t, err, "failed calling webhook", "shard "+stopped+" must judge this object")
				if failures := f.shards[entry].proxy.Metric(t, "shardgate_admission_failures_total", harness.Labels{"owner": stopped, "reason": "no_operator"}); failures == 0 {
					t.Errorf("no failure was counted for %s", stopped)
				}
				f.shards[stopped].operator.Start(t)
				harness.WaitReconciling(t, f.shards[stopped].operator)
			}
		})
	}
}

// An operator that has only half of the unit would let the shrink pass.
func TestAShrinkIsRefusedAtEveryMomentOfAMove(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.startOperators(t, stable, "v1")
	database := f.newDatabase(t, stable)
	f.expectJudgedBy(t, database, stable)

	var trying sync.WaitGroup
	moved, refusedBy, target := make(chan struct{}), map[string]int{}, database.DeepCopy()
	trying.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ; {
			select {
			case <-moved:
				return
			case <-tick:
			}
			_, err := f.try(t, target, shrink)
			if err == nil || !strings.Contains(err.Error(), "cannot shrink") {
				t.Errorf("during a move the answer to a shrink was: %v", err)
				return
			}
			for shard, version := range versions {
				refusedBy[shard] += strings.Count(err.Error(), "version "+version)
			}
		}
	})
	stop := sync.OnceFunc(func() { close(moved); trying.Wait() })
	defer stop()
	for _, shard := range []string{canary, stable, canary, stable} {
		f.Route(t, f.rules, harness.NamespacesTo(shard, database.GetNamespace()))
		f.expectJudgedBy(t, database, shard)
	}
	stop()
	if refusedBy[stable] == 0 || refusedBy[canary] == 0 {
		t.Errorf("the refusals came from %v, want both shards", refusedBy)
	}
}

func TestANewRootIsJudgedByTheShardThatWillGetIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "spec.peer", Kind: "Database"}}
		spec.Rules = append(spec.Rules, rules.Rule{Name: "held", Match: rules.Match{Namespaces: []string{"held-*"}}, Hold: true},
			rules.Rule{Name: "labelled", Match: rules.Match{ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"track": canary}}}, Shard: canary})
	})
	f.startOperators(t, stable, "v1")
	namespace := f.Namespace(t, stable)
	expect := func(database *unstructured.Unstructured, judge, assigned string) {
		t.Helper()
		f.Create(t, database)
		if got := tierOf(database); got != "default-of-"+versions[judge] {
			t.Errorf("%s got the default %q, want that of %s", database.GetName(), got, judge)
		}
		f.WaitShard(t, f.rules, database, assigned)
	}

	labelled := f.databases.New(namespace, "labelled")
	labelled.SetLabels(map[string]string{"track": canary})
	expect(labelled, canary, canary)
	expect(f.databases.New(namespace, "plain"), stable, stable)
	follower := f.databases.New(namespace, "follower")
	follower.Object["spec"] = map[string]any{"peer": labelled.GetName()}
	expect(follower, canary, canary)
	generated := f.databases.New(f.Namespace(t, canary), "")
	generated.SetGenerateName("generated-")
	expect(generated, canary, canary)

	held := f.databases.New(f.Namespace(t, "held"), "held")
	expect(held, stable, "")
	_, err := f.try(t, held, shrink)
	expectError(t, err, "failed calling webhook", "is held")

	rollout := &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: f.rules},
		Spec:       rules.ShardRolloutSpec{ShardRules: f.rules, From: stable, To: canary, MinHealthy: &metav1.Duration{Duration: time.Millisecond}, Steps: []rules.Step{{Percent: 100}}},
	}
	f.Create(t, rollout)
	harness.Eventually(t, "the rollout has completed", func() error {
		if harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), rollout)); rollout.Status.Phase != rules.PhaseCompleted {
			return fmt.Errorf("its status is %+v", rollout.Status)
		}
		return nil
	})
	expect(f.databases.New(namespace, "after-the-rollout"), canary, canary)
}
