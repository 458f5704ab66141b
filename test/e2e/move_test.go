package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestOneVersionWritesEachObjectAndAMoveRewritesItOnce(t *testing.T) {
	t.Parallel()
	byGlob := rules.Rule{Name: "early", Match: rules.Match{Namespaces: []string{"early-*"}}, Shard: canary}
	f := startFleet(t, byGlob)
	early, late, moving := f.newDatabase(t, "early"), f.newDatabase(t, "late"), f.newDatabase(t, "moving")
	expectUnits := func(stableUnits, canaryUnits float64) {
		t.Helper()
		expectMetric(t, f.controller, "shardgate_units", harness.Labels{"rules": f.rules, "shard": stable}, stableUnits)
		expectMetric(t, f.controller, "shardgate_units", harness.Labels{"rules": f.rules, "shard": canary}, canaryUnits)
	}
	f.expectManaged(t, moving, stable, 1)
	expectUnits(2, 1)

	f.Route(t, f.rules, byGlob, harness.NamespacesTo(canary, moving.GetNamespace()))
	f.expectManaged(t, moving, canary, 2)
	expectUnits(1, 2)

	f.Route(t, f.rules, byGlob)
	f.expectManaged(t, moving, stable, 3)
	expectUnits(2, 1)

	f.expectManaged(t, early, canary, 1)
	f.expectManaged(t, late, stable, 1)
	f.expectWriters(t, early.GetNamespace(), canary)
	f.expectWriters(t, late.GetNamespace(), stable)
	f.expectWriters(t, moving.GetNamespace(), stable, canary, stable)
	f.expectNoRelist(t)
	for to, from := range map[string]string{canary: stable, stable: canary} {
		expectMetric(t, f.controller, "shardgate_handovers_total", harness.Labels{"rules": f.rules, "shard": to, "from": from}, 1)
		expectMetric(t, f.controller, "shardgate_live_proxies", harness.Labels{"rules": f.rules, "shard": to}, 1)
		rewrites := harness.Labels{"rules": f.rules, "shard": to, "verb": "update", "resource": "statefulsets", "code": "200"}
		expectMetric(t, &f.proxies[to].Server, "shardgate_requests_total", rewrites, 1)
	}
}

func TestLabelsOfARootOrItsNamespaceMoveIt(t *testing.T) {
	t.Parallel()
	f := startFleet(t,
		rules.Rule{Name: "frozen", Match: rules.Match{Expression: "has(self.spec) && has(self.spec.frozen)"}, Hold: true},
		rules.Rule{Name: "by-root", Match: rules.Match{ObjectSelector: canarySelector()}, Shard: canary},
		rules.Rule{Name: "by-namespace", Match: rules.Match{NamespaceSelector: canarySelector()}, Shard: canary},
	)
	byRoot, byNamespace, frozen := f.newDatabase(t, "root"), f.newDatabase(t, "namespace"), f.newDatabase(t, "frozen")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: byNamespace.GetNamespace()}}
	f.WaitReconciled(t, versions[stable], byRoot, byNamespace, frozen)

	f.Patch(t, frozen, `{"spec": {"frozen": true}}`)
	f.WaitShard(t, f.rules, frozen, "")
	f.Patch(t, frozen, `{"spec": {"replicas": 3}}`)
	f.Patch(t, byRoot, `{"metadata": {"labels": {"track": "canary"}}}`)
	f.Patch(t, namespace, `{"metadata": {"labels": {"track": "canary"}}}`)
	f.expectManaged(t, byRoot, canary, 2)
	f.expectManaged(t, byNamespace, canary, 2)
	if updates := f.count(t, frozen.GetNamespace(), "update", "statefulsets"); updates != 0 {
		t.Errorf("the StatefulSet of a held unit was updated %d times", updates)
	}

	f.Patch(t, frozen, `{"spec": {"frozen": null}}`)
	f.Patch(t, byRoot, `{"metadata": {"labels": {"track": null}}}`)
	f.Patch(t, namespace, `{"metadata": {"labels": {"track": null}}}`)
	f.expectManaged(t, frozen, stable, 2)
	f.expectManaged(t, byRoot, stable, 3)
	f.expectManaged(t, byNamespace, stable, 3)
	f.expectWriters(t, frozen.GetNamespace(), stable)
	f.expectWriters(t, byRoot.GetNamespace(), stable, canary, stable)
	f.expectWriters(t, byNamespace.GetNamespace(), stable, canary, stable)
	f.expectNoRelist(t)
}

func TestARootCreatedWithItsNamespaceHasOneVersion(t *testing.T) {
	t.Parallel()
	f := startFleet(t, rules.Rule{Name: "by-namespace", Match: rules.Match{NamespaceSelector: canarySelector()}, Shard: canary})

	tracks := map[*unstructured.Unstructured]string{}
	var creators errgroup.Group
	for i := range 16 {
		track := shards[i%len(shards)]
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name:   harness.UniqueName(fmt.Sprint("instant-", i)),
			Labels: map[string]string{"track": track},
		}}
		database := f.databases.New(namespace.Name, "orders")
		tracks[database] = track
		creators.Go(func() error {
			if err := f.Client.Create(t.Context(), namespace); err != nil {
				return err
			}
			return f.Client.Create(t.Context(), database)
		})
	}
	harness.Check(t, creators.Wait())

	for database, track := range tracks {
		f.expectManaged(t, database, track, 1)
		f.expectWriters(t, database.GetNamespace(), track)
	}
	if handovers := f.controller.Metric(t, "shardgate_handovers_total", harness.Labels{"rules": f.rules, "from": stable}); handovers != 0 {
		t.Errorf("%v new roots went to the default shard first", handovers)
	}
}
