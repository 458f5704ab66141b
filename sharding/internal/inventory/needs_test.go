package inventory

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

// sized is a widget whose spec has a size, and the size's parity as its team.
func sized(name string, version, size int) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": "ns", "name": name, "resourceVersion": fmt.Sprint(version)},
		"spec":     map[string]any{"size": int64(size), "team": fmt.Sprint(size % 2), "text": strings.Repeat("x", 3000)},
	}}
}

type failer interface {
	Fatalf(format string, args ...any)
}

// holdsAbove returns rules that hold the widgets above a size, after any edits.
func holdsAbove(t failer, size int, edits ...func(*rules.ShardRulesSpec)) ActiveRules {
	spec := &rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "stable"}}, DefaultShard: "stable", Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget}}},
		Rules: []rules.Rule{{Name: "big", Hold: true, Match: rules.Match{Expression: fmt.Sprint("self.spec.size > ", size)}}},
	}
	for _, edit := range edits {
		edit(spec)
	}
	policy, err := spec.Compile()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return ActiveRules{Policy: policy, Configuration: policy.Configuration()}
}

func keep(t failer, kind *Kind, object *unstructured.Unstructured) Object {
	kept, err := kind.Keep(object)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return kept
}

// deriving returns an inventory that keeps only what the active rules need.
func deriving(t failer, active ActiveRules, objects ...*unstructured.Unstructured) (*Inventory, *Kind) {
	inv := empty()
	inv.Roots.Want([]*rules.Policy{active.Policy}, nil)
	kind := inv.Roots.AddKind(widget)
	var listed []Object
	for _, object := range objects {
		listed = append(listed, keep(t, kind, object))
	}
	kind.Replace(listed)
	inv.Activate(active, nil)
	return inv, kind
}

func TestOnlyAnEditThatNeedsMoreOfARootHasItReadAgain(t *testing.T) {
	for name, c := range map[string]struct {
		edit   func(*rules.ShardRulesSpec)
		unread bool
	}{
		"an expression": {func(s *rules.ShardRulesSpec) { s.Rules[0].Match.Expression = "true" }, true},
		"healthy":       {func(s *rules.ShardRulesSpec) { s.Roots[0].Healthy = "true" }, true},
		"groupBy":       {func(s *rules.ShardRulesSpec) { s.Roots[0].GroupBy = "spec.team" }, true},
		"a child label": {func(s *rules.ShardRulesSpec) { s.Roots[0].ChildLabels = []rules.ChildLabel{{Name: "of"}} }, true},
		"owners":        {func(s *rules.ShardRulesSpec) { s.Owners = []rules.GroupKind{{Kind: "Secret"}} }, true},
		"versioning":    {func(s *rules.ShardRulesSpec) { s.Versioning = &rules.Versioning{Annotation: "v"} }, true},
		"other fields of a rule": {func(s *rules.ShardRulesSpec) {
			s.Rules[0].Name, s.Rules[0].Match.Names = "renamed", []string{"a"}
		}, false},
		"no rule": {func(s *rules.ShardRulesSpec) { s.Rules = nil }, false},
		"shards and locks": {func(s *rules.ShardRulesSpec) {
			s.Shards, s.Leases = append(s.Shards, rules.Shard{Name: "b"}), []string{"lock"}
		}, false},
	} {
		before, after := holdsAbove(t, 5), holdsAbove(t, 5, c.edit)
		inv, kind := deriving(t, before, sized("a", 1, 9))
		inv.Roots.Want([]*rules.Policy{after.Policy, before.Policy}, nil)
		if kind.Unread() != c.unread || inv.Roots.ReadFor(after.Policy) == c.unread || !inv.Roots.ReadFor(before.Policy) {
			t.Errorf("%s: unread is %v", name, kind.Unread())
		}
	}
}

func TestARecordLearnsANewExpressionWithoutAJudgement(t *testing.T) {
	active, rollout := holdsAbove(t, 5), holdsAbove(t, 1).Policy.Matchers()
	inv, kind := deriving(t, active, sized("a", 1, 3))
	finish(inv, inv.Units.Claim(named("a")))
	inv.Roots.Want([]*rules.Policy{active.Policy}, rollout)
	facts := inv.Snapshot().Units[0].Facts
	if _, err := rollout[0].Matches(facts); err == nil || rollout[0].CanJudge(facts) || facts.Content.JSON != nil {
		t.Fatal("an expression is answered before the root has been read for it")
	}
	kind.Reread(sized("a", 1, 3))
	if matches, err := rollout[0].Matches(facts); !matches || !rollout[0].CanJudge(facts) || inv.Units.Claim(named("a")) != nil {
		t.Errorf("it matches: %v (%v)", matches, err)
	}
}

