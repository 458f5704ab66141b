package controller_test

import (
	"fmt"
	"slices"
	"testing"

	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func pin(root *unstructured.Unstructured, shard string) rules.Pin {
	return rules.Pin{Kind: root.GetKind(), Namespace: root.GetNamespace(), Name: root.GetName(), Shard: shard}
}

func (s *scene) setPins(pins ...rules.Pin) {
	s.t.Helper()
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Pins = pins })
}

// waitWarning waits for a warning whose message has all the parts, and for an Event with its reason.
func (s *scene) waitWarning(reason rules.WarningReason, parts ...string) rules.ShardRulesStatus {
	s.t.Helper()
	status := s.WaitRules(s.t, s.rules.Name, fmt.Sprintf("warns of %s %q", reason, parts), func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Warnings, func(w rules.Warning) bool { return w.Reason == reason && containsAll(w.Message, parts) })
	}).Status
	s.waitEvent(string(reason))
	return status
}

func (s *scene) waitNoWarning() {
	s.t.Helper()
	s.WaitRules(s.t, s.rules.Name, "has no warning", func(status rules.ShardRulesStatus) bool { return len(status.Warnings) == 0 })
}

func (s *scene) waitEvent(reason string, parts ...string) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("there is an Event %s %q", reason, parts), func() error {
		var list eventsv1.EventList
		if err := s.Client.List(s.t.Context(), &list, client.InNamespace(metav1.NamespaceDefault), client.MatchingFields{"regarding.name": s.rules.Name}); err != nil {
			return err
		}
		var seen []string
		for _, event := range list.Items {
			if event.Reason == reason && containsAll(event.Note, parts) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Note)
		}
		return fmt.Errorf("the Events are %q", seen)
	})
}

// waitShardStatus waits until one shard's entry in the status passes a check.
func (s *scene) waitShardStatus(name, what string, check func(rules.ShardStatus) bool) {
	s.t.Helper()
	s.WaitRules(s.t, s.rules.Name, what, func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.Name == name && check(shard) })
	})
}

// linkable lets a root join another's unit through spec.peer.
func (s *scene) linkable() {
	s.rules.Spec.Roots[0].References = []rules.Reference{{Path: "spec.peer", Kind: "Widget"}}
}

func (s *scene) link(from, to *unstructured.Unstructured) {
	s.t.Helper()
	s.Patch(s.t, from, fmt.Sprintf(`{"spec": {"peer": %q}}`, to.GetName()))
	s.waitAssignment(from, "is in a unit of several roots", func(spec rules.ShardAssignmentSpec) bool { return spec.Unit != nil })
}

func TestAPinOnAnyRootBeatsTheRulesAndIsRecorded(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.rules.Spec.Roots[0].Healthy = "false"
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	lead, other := s.root("lead"), s.root("other")
	s.link(other, lead)
	s.sendAll(held)
	s.waitShard(lead, held)

	s.setPins(pin(other, canary))
	s.waitShard(other, canary)
	spec := s.waitShard(lead, canary).Spec
	if len(spec.Moves) != 2 || !spec.Pinned || !spec.Arrived.Equal(&spec.Moves[0].Time) ||
		spec.Moves[0].From != held || spec.Moves[0].To != canary || !containsAll(spec.Moves[0].Reason, []string{"pin", "other"}) || spec.Moves[1].From != stable {
		t.Errorf("after a hold and a pin, the assignment is %+v", spec)
	}
	s.waitShardStatus(canary, "counts the pinned unit", func(shard rules.ShardStatus) bool { return shard.Pinned == 1 })

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Rules[0].Match.Expression = "self.spec.missing" })
	s.waitNotReady("Undecided")
	for _, shard := range []string{stable, canary, stable} {
		s.setPins(pin(lead, shard))
		s.waitShard(lead, shard)
	}

	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.Pins, spec.Rules = nil, []rules.Rule{{Name: "all", Shard: canary}}
	})
	if spec := s.waitShard(lead, canary).Spec; spec.Pinned || len(spec.Moves) != 5 || spec.Moves[0].Reason != "rule all matches" {
		t.Errorf("after six moves and an unpin, the assignment is %+v", spec)
	}
}

func TestBadPinsMoveNothingAndAreReported(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.rules.Spec.Versioning = &rules.Versioning{Annotation: "example.com/version"}
	s.rules.Spec.Shards = append(s.rules.Spec.Shards, rules.Shard{Name: "modern", Accepts: ">=2"}, rules.Shard{Name: "idle"})
	s.start()
	for _, shard := range []string{stable, canary, "modern"} {
		s.prompt(shard)
	}
	lead, other := s.root("lead"), s.root("other")
	s.Patch(t, other, `{"metadata": {"annotations": {"example.com/version": "1.0"}}}`)
	s.link(other, lead)
	grant := s.waitShard(lead, stable).Spec.Grant

	s.setPins(pin(s.kind.New(s.namespace, "typo"), canary), rules.Pin{Kind: "Gadget", Name: "lead", Shard: canary})
	s.waitWarning(rules.WarningPinUnknownUnit, "typo", "shardgate unpin")
	s.waitWarning(rules.WarningPinUnknownUnit, "Gadget", "choose from Widget")

	// The rules would move the unit too, and must not while it has a pin.
	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.Pins, spec.Rules = []rules.Pin{pin(lead, canary), pin(other, stable)}, []rules.Rule{{Name: "all", Shard: canary}}
	})
	s.waitWarning(rules.WarningPinBlocked, "lead names canary", "other names stable", "remove one")
	s.waitNotReady("PinBlocked", "one unit")
	s.setPins(pin(lead, "modern"))
	s.waitWarning(rules.WarningPinBlocked, "does not accept", "name another shard")
	s.setPins(pin(lead, "idle"))
	s.waitWarning(rules.WarningPinBlocked, "a live proxy of idle", "start that shard's operator")
	if now := s.waitShard(lead, stable).Spec; now.Grant != grant || now.Pinned {
		t.Errorf("bad pins have drained or pinned the unit: %+v", now)
	}

	s.prompt("idle")
	s.waitShard(lead, "idle")
	s.waitNoWarning()
}

func TestLinkingTwoPinnedUnitsMovesNeither(t *testing.T) {
	s := newScene(t)
	s.linkable()
	a, b := s.root("a"), s.root("b")
	s.rules.Spec.Pins = []rules.Pin{pin(a, stable), pin(b, canary)}
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	s.link(b, a)
	s.waitNotReady("PinBlocked", "one unit")
	if inA, inB := s.waitShard(a, stable).Spec, s.waitShard(b, canary).Spec; inA.Grant != 1 || inB.Grant != 1 {
		t.Errorf("a root has been drained: %+v and %+v", inA, inB)
	}
	s.setPins(pin(b, canary))
	s.waitShard(a, canary)
}
