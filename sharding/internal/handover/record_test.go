package handover

import (
	"fmt"
	"slices"
	"testing"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const large = 3 * largestSmallUnit

// restingUnit returns a unit that has come to rest in shard a.
func restingUnit(t *testing.T, size int, support Support) *world {
	w := newWorld("a")
	w.support["a"], w.support["b"] = support, support
	for i := range size {
		w.add(fmt.Sprint(i))
	}
	w.settle(t)
	return w
}

func (w *world) add(name string) {
	w.members = append(w.members, units.Member{Root: &units.Root{Ref: rules.RootReference{Name: name}, UID: types.UID(name)}})
}

func (w *world) countWrites(t *testing.T) (writes int) {
	for busy := true; busy; {
		busy = w.step(t, func() bool { writes++; return true }) || w.releaseAll()
	}
	return writes
}

func (w *world) record(i int) rules.Unit { return *w.members[i].Assignment.Spec.Unit }

func TestWritesWhenTheRootsOfAUnitChange(t *testing.T) {
	join := func(w *world) { w.add("guest") }
	for _, test := range []struct {
		name    string
		size    int
		support Support
		change  func(*world)
		want    int
	}{
		{"a root joins a large unit", large, SupportFull, join, 2},
		{"it joins while no proxy runs", large, SupportUnknown, join, 2},
		{"it joins behind an old proxy", large, SupportLacking, join, large + 1},
		{"it joins a small unit", largestSmallUnit - 1, SupportFull, join, largestSmallUnit},
		{"a root leaves", large, SupportFull, func(w *world) { w.members = slices.Delete(w.members, 5, 6) }, 1},
		{"so many leave that two are left", large, SupportFull, func(w *world) { w.members = w.members[:2] }, 1},
		{"a root is replaced", large, SupportFull, func(w *world) { w.members[5].UID = "next" }, 2},
		{"a root comes from another shard", large, SupportFull, func(w *world) {
			w.add("guest")
			w.members[large].Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{UID: "guest", Shard: "b", Grant: 1}}
		}, 3},
		{"a root that stays refers to that root", large, SupportFull, func(w *world) {
			w.add("guest")
			w.members[large].Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{UID: "guest", Shard: "b", Grant: 1}}
			w.members[5].References = []rules.RootReference{w.members[large].Ref}
		}, large + 2},
		{"the lead leaves", large, SupportFull, func(w *world) { w.members = w.members[1:] }, large - 1},
		{"the unit moves", large, SupportFull, func(w *world) { w.target = "b" }, 2 * large},
		{"the new proxies stop", large, SupportFull, func(w *world) { w.support["a"] = SupportUnknown }, 0},
		{"the old proxies stop", large, SupportLacking, func(w *world) { w.support["a"] = SupportUnknown }, 0},
	} {
		w := restingUnit(t, test.size, test.support)
		test.change(w)
		if got, size := w.countWrites(t), int(w.record(0).Size); got != test.want || max(size, -size) != len(w.members) {
			t.Errorf("%s: %d writes, want %d; the lead has %+v for %d roots", test.name, got, test.want, w.record(0), len(w.members))
		}
	}
}

func TestUnitThatGrowsWithNoProxyBecomesLarge(t *testing.T) {
	w := newWorld("a")
	for i := range large {
		w.add(fmt.Sprint(i))
		w.settle(t)
	}
	if w.add("guest"); w.countWrites(t) != 2 {
		t.Errorf("a join rewrites other roots: the lead has %+v", w.record(0))
	}
}

func TestOldProxyGetsTheSameRecordOnEveryRoot(t *testing.T) {
	w := restingUnit(t, large, SupportFull)
	if lead, other := w.record(0), w.record(1); lead.Size != -large || lead.Checksum == "" || other != (rules.Unit{Lead: lead.Lead, Digest: lead.Digest}) {
		t.Fatalf("the lead has %+v, and another root %+v", lead, other)
	}
	w.support["a"] = SupportLacking
	w.settle(t)
	for i := range w.members {
		if got := w.record(i); got != w.record(0) || got.Checksum != "" {
			t.Fatalf("root %d has %+v", i, got)
		}
	}
}

// If the controller died amid a change of lead and the unit then split, two leads with one digest would each keep it.
func TestAnotherLeadHasAnotherDigest(t *testing.T) {
	w := restingUnit(t, large, SupportFull)
	before := w.record(0)
	slices.Reverse(w.members)
	if w.settle(t); w.record(0).Digest == before.Digest {
		t.Errorf("both have %s", before.Digest)
	}
}

// With the digest that they had, the roots that were there first would keep their fences open.
func TestLargeUnitThatCannotGatherGetsAnotherDigest(t *testing.T) {
	w := restingUnit(t, large, SupportFull)
	before := w.record(1)
	w.add("guest")
	w.members[large].Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{UID: "guest", Shard: "b", Grant: 1}}
	w.dead["a"] = true
	if w.settle(t); w.members[large].Assignment.Spec.Shard != "b" || w.record(1).Digest == before.Digest {
		t.Errorf("the unit is at %s, with the record %+v", w, w.record(1))
	}
}

func TestTooLargeUnitTakesNoRootThatMustStayAway(t *testing.T) {
	policy, err := (&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a", Accepts: "<2.0.0"}, {Name: "b"}}, DefaultShard: "a", Versioning: &rules.Versioning{Annotation: "v"},
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: rules.GroupKind{Group: "example.com", Kind: "Widget"}}}},
	}).Compile()
	if err != nil {
		t.Fatal(err)
	}
	for name, edit := range map[string]func(*units.Member){
		"held, and too new": func(m *units.Member) { m.Version, m.Assignment.Spec.Shard = semver.MustParse("3.0.0"), "" },
		"busy in b":         func(m *units.Member) { m.Busy, m.Assignment.Spec.Shard = true, "b" },
	} {
		w := newWorld("a")
		for i := range units.MaxRoots + 1 {
			w.add(fmt.Sprint(i))
			m := &w.members[i]
			m.Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{Root: m.Ref, UID: m.UID, Shard: "a", Grant: 1}}
		}
		edit(&w.members[units.MaxRoots])
		judge := units.Judge{Policy: policy, NamespaceLabels: func(string) map[string]string { return nil }}
		unit := judge.Unit(w.members)
		c := w.circumstances()
		c.Accepts = policy.Accepts
		if next := Next(w.members, &unit, c).Specs[units.MaxRoots]; next.Shard == "a" || next.Draining {
			t.Errorf("a root that is %s gets shard %q, draining: %t", name, next.Shard, next.Draining)
		}
	}
}