func TestARootThatWasReadBeforeAnEditAndStoredAfterItIsReadAgain(t *testing.T) {
	before, after := holdsAbove(t, 5), holdsAbove(t, 1)
	inv, kind := deriving(t, before)
	arriving := keep(t, kind, sized("a", 1, 3))
	inv.Roots.Want([]*rules.Policy{after.Policy, before.Policy}, nil)
	if inv.Roots.ReadFor(after.Policy) {
		t.Error("the edit may come into force ahead of a root that was not read for it")
	}
	<-kind.UnreadChanged()
	if kind.Put(arriving); !kind.Unread() || len(kind.UnreadChanged()) == 0 {
		t.Error("nothing asks for the root to be read again")
	}
	if kind.Reread(sized("a", 1, 3)); !inv.Roots.ReadFor(after.Policy) {
		t.Error("the edit still waits")
	}
}

// The watch lags and stalls between reading an object and storing it, lists are old and break off, and edits overtake each other.
func TestRulesComeIntoForceOnlyOverRootsThatWereReadForThem(t *testing.T) {
	type change struct {
		name          string
		version, size int
	}
	rapid.Check(t, func(t *rapid.T) {
		limit, nextLimit, version := 0, 0, 1
		active := holdsAbove(t, limit)
		next := active
		inv, kind := deriving(t, active, sized("a", 1, 0), sized("b", 1, 0))
		live, stored := map[string]change{"a": {"a", 1, 0}, "b": {"b", 1, 0}}, map[string]int{"a": 0, "b": 0}
		var undelivered, listed []change
		var arriving *Object
		watch := func(t *rapid.T) {
			if len(undelivered) == 0 {
				return
			}
			if c := undelivered[0]; arriving == nil {
				arriving = new(keep(t, kind, sized(c.name, c.version, c.size)))
			} else {
				kind.Put(*arriving)
				stored[c.name], arriving, undelivered = c.size, nil, undelivered[1:]
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"change": func(t *rapid.T) {
				version++
				c := change{rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name"), version, rapid.IntRange(0, 3).Draw(t, "size")}
				live[c.name], undelivered = c, append(undelivered, c)
			},
			"watch": watch,
			"edit": func(t *rapid.T) {
				nextLimit = rapid.IntRange(0, 2).Draw(t, "limit")
				next = holdsAbove(t, nextLimit, func(s *rules.ShardRulesSpec) { s.Roots[0].Busy = fmt.Sprint("self.spec.size > ", nextLimit) })
				inv.Roots.Want([]*rules.Policy{next.Policy, active.Policy}, nil)
			},
			"list": func(*rapid.T) { listed = []change{live["a"], live["b"], live["c"]} },
			"reread": func(*rapid.T) {
				if len(listed) > 0 {
					kind.Reread(sized(listed[0].name, listed[0].version, listed[0].size))
					listed = listed[1:]
				}
			},
			"": func(t *rapid.T) {
				if inv.Roots.ReadFor(next.Policy) {
					active, limit = next, nextLimit
					inv.Activate(active, nil)
					inv.Roots.Want([]*rules.Policy{active.Policy}, nil)
				}
				for name, size := range stored {
					unit, _ := inv.Judge(inv.Roots.Unit(named(name)), active, nil)
					wantBusy := size > limit && active.Policy.Operator.Roots[0].Busy != ""
					if unit.Doubt != nil || (unit.Ruled.Shard == "") != (size > limit) || (unit.Busy != "") != wantBusy {
						t.Fatalf("%s has size %d and the limit is %d, but it is judged as %+v", name, size, limit, unit)
					}
				}
			},
		})
		for len(undelivered) > 0 {
			watch(t)
		}
		for _, c := range live {
			kind.Reread(sized(c.name, c.version, c.size))
		}
		if kind.Unread() || !inv.Roots.ReadFor(next.Policy) {
			t.Fatalf("a whole list has left roots unread")
		}
	})
}
