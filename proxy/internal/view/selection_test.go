package view

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// fill returns a state with so many objects in each namespace, and those of them that pass a test.
func fill(namespaces, each int, prefix string, isWanted func(namespace, i int) bool) (*state, map[*entry]struct{}) {
	s, wanted := newState(), map[*entry]struct{}{}
	for namespace := range namespaces {
		for i := range each {
			if e := s.put(object{namespace: fmt.Sprint("ns-", namespace), name: fmt.Sprint(prefix, i)}, visibility.Sight{}); isWanted(namespace, i) {
				wanted[e] = struct{}{}
			}
		}
	}
	return s, wanted
}

func TestASelectionBringsEachWantedObjectOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Names of some kinds may have the characters that a selector is made of.
		prefix := rapid.SampledFrom([]string{"a", `system:a,b=c\`, strings.Repeat("long", 60)}).Draw(t, "prefix")
		oneIn := rapid.IntRange(1, 20).Draw(t, "one in")
		s, wanted := fill(rapid.IntRange(1, 3).Draw(t, "namespaces"), rapid.IntRange(1, 30).Draw(t, "each"), prefix, func(namespace, i int) bool {
			return (namespace+i)%oneIn == 0
		})
		brought := map[*entry]int{}
		for _, q := range s.selectObjects(query{Labels: "mine"}, wanted).lists {
			if q.Labels != "mine" || len(q.Fields) > maxExclusions+len(prefix)+100 {
				t.Fatalf("a list is %+v", q)
			}
			selector := fields.ParseSelectorOrDie(q.Fields)
			for _, e := range s.entries {
				if namespace, name := e.names(); q.covers(namespace) && selector.Matches(fields.Set{"metadata.name": name}) {
					brought[e]++
				}
			}
		}
		for e := range wanted {
			if brought[e] != 1 {
				t.Fatalf("%s comes %d times", e.key(), brought[e])
			}
		}
	})
}

func TestWhichObjectsShareAList(t *testing.T) {
	for name, test := range map[string]struct {
		namespaces, each int
		isWanted         func(namespace, i int) bool
		lists            int
	}{
		"one in each namespace":         {10, 100, func(_, i int) bool { return i == 0 }, 10},
		"half of two namespaces":        {10, 100, func(namespace, i int) bool { return namespace < 2 && i < 50 }, 2},
		"a few of one large namespace":  {1, 1000, func(_, i int) bool { return i < 5 }, 5},
		"many of many small namespaces": {500, 1, func(namespace, _ int) bool { return namespace < 100 }, 1},
		"too few to search a view for":  {1000, 3, func(namespace, i int) bool { return namespace == 0 && i < 2 }, 2},
	} {
		s, wanted := fill(test.namespaces, test.each, "widget-", test.isWanted)
		if got := s.selectObjects(query{}, wanted).lists; len(got) != test.lists {
			t.Errorf("%s: %d lists, want %d", name, len(got), test.lists)
		}
	}
}
