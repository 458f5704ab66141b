package breaker

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestNoWindowHoldsMoreThanMax(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := Limit{Max: rapid.SampledFrom([]int{1, 3, maxListed + 20}).Draw(t, "max"), Per: time.Minute}
		pace := limit.Per / time.Duration(limit.Max)
		var state State
		var committed []time.Time
		within := func(period time.Duration, now time.Time) int {
			return len(slices.DeleteFunc(slices.Clone(committed), func(at time.Time) bool { return now.Sub(at) >= period }))
		}
		now := start
		for i := range 3*limit.Max + 10 {
			now = now.Add(pace * time.Duration(rapid.IntRange(0, 20).Draw(t, "tenths")) / 10)
			id := strconv.Itoa(i)
			if state.Reserve(Delete{ID: id, UID: id, At: now}, limit) == Refused {
				if recent := within(limit.Per+limit.Per/100, now); recent < limit.Max {
					t.Fatalf("it tripped after %d deletes", recent)
				}
				if state.Reserve(Delete{ID: "later", At: now.Add(100 * limit.Per)}, limit) != Refused {
					t.Fatal("it did not stay tripped")
				}
				return
			}
			if rapid.IntRange(0, 9).Draw(t, "fails") == 9 {
				state.Release(id)
			} else if committed = append(committed, now); within(limit.Per, now) > limit.Max {
				t.Fatalf("%d deletes were let through", within(limit.Per, now))
			}
		}
	})
}

func TestAttemptsOnOneObjectShareAPlaceThatNeitherReleases(t *testing.T) {
	var state State
	limit := Limit{Max: 1, Per: time.Minute}
	first, second := state.Reserve(Delete{ID: "first", UID: "u", At: start}, limit), state.Reserve(Delete{ID: "second", UID: "u", At: start}, limit)
	if first != Counted || second != CountedBefore || state.Release("first") || state.Count(limit, start) != 1 {
		t.Errorf("the attempts got %v and %v, and left %+v", first, second, state)
	}
}

func TestTheLargestCountFitsInALeaseAndRemembersRoots(t *testing.T) {
	var state State
	limit, long := Limit{Max: 1000, Per: 24 * time.Hour}, strings.Repeat("x", 253)
	root := func(i int) *rules.RootReference {
		return &rules.RootReference{GroupKind: rules.GroupKind{Group: long, Kind: long[:63]}, Namespace: long[:63], Name: long + strconv.Itoa(i)}
	}
	now := start
	for i := range limit.Max {
		now = now.Add(time.Minute)
		state.Reserve(Delete{ID: strconv.Itoa(i), At: now, Object: long + long + long, Root: root(i)}, limit)
	}
	var lease coordinationv1.Lease
	if err := state.Write(&lease, "rules", "shard"); err != nil || len(lease.Annotations[stateAnnotation]) > 200<<10 {
		t.Fatalf("the count takes %d bytes: %v", len(lease.Annotations[stateAnnotation]), err)
	}
	read, err := Read(&lease)
	if err != nil || read.Count(limit, now) != limit.Max || !read.MayHaveDeleted(*root(0), limit, now) {
		t.Errorf("the count is %d, or the first root is forgotten: %v", read.Count(limit, now), err)
	}
	if read.MayHaveDeleted(*root(0), limit, now.Add(2*limit.Per)) {
		t.Error("a root is remembered for ever")
	}
}
