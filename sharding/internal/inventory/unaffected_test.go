package inventory

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

func judgeDirty(inv *Inventory) {
	for _, ref := range inv.Roots.All() {
		if claim := inv.Units.Claim(ref); claim != nil {
			finish(inv, claim)
		}
	}
}

// Rules are added, dropped, changed and reordered, and some match only a root that is not a lead.
func TestAnEditLeavesOutOnlyTheUnitsThatItDecidesAlike(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	rule := rapid.Custom(func(t *rapid.T) rules.Rule {
		n := rapid.IntRange(0, 3).Draw(t, "rule")
		r := rules.Rule{Name: fmt.Sprint("r", n), Match: rules.Match{Names: names[n:min(n+2, len(names))]}, Hold: rapid.IntRange(0, 3).Draw(t, "hold") == 0}
		if !r.Hold {
			r.Shard = []string{"stable", "canary"}[n%2]
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		draw := func() ActiveRules {
			return holdsAbove(t, 0, func(s *rules.ShardRulesSpec) {
				s.Shards, s.Roots[0].GroupBy = append(s.Shards, rules.Shard{Name: "canary"}), "spec.team"
				s.Rules = rapid.SliceOfDistinct(rule, func(r rules.Rule) string { return r.Name }).Draw(t, "rules")
			})
		}
		inv, _ := deriving(t, draw(), sized("a", 1, 0), sized("b", 1, 1), sized("c", 1, 1), sized("d", 1, 0))
		judgeDirty(inv)
		next := draw()
		unaffected := inv.Unaffected(next)
		for _, unit := range inv.Snapshot().Units {
			ruled, _ := next.Policy.Decide(unit.Facts)
			if unit.RuledAs(ruled) == unaffected.except.Has(unit.Lead) {
				t.Fatalf("%s goes from %+v to %+v, and the affected are %v", unit.Lead, unit.Ruled, ruled, unaffected.except)
			}
		}
	})
}

// BenchmarkLargeFleet times what takes a pass over all units.
func BenchmarkLargeFleet(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		var objects []*unstructured.Unstructured
		for i := range size {
			objects = append(objects, sized(fmt.Sprint("w", i), 1, 0))
		}
		active := holdsAbove(b, 5)
		inv, _ := deriving(b, active, objects...)
		judgeDirty(inv)
		for name, edit := range map[string]func(*rules.ShardRulesSpec){
			"rule": func(s *rules.ShardRulesSpec) {
				s.Rules = append(s.Rules, rules.Rule{Name: "one", Hold: true, Match: rules.Match{Names: []string{"w7"}}})
			},
			"pin": func(s *rules.ShardRulesSpec) {
				s.Pins = []rules.Pin{{Kind: widget.Kind, Namespace: "ns", Name: "w7", Shard: "stable"}}
			},
		} {
			next := holdsAbove(b, 5, edit)
			b.Run(fmt.Sprintf("%d roots/edit of a %s", size, name), func(b *testing.B) {
				for b.Loop() {
					inv.Moves(active.Policy, next.Policy, nil)
					inv.Unaffected(next)
				}
			})
		}
		b.Run(fmt.Sprintf("%d roots/snapshot", size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				inv.Snapshot()
			}
		})
	}
}

func TestEditCountsARootThatHasYetToBeJudgedAgain(t *testing.T) {
	active := holdsAbove(t, 0, func(s *rules.ShardRulesSpec) { s.Rules = nil })
	next := holdsAbove(t, 0, func(s *rules.ShardRulesSpec) {
		s.Rules[0].Match = rules.Match{ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "gold"}}}
	})
	inv, kind := deriving(t, active, sized("a", 1, 0))
	inv.Assignments.Put(assignmentAt(5, false))
	judgeDirty(inv)
	labelled := sized("a", 2, 0)
	labelled.SetLabels(map[string]string{"tier": "gold"})
	kind.Put(keep(t, kind, labelled))
	early := inv.Moves(active.Policy, next.Policy, nil).Limited()
	judgeDirty(inv)
	if late := inv.Moves(active.Policy, next.Policy, nil).Limited(); early != late {
		t.Errorf("the edit counts %d moves while the root is queued, and makes %d", early, late)
	}
}
