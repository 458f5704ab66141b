package controller_test

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func deleted(spec rules.ShardAssignmentSpec) bool { return spec.Deleted != nil }

func (s *scene) remove(object client.Object) {
	s.t.Helper()
	harness.Check(s.t, s.Client.Delete(s.t.Context(), object))
}

func (s *scene) waitGone(object client.Object) {
	s.t.Helper()
	harness.Eventually(s.t, object.GetName()+" is gone", func() error {
		if err := s.Client.Get(s.t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("a get gives %w", err)
		}
		return nil
	})
}

func TestAnAssignmentOutlivesItsRootAndIsDrainedBeforeItGoes(t *testing.T) {
	s := newScene(t)
	s.start()
	old := s.proxy(stable, proxylease.Report{})
	root := s.kind.New(s.namespace, strings.Repeat("long.name-", 24)+"z")
	root.SetFinalizers([]string{"example.com/slow"})
	s.Create(t, root)
	assignment := s.waitShard(root, stable)

	s.remove(root)
	s.stays(assignment)
	s.Patch(t, root, `{"metadata":{"finalizers":null}}`)
	tombstone := s.waitAssignment(root, "is deleted", deleted)
	if tombstone.Spec.Shard != stable || tombstone.Spec.Draining {
		t.Errorf("the tombstone is %+v", tombstone.Spec)
	}
	s.stays(tombstone)

	s.Patch(t, tombstone, `{"spec":{"deleted":"2020-01-01T00:00:00Z"}}`)
	s.stays(s.waitDraining(root))
	old.says(func(r *proxylease.Report) { r.Reached = everything })
	s.waitGone(tombstone)
}

func TestARecreatedRootChangesShardOnlyByHandover(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Rules = []rules.Rule{{Name: "early", Match: rules.Match{ObjectSelector: selector("early")}, Shard: canary}}
	s.start()
	old := s.proxy(stable, proxylease.Report{})
	first := s.root("a")
	s.waitShard(first, stable)

	s.remove(first)
	second := s.root("a")
	if got := s.waitShard(second, stable).Spec; got.Grant != 2 || got.Deleted != nil {
		t.Errorf("re-created in place: %+v", got)
	}

	s.remove(second)
	s.waitAssignment(second, "is deleted", deleted)
	third := s.kind.New(s.namespace, "a")
	third.SetLabels(map[string]string{"early": "true"})
	s.Create(t, third)
	drain := s.waitDraining(third)
	if drain.Spec.UID != second.GetUID() {
		t.Errorf("the old shard was given the new root: %+v", drain.Spec)
	}
	s.stays(drain)
	old.says(func(r *proxylease.Report) { r.Reached = everything })
	if got := s.waitShard(third, canary).Spec; got.Grant != 3 || got.Deleted != nil {
		t.Errorf("re-created elsewhere: %+v", got)
	}
}

func TestAnAssignmentDeletedByHandIsPutBack(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	s.sendAll(canary)
	s.waitNotReady("Waiting")

	s.remove(s.waitShard(root, stable))
	if got := s.waitShard(root, stable).Spec; got.Grant != 2 {
		t.Errorf("put back as %+v", got)
	}
}

func TestDeletingTheRulesWaitsForTheProxies(t *testing.T) {
	s := newScene(t)
	s.start()
	assignment := s.waitShard(s.root("a"), stable)
	last := s.prompt(canary)

	s.remove(s.rules)
	s.waitNotReady("Deleting", "1 proxy of canary")
	s.sendAll(canary)
	s.stays(assignment)
	s.waitShard(s.root("b"), stable)

	last.leave()
	s.waitGone(s.rules)
	var left rules.ShardAssignmentList
	harness.Check(t, s.Client.List(t.Context(), &left, client.MatchingLabels{rules.RulesLabel: s.rules.Name}))
	if len(left.Items) > 0 {
		t.Errorf("%d assignments are left", len(left.Items))
	}
}

func TestRulesRecreatedUnderRunningProxiesDrainFirst(t *testing.T) {
	s := newScene(t)
	again := s.rules.DeepCopy()
	s.start()
	assignment := s.waitShard(s.root("a"), stable)
	old := s.proxy(stable, proxylease.Report{Configuration: s.WaitPlaced(t, s.rules.Name).Status.Configuration.Revision})

	s.remove(s.rules)
	s.Patch(t, s.rules, `{"metadata":{"finalizers":null}}`)
	s.waitGone(s.rules)
	s.stays(assignment)

	s.Create(t, again)
	draining := s.waitNotReady("ChangingLinks", "1 proxy of stable").Configuration
	old.says(func(r *proxylease.Report) { r.Configuration = draining.Revision })
	s.WaitPlaced(t, s.rules.Name)
	s.stays(assignment)
}

func TestTwoShardRulesOverOneKindAreIndependent(t *testing.T) {
	s := newScene(t)
	s.start()
	other := harness.NewRules(s.kind.Root())
	other.Spec.DefaultShard = canary
	s.CreateRules(t, other)
	root := s.root("a")
	s.WaitShard(t, other.Name, root, canary)
	assignment := s.waitShard(root, stable)

	s.remove(other)
	s.waitGone(other)
	s.stays(assignment)
}

func TestAdoptionWaitsForEveryLease(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Shards[0].KeepLeases, s.rules.Spec.Leases = true, []string{"first", "second"}
	s.rules.Spec.DefaultShard = canary
	root := s.root("a")
	s.CreateRules(t, s.rules)
	s.waitNotReady("Waiting", "first and second")
	s.proxy(canary, proxylease.Report{Acquired: []string{"first", "second"}})
	one := s.proxy(stable, proxylease.Report{Reached: everything, Acquired: []string{"first"}})
	s.waitNotReady("Waiting", "acquire second")
	s.stays(s.waitShard(root, stable))
	s.waitShard(s.root("b"), stable)

	one.leave()
	two := s.proxy(stable, proxylease.Report{Reached: everything, Acquired: []string{"second"}})
	s.waitShard(root, canary)
	two.leave()
	s.stays(s.waitShard(root, canary))
}

func TestKeepLeasesDoesNotPullAShardedFleetBack(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.DefaultShard = canary
	s.start()
	s.prompt(stable)
	assignment := s.waitShard(s.root("a"), canary)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Shards[0].KeepLeases, spec.Leases = true, []string{"leader"} })
	s.WaitPlaced(t, s.rules.Name)
	s.stays(assignment)
}
