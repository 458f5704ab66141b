package assignments

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// largeUnit writes the assignments of a unit as the controller does for a large one. Each root's UID is its name.
type largeUnit struct {
	*fixture
	digest string
}

// describe writes the lead's assignment, for a unit of the lead and these roots.
func (u largeUnit) describe(others ...string) {
	var checksum ownership.Checksum
	for _, name := range append(others, "lead") {
		checksum.Add(name)
	}
	u.write("lead", func(spec *rules.ShardAssignmentSpec) {
		spec.Unit.Size, spec.Unit.Checksum = -int32(len(others)+1), checksum.String()
	})
}

func (u largeUnit) grant(names ...string) {
	for _, name := range names {
		u.write(name, func(*rules.ShardAssignmentSpec) {})
	}
}

func (u largeUnit) write(name string, edit func(*rules.ShardAssignmentSpec)) {
	u.version++
	spec := rules.ShardAssignmentSpec{
		Root: ref(name).Value(), UID: types.UID(name), Shard: "canary", Grant: 2, Unit: &rules.Unit{Lead: ref("lead").Value(), Digest: u.digest},
	}
	edit(&spec)
	u.Apply(Reduce(&rules.ShardAssignment{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(u.version)}, Spec: spec}), false)
}

func (u largeUnit) isOpen(name string) bool { return u.RootState(ref(name)).Open }

// withOpenUnit runs a test on a delivered unit of the roots lead, a and b.
func withOpenUnit(t *testing.T, test func(largeUnit)) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		u := largeUnit{f, "first"}
		u.describe("a", "b")
		u.grant("a", "b")
		if pass(time.Minute); !u.isOpen("a") {
			f.Fatal("the unit does not open")
		}
		test(u)
	})
}

func TestJoiningRootsOpenTogetherAndShutNoOther(t *testing.T) {
	withOpenUnit(t, func(u largeUnit) {
		u.describe("a", "b", "c", "d")
		u.grant("c")
		if pass(time.Hour); !u.RootState(ref("c")).RootWaits || u.isOpen("c") {
			u.Error("one of two roots that join is shown or open without the other")
		}
		u.grant("d")
		u.LeaseRenewed(time.Now())
		for _, name := range []string{"lead", "a"} {
			if !u.isOpen(name) || !u.Progress(ref(name)).Read {
				u.Errorf("%s has the progress %+v while roots join", name, u.Progress(ref(name)))
			}
		}
		u.opensAfter("c", showing+settle)
	})
}

func TestSteadyJoinsKeepNoRootShut(t *testing.T) {
	withOpenUnit(t, func(u largeUnit) {
		others := []string{"a"}
		u.write("b", func(spec *rules.ShardAssignmentSpec) { spec.Unit.Digest = "another" }) // This shuts the others.
		for i := range 10 {
			others = append(others, fmt.Sprint(i))
			u.describe(others...)
			u.grant(fmt.Sprint(i))
			pass(settle / 2)
		}
		if !u.isOpen("a") || !u.isOpen("4") || u.isOpen("9") {
			u.Errorf("an old root is open: %t, one that has settled: %t, and the last: %t", u.isOpen("a"), u.isOpen("4"), u.isOpen("9"))
		}
	})
}

func TestRootThatHasLeftDoesNotStandInForOneThatIsMissing(t *testing.T) {
	withOpenUnit(t, func(u largeUnit) {
		u.describe("a", "c", "d") // The assignment of b has yet to be rewritten.
		u.grant("c")
		if pass(time.Hour); u.isOpen("c") {
			u.Error("the unit counts as complete")
		}
		u.write("b", func(spec *rules.ShardAssignmentSpec) { spec.Unit = nil })
		u.grant("d")
		u.opensAfter("c", showing+settle)
	})
}

func TestWhichChangeOfOneRootShutsTheOthers(t *testing.T) {
	for name, test := range map[string]struct {
		edit  func(*rules.ShardAssignmentSpec)
		shuts bool
	}{
		"a new reason":      {func(s *rules.ShardAssignmentSpec) { s.Reason = "another" }, false},
		"a deletion":        {func(s *rules.ShardAssignmentSpec) { s.Unit, s.Deleted = nil, new(metav1.Now()) }, false},
		"a replacement":     {func(s *rules.ShardAssignmentSpec) { s.UID, s.Grant = "next", 3 }, false},
		"a move on its own": {func(s *rules.ShardAssignmentSpec) { s.Unit, s.Draining = nil, true }, false},
		"a drain":           {func(s *rules.ShardAssignmentSpec) { s.Draining = true }, true},
		"a drain that it leads": {func(s *rules.ShardAssignmentSpec) {
			s.Draining, s.Unit = true, &rules.Unit{Lead: s.Root, Size: 3, Digest: "next"}
		}, true},
		"a missed drain": {func(s *rules.ShardAssignmentSpec) { s.Grant = 3 }, true},
		"a missed move":  {func(s *rules.ShardAssignmentSpec) { s.Shard, s.Grant = "stable", 3 }, true},
		"another digest": {func(s *rules.ShardAssignmentSpec) { s.Unit.Digest = "next" }, true},
	} {
		withOpenUnit(t, func(u largeUnit) {
			if u.write("b", test.edit); u.isOpen("a") == test.shuts || u.isOpen("lead") == test.shuts {
				u.Errorf("after %s of b, a is open: %t, and the lead: %t", name, u.isOpen("a"), u.isOpen("lead"))
			}
		})
	}
}

func TestLostAssignmentShutsTheUnit(t *testing.T) {
	withOpenUnit(t, func(u largeUnit) {
		if u.Apply(Assignment{ref: ref("b"), shard: unassigned(ref("b")).shard}, true); u.isOpen("a") {
			u.Error("a stays open, although b exists and is hidden")
		}
	})
}

func TestWriteWaitsForAsLongAsAUnitIsBeingRewritten(t *testing.T) {
	for _, controllerDies := range []bool{false, true} {
		withOpenUnit(t, func(u largeUnit) {
			const pace = regroupWithin * 2 / 3
			u.digest = "next"
			u.describe("a", "b")
			time.AfterFunc(pace, func() {
				if u.grant("a"); !controllerDies {
					time.AfterFunc(pace, func() { u.grant("b") })
				}
			})
			began := time.Now()
			if u.AwaitUnit(u.Context(), ref("lead")); u.isOpen("lead") == controllerDies || time.Since(began) > pace+regroupWithin {
				u.Errorf("with controllerDies=%t, the lead is open: %t, after %v", controllerDies, u.isOpen("lead"), time.Since(began))
			}
		})
	}
}

func TestThousandsOfRootsOpenTogether(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		u, others := largeUnit{f, "first"}, make([]string, 5000)
		for i := range others {
			others[i] = fmt.Sprint(i)
		}
		u.describe(others...)
		u.grant(others[1:]...)
		if pass(time.Hour); u.isOpen("lead") {
			u.Fatal("the unit is open with one root missing")
		}
		u.grant(others[0])
		u.opensAfter(others[1], showing+settle)
	})
}
