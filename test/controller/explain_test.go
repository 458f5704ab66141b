package controller_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// Each answer is the one that a proxy acts on, which the first of an object's roots does not give.
func TestExplainWeighsEveryRootOfAnObject(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Singletons = []rules.Singleton{{Resource: "configmaps", Name: "licence"}}
	toCanary := func(names ...string) []rules.Rule {
		return []rules.Rule{{Name: "some", Match: rules.Match{Names: names}, Shard: canary}}
	}
	s.rules.Spec.Rules = toCanary("arrived", "deleted-in-canary")
	s.start()
	s.prompt(canary)
	s.proxy(stable, proxylease.Report{}) // It never acknowledges a drain.
	arrived, leaving, staying := s.root("arrived"), s.root("leaving"), s.root("staying")
	deletedInCanary, deletedInStable := s.root("deleted-in-canary"), s.root("deleted-in-stable")
	s.waitShard(arrived, canary)
	s.waitShard(deletedInCanary, canary)
	s.waitShard(leaving, stable)
	s.waitShard(staying, stable)
	s.waitShard(deletedInStable, stable)
	harness.Check(t, s.Client.Delete(t.Context(), deletedInCanary))
	harness.Check(t, s.Client.Delete(t.Context(), deletedInStable))
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Rules = toCanary("arrived", "deleted-in-canary", "leaving") })
	s.waitDraining(leaving)

	for name, c := range map[string]struct {
		owners   []metav1.OwnerReference
		label    string
		role     sharding.Role
		shard    string
		draining bool
		reason   string
	}{
		"half-moved":     {harness.OwnedBy(arrived), "leaving", sharding.RoleChild, "", false, "being handed over"},
		"first-draining": {harness.OwnedBy(leaving), "staying", sharding.RoleChild, stable, true, ""},
		"last-draining":  {harness.OwnedBy(staying), "leaving", sharding.RoleChild, stable, true, ""},
		"orphan":         {harness.OwnedBy(deletedInCanary), "deleted-in-stable", sharding.RoleOrphan, "", false, "different shards"},
		"licence":        {nil, "arrived", sharding.RoleChild, "", false, "only dry runs"},
	} {
		s.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: s.namespace, Name: name, OwnerReferences: c.owners, Labels: map[string]string{s.kind.ChildLabel(): c.label},
		}})
		got := decode[sharding.Explanation](t, s.Shardgate(t, "explain", "cm/"+name, "-n", s.namespace, "--rules", s.rules.Name, "-o", "json"))
		if got.Role != c.role || got.Shard != c.shard || got.Draining != c.draining || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %+v, want %+v", name, got, c)
		}
	}
}
