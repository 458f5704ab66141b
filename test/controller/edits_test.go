package controller_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// limited starts a scene that has four roots in stable, and lets an edit move two.
func (s *scene) limited() (roots []*unstructured.Unstructured) {
	s.t.Helper()
	s.rules.Spec.MaxMovesPerEdit = new(int32(2))
	for _, name := range []string{"a", "b", "c", "d"} {
		roots = append(roots, s.root(name))
	}
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	return roots
}

func (s *scene) waitPending(moves int32) *rules.PendingEdit {
	s.t.Helper()
	edit := s.waitNotReady("AwaitingApproval", fmt.Sprintf("would move %d units", moves), "approvedGeneration").PendingEdit
	if edit == nil || edit.Moves != moves {
		s.t.Fatalf("the pending edit is %+v, want one of %d moves", edit, moves)
	}
	return edit
}

func (s *scene) approve(generation int64) {
	s.t.Helper()
	s.edit(func(spec *rules.ShardRulesSpec) { spec.ApprovedGeneration = generation })
}

// neverDrained fails the test unless the roots are in stable, and have been all along.
func (s *scene) neverDrained(roots ...*unstructured.Unstructured) {
	s.t.Helper()
	for _, root := range roots {
		if spec := s.waitShard(root, stable).Spec; spec.Grant != 1 {
			s.t.Errorf("%s has been drained: %+v", root.GetName(), spec)
		}
	}
}

func TestALargeEditWaitsForApproval(t *testing.T) {
	s := newScene(t)
	roots := s.limited()
	s.sendAll(canary)
	first := s.waitPending(4)
	s.waitEvent("AwaitingApproval", "4 from stable to canary")
	s.waitMetric("shardgate_pending_edit_moves", harness.Labels{}, 4)

	// Pins work meanwhile, and do not let the edit through by leaving it fewer units to move.
	s.setPins(pin(roots[0], canary), pin(roots[1], stable))
	s.waitShard(roots[0], canary)
	s.waitEvent("UnitsMoving", "moves 1 unit: 1 from stable to canary")
	if again := s.waitPending(4); *again != *first {
		t.Errorf("a pin has changed the pending edit from %+v to %+v", first, again)
	}
	late := s.root("late")
	s.neverDrained(late)

	// An approval covers neither another edit, nor edits that are yet to come.
	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.ApprovedGeneration, spec.Rules = first.Generation, []rules.Rule{{Name: "all", Hold: true}}
	})
	second := s.waitPending(3)
	s.approve(1000)
	s.waitPending(3)
	s.neverDrained(roots[2], roots[3], late)

	s.approve(second.Generation)
	s.waitShard(late, held)
	s.waitEvent("UnitsMoving", "moves 3 units: 3 from stable to held")
	if edit := s.WaitPlaced(t, s.rules.Name).Status.PendingEdit; edit != nil {
		t.Errorf("an approved edit is still pending: %+v", edit)
	}
}

func TestEveryKindOfEditIsCounted(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Rules = []rules.Rule{{Name: "hub", Match: rules.Match{Names: []string{"hub-*"}}, Shard: canary}}
	roots := s.limited()
	for _, root := range roots[:3] {
		s.waitShard(s.root("hub-"+root.GetName()), canary)
		s.Patch(t, root, fmt.Sprintf(`{"spec": {"peer": "hub-%s"}}`, root.GetName()))
	}
	original := s.WaitPlaced(t, s.rules.Name).Spec
	undo := func() {
		s.edit(func(spec *rules.ShardRulesSpec) { *spec = original })
		s.WaitPlaced(t, s.rules.Name)
	}

	s.edit(func(spec *rules.ShardRulesSpec) { spec.DefaultShard = canary })
	s.waitPending(4)
	if config := s.configuration(); config.Draining || config.DefaultShard != stable {
		t.Errorf("an edit that waits has reached the proxies: %+v", config)
	}
	undo()
	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "spec.peer", Kind: "Widget"}}
	})
	s.waitPending(3)
	undo()
	s.neverDrained(roots...)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Rules[0].Match.Names = []string{"hub-*", "a", "b"} })
	s.waitShard(roots[1], canary)
	s.waitEvent("UnitsMoving", "moves 2 units")

	current := &rules.ShardRules{}
	harness.Check(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(s.rules), current))
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Rules, spec.ApprovedGeneration = nil, current.Generation+1 })
	s.waitShard(roots[1], stable)
	s.waitEvent("UnitsMoving", "moves 5 units")
}

func testApprovalAcrossRestarts(t *testing.T, c *harness.Cluster) {
	controller := c.StartController(t)
	s := sceneIn(t, c)
	roots := s.limited()

	controller.Stop(t)
	s.sendAll(canary)
	controller.Start(t)
	edit := s.waitPending(4)

	controller.Stop(t)
	s.setPins(pin(roots[0], canary))
	controller.Start(t)
	s.waitShard(roots[0], canary)
	s.waitPending(4)
	s.neverDrained(roots[1:]...)

	controller.Stop(t)
	s.approve(edit.Generation)
	controller.Start(t)
	s.waitShard(roots[3], canary)
	s.waitEvent("UnitsMoving", "moves 3 units")
	s.WaitPlaced(t, s.rules.Name)

	// A restore from a backup drops the status, which had both the spec in force and the edit that waits.
	dropStatus := func() {
		controller.Stop(t)
		current := &rules.ShardRules{}
		harness.Check(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(s.rules), current))
		current.Status = rules.ShardRulesStatus{}
		harness.Check(t, s.Client.Status().Update(t.Context(), current))
		controller.Start(t)
	}
	s.sendAll(stable)
	s.waitPending(3)
	dropStatus()
	s.waitPending(3)
	s.waitNotReady("AwaitingApproval", "3 from canary to stable", "no spec is in force")
	s.sendAll(canary)
	s.WaitRules(t, s.rules.Name, "has a spec in force again", func(status rules.ShardRulesStatus) bool {
		return status.LastGoodSpec != nil && status.PendingEdit == nil
	})
	for _, root := range roots {
		if spec := s.waitShard(root, canary).Spec; spec.Draining || len(spec.Moves) != 1 {
			t.Errorf("%s has moved again: %+v", root.GetName(), spec)
		}
	}
}
