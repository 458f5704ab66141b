package inventory

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

var widget = rules.GroupKind{Group: "example.com", Kind: "Widget"}

func named(name string) rules.RootReference {
	return rules.RootReference{GroupKind: widget, Namespace: "ns", Name: name}
}

func assignmentAt(version int, draining bool) *rules.ShardAssignment {
	return &rules.ShardAssignment{
		ObjectMeta: metav1.ObjectMeta{Name: rules.AssignmentName("widgets", named("a")), ResourceVersion: fmt.Sprint(version)},
		Spec:       rules.ShardAssignmentSpec{Root: named("a"), Shard: "stable", Draining: draining},
	}
}

// object is a widget whose spec is given as JSON fields.
func object(name string, version int, spec string) Object {
	text := fmt.Appendf(nil, `{"metadata":{"namespace":"ns","name":%q},"spec":{%s}}`, name, spec)
	return Object{Ref: named(name), ResourceVersion: fmt.Sprint(version), Content: &rules.Content{JSON: text}}
}

// joinedBy returns rules under which a widget joins the one that a field of its spec names.
func joinedBy(t *testing.T, field string) ActiveRules {
	policy, err := (&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "stable"}}, DefaultShard: "stable",
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget, References: []rules.Reference{{Path: "spec." + field, Kind: "Widget"}}}}},
	}).Compile()
	if err != nil {
		t.Fatal(err)
	}
	return ActiveRules{Policy: policy, Configuration: policy.Configuration()}
}

func empty() *Inventory { return New("widgets", slog.New(slog.DiscardHandler)) }

func loaded(t *testing.T, objects ...Object) (*Inventory, *Kind) {
	inv := empty()
	kind := inv.Roots.AddKind(widget)
	kind.Replace(objects)
	inv.Activate(joinedBy(t, "peer"), nil)
	return inv, kind
}

func finish(inv *Inventory, claim *Claim) {
	unit, _ := inv.Judge(claim.Members, claim.Rules, nil)
	claim.Finish(&Record{Unit: unit}, false)
}

func TestAssignmentsNeverGoBackInTime(t *testing.T) {
	a := empty().Assignments
	a.Wrote(assignmentAt(10, false))
	a.Put(assignmentAt(9, true))
	if a.Delete(assignmentAt(9, true)); versionOf(a.Get(named("a"))) != 10 {
		t.Errorf("a lagging watch undid a write: %+v", a.Get(named("a")))
	}
	a.Delete(assignmentAt(12, false))
	if a.Wrote(assignmentAt(11, false)); a.Get(named("a")) != nil || len(a.Shards()) > 0 {
		t.Errorf("a slow answer brought back %+v", a.Get(named("a")))
	}
	if spec, lost := a.Lost(named("a")); !lost || spec.Shard != "stable" {
		t.Errorf("what the deleted assignment said is not kept: %+v", spec)
	}
}

