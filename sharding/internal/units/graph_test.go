package units

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

func ref(name string) rules.RootReference {
	return rules.RootReference{GroupKind: rules.GroupKind{Kind: "K"}, Namespace: "ns", Name: name}
}

func root(name string, rank int, created int64, group string, references ...string) *Root {
	r := &Root{Ref: ref(name), Created: time.Unix(created, 0), Traits: rules.Traits{Rank: rank, Group: group}}
	for _, reference := range references {
		r.References = append(r.References, ref(reference))
	}
	return r
}

func unassigned(rules.RootReference) *rules.ShardAssignment { return nil }

func names(members []Member) (all []string) {
	for _, member := range members {
		all = append(all, member.Ref.Name)
	}
	return all
}

func TestTheLead(t *testing.T) {
	for name, roots := range map[string][]*Root{
		"refers to no other":                {root("a", 0, 0, "", "lead"), root("lead", 1, 1, "")},
		"may refer to itself or to nothing": {root("a", 0, 0, "", "lead"), root("lead", 1, 1, "", "lead", "absent")},
		"is of the first kind":              {root("a", 1, 0, "g"), root("lead", 0, 1, "g")},
		"is then the oldest":                {root("a", 0, 1, "g"), root("lead", 0, 0, "g")},
		"is any of a cycle":                 {root("a", 1, 0, "", "lead"), root("lead", 0, 1, "", "a")},
	} {
		graph := NewGraph()
		for _, r := range roots {
			graph.Put(r)
		}
		if got := names(graph.Unit(ref("a"), unassigned)); !slices.Equal(got, []string{"lead", "a"}) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestANewcomerOfTheSameSecondDoesNotTakeTheLead(t *testing.T) {
	graph := NewGraph()
	graph.Put(root("lead", 0, 0, "g"))
	graph.Put(root("a", 0, 0, "g"))
	got := graph.Unit(ref("a"), func(of rules.RootReference) *rules.ShardAssignment {
		return map[string]*rules.ShardAssignment{"lead": {}}[of.Name]
	})
	if got[0].Ref.Name != "lead" {
		t.Errorf("got %v", names(got))
	}
}

func TestUnitsAreTheConnectedRootsAfterAnyChanges(t *testing.T) {
	name := rapid.SampledFrom(strings.Split("abcdefg", ""))
	rapid.Check(t, func(t *rapid.T) {
		graph, model := NewGraph(), map[string]*Root{}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				r := root(name.Draw(t, "name"), rapid.IntRange(0, 1).Draw(t, "rank"), 0,
					rapid.SampledFrom([]string{"", "", "g", "h"}).Draw(t, "group"), rapid.SliceOfN(name, 0, 2).Draw(t, "references")...)
				graph.Put(r)
				model[r.Ref.Name] = r
			},
			"remove": func(t *rapid.T) {
				removed := name.Draw(t, "name")
				graph.Remove(ref(removed))
				delete(model, removed)
			},
			"": func(t *rapid.T) {
				for start := range model {
					got := names(graph.Unit(ref(start), unassigned))
					if want := connected(model, start); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
						t.Fatalf("the unit of %s is %v, want %v", start, got, want)
					}
					if fromLead := names(graph.Unit(ref(got[0]), unassigned)); !slices.Equal(fromLead, got) {
						t.Fatalf("%v from one root, %v from another", got, fromLead)
					}
				}
			},
		})
		for left := range model {
			graph.Remove(ref(left))
		}
		if len(graph.roots)+len(graph.referrers)+len(graph.groups)+len(graph.byNamespace) > 0 {
			t.Fatalf("an empty graph holds %+v", graph)
		}
	})
}

func connected(model map[string]*Root, start string) []string {
	found := sets.New(start)
	for range model {
		for _, a := range model {
			for _, b := range model {
				joined := a.Group != "" && a.Group == b.Group || slices.Contains(a.References, b.Ref) || slices.Contains(b.References, a.Ref)
				if joined && found.Has(a.Ref.Name) {
					found.Insert(b.Ref.Name)
				}
			}
		}
	}
	return sets.List(found)
}

func TestMendFindsTheFieldThatNamesTheOtherRoot(t *testing.T) {
	shardOf := func(of rules.RootReference) *rules.ShardAssignment {
		return &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{Shard: "of-" + of.Name}}
	}
	for spec, want := range map[string]string{
		`{"peer":"b"}`: "{path: spec.peer, kind: K}",
		`{"outputs":[{"ref":{"name":"b","namespace":"ns"}}]}`: "{path: spec.outputs.ref, kind: K}",
		`{"ref":{"name":"b","namespace":"other"}}`:            "no field of one names another",
	} {
		got := DescribeSplit([]rules.RootReference{ref("b"), ref("a")}, shardOf, func(of rules.RootReference) (map[string]any, error) {
			if of.Name != "a" {
				return nil, nil
			}
			return (&rules.Content{JSON: fmt.Appendf(nil, `{"spec":%s}`, spec)}).Decode()
		})
		if !strings.HasPrefix(got, "links to K ns/a in of-a and K ns/b in of-b") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q", spec, got)
		}
	}
}