func TestAListShowsWhetherWritesWereLost(t *testing.T) {
	for name, c := range map[string]struct {
		listed, at int
		restored   bool
	}{
		"it is behind the watch":                    {5, 9, true},
		"it began before the last write":            {5, 13, false},
		"it is past the last write, and lacks that": {5, 20, true},
		"it has the last write":                     {14, 20, false},
	} {
		a := empty().Assignments
		a.Put(assignmentAt(10, false))
		a.Wrote(assignmentAt(14, false))
		if err := a.Replace([]*rules.ShardAssignment{assignmentAt(c.listed, false)}, uint64(c.at)); errors.Is(err, resourceversion.ErrRestored) != c.restored {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAReleaseHoldsForOneVersion(t *testing.T) {
	inv, first, second := empty(), assignmentAt(10, true), assignmentAt(12, true)
	inv.Assignments.Put(first)
	if inv.Drains.Release(first); !inv.Drains.Released(first) {
		t.Error("not released")
	}
	inv.Assignments.Put(second)
	if inv.Drains.Release(first); inv.Drains.Released(second) || inv.Drains.Released(first) {
		t.Error("the release of one drain counts after the next has begun")
	}
}

func TestNoUnitIsClaimedUntilEveryKindIsListed(t *testing.T) {
	inv := empty()
	kind, active := inv.Roots.AddKind(widget), joinedBy(t, "peer")
	inv.Assignments.Put(assignmentAt(1, false))
	kind.SetHealth(errors.New("forbidden"))
	if inv.Activate(active, nil); inv.Units.Claim(named("a")) != nil || inv.Snapshot() != nil {
		t.Fatal("a root that could not be listed counts as deleted")
	}
	kind.Replace([]Object{object("a", 1, "")})
	inv.Activate(active, nil)
	if claim := inv.Units.Claim(named("a")); claim == nil || len(claim.Members) != 1 {
		t.Errorf("the claim is %+v", claim)
	}
}

func TestAUnitHasOneClaimAtATime(t *testing.T) {
	inv, kind := loaded(t, object("a", 1, ""), object("b", 2, `"peer":"a"`), object("other", 3, ""))
	claim := inv.Units.Claim(named("a"))
	kind.Put(object("c", 4, `"peer":"b"`))
	if inv.Units.Claim(named("b")) != nil || inv.Units.Claim(named("c")) != nil || inv.Units.Claim(named("other")) == nil {
		t.Fatal("a claim does not cover exactly its unit")
	}
	var queued []string
	inv.Handlers.UnitChanged = func(ref rules.RootReference, _ Priority) { queued = append(queued, ref.Name) }
	if finish(inv, claim); !slices.Equal(queued, []string{"c"}) {
		t.Errorf("queued %v, want only the root that was not judged", queued)
	}
	if inv.Units.Claim(named("b")) != nil || len(inv.Units.Claim(named("c")).Members) != 3 {
		t.Error("the unit is judged once for each root, or without its new one")
	}
}

func TestAChangeDuringAClaimIsNotLost(t *testing.T) {
	inv, kind := loaded(t, object("a", 1, ""))
	claim := inv.Units.Claim(named("a"))
	kind.Put(object("a", 2, ""))
	if rulesChanged, rootsChanged := claim.Changed(); rulesChanged || !rootsChanged {
		t.Errorf("after a change of the root: rules %v, roots %v", rulesChanged, rootsChanged)
	}
	finish(inv, claim)

	claim = inv.Units.Claim(named("a"))
	next := joinedBy(t, "peer")
	inv.Activate(next, nil)
	if rulesChanged, _ := claim.Changed(); !rulesChanged {
		t.Error("the claim has not noticed the new rules")
	}
	if finish(inv, claim); inv.Units.Summary().Applied(next) || inv.Snapshot() != nil {
		t.Error("a judgement by the earlier rules counts for the new")
	}
	if finish(inv, inv.Units.Claim(named("a"))); !inv.Units.Summary().Applied(next) || len(inv.Snapshot().Units) != 1 {
		t.Error("the new rules do not count as applied")
	}
}

func TestARootThatIsLeftBehindIsJudgedAgain(t *testing.T) {
	inv, kind := loaded(t, object("a", 1, ""), object("b", 2, `"peer":"a"`))
	finish(inv, inv.Units.Claim(named("b")))
	kind.Put(object("b", 3, ""))
	if finish(inv, inv.Units.Claim(named("b"))); inv.Units.Summary().Judged {
		t.Error("the counts are taken for whole without the root that was left")
	}
	if finish(inv, inv.Units.Claim(named("a"))); len(inv.Snapshot().Units) != 2 {
		t.Errorf("the units are %+v", inv.Snapshot().Units)
	}
}

// Roots are read outside the lock, both by the watch and when the rules change. Neither may store what the other has outdated.
func TestRootsEndAtTheirLastVersionUnderTheLastRules(t *testing.T) {
	inv, kind := loaded(t, object("x", 1, ""), object("y", 1, ""))
	byPeer, byFriend := joinedBy(t, "peer"), joinedBy(t, "friend")
	for version := 2; version < 400; version++ {
		peer, friend, next, want := "x", "y", byPeer, "x"
		if version%4 < 2 {
			peer, friend, want = "y", "x", "y"
		}
		if version%2 == 0 {
			next, want = byFriend, friend
		}
		var both sync.WaitGroup
		both.Go(func() { kind.Put(object("a", version, fmt.Sprintf(`"peer":%q,"friend":%q`, peer, friend))) })
		both.Go(func() { inv.Activate(next, nil) })
		both.Wait()
		if members := inv.Roots.Unit(named("a")); len(members) != 2 || members[0].Ref.Name != want {
			t.Fatalf("at version %d the unit is led by %s, want %s", version, members[0].Ref.Name, want)
		}
	}
}

func TestALookupIsKeptOnlyWhileItHolds(t *testing.T) {
	owned := Object{Ref: named("a"), ResourceVersion: "1", Content: &rules.Content{JSON: []byte(
		`{"metadata":{"namespace":"ns","name":"a","ownerReferences":[{"apiVersion":"apps/v1","kind":"StatefulSet","name":"set"}]}}`)}}
	inv, _ := loaded(t, owned, object("b", 2, ""))
	answered := func(traced units.Traced) Lookups {
		batch := inv.Roots.TakeLookups(rootSet{named("a"): {}})
		batch.Members[0].Traced = &traced
		return batch
	}
	late, active := answered(units.Traced{Roots: []rules.RootReference{named("b")}}), joinedBy(t, "friend")
	inv.Activate(active, nil)
	inv.Roots.StoreLookups(late)
	if inv.Activate(active, nil); inv.Units.Summary().Loaded {
		t.Error("an answer under the earlier links has completed the units")
	}
	inv.Roots.StoreLookups(answered(units.Traced{Roots: []rules.RootReference{named("b")}}))
	inv.Roots.StoreLookups(answered(units.Traced{Err: errors.New("timeout")}))
	if inv.Activate(active, nil); !inv.Units.Summary().Loaded || len(inv.Roots.Unit(named("a"))) != 2 {
		t.Error("a failed lookup has undone the one before")
	}
}
