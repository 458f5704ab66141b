package handover

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// world is one unit, with all that its handover depends on.
type world struct {
	members  []units.Member
	target   string
	dead     map[string]bool
	refusing string
	support  map[string]Support
	released map[*rules.ShardAssignment]bool
}

// newWorld takes the shard of each root, or "new".
func newWorld(target string, shards ...string) *world {
	w := &world{target: target, dead: map[string]bool{}, support: map[string]Support{}, released: map[*rules.ShardAssignment]bool{}}
	for i, shard := range shards {
		member := units.Member{Root: &units.Root{Ref: rules.RootReference{Name: fmt.Sprint(i)}, UID: "first"}}
		if shard != "new" {
			member.Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{Root: member.Ref, UID: member.UID, Shard: shard, Grant: 1}}
		}
		w.members = append(w.members, member)
	}
	return w
}

func (w *world) circumstances() Circumstances {
	return Circumstances{
		Accepts:    func(shard string, _ rules.Facts) bool { return shard != w.refusing },
		Now:        time.Unix(0, 0),
		LargeUnits: func(shard string) Support { return w.support[shard] },
		Lacks: func(shard string) string {
			if w.dead[shard] {
				return "a live proxy of " + shard
			}
			return ""
		},
		Released: func(assignment *rules.ShardAssignment) bool { return w.released[assignment] },
	}
}

// step stores the writes for which succeeds says so, checks each, and says whether there was any to make.
func (w *world) step(t rapid.TB, succeeds func() bool) (wrote bool) {
	judged := &units.Unit{Target: units.Placement{Shard: w.target}}
	for i, after := range Next(w.members, judged, w.circumstances()).Specs {
		before := w.members[i].Assignment
		if after == nil || before != nil && reflect.DeepEqual(&before.Spec, after) {
			continue
		}
		if before != nil {
			w.checkWrite(t, before, after)
		}
		if wrote = true; succeeds() {
			w.members[i].Assignment = &rules.ShardAssignment{Spec: *after}
		}
	}
	return wrote
}

func (w *world) checkWrite(t rapid.TB, stored *rules.ShardAssignment, after *rules.ShardAssignmentSpec) {
	before := stored.Spec
	granted := !after.Draining && (before.Draining || before.Shard != after.Shard || before.UID != after.UID)
	switch moved := before.Shard != "" && before.Shard != after.Shard; {
	case moved && !w.released[stored]:
		t.Fatalf("%+v became %+v before its shard had let go", before, after)
	case moved && after.Previous[0] != before.Shard, len(after.Previous) > maxPrevious:
		t.Fatalf("%+v has a wrong history after %+v", after, before)
	case granted != (after.Grant == before.Grant+1):
		t.Fatalf("%+v has a wrong grant after %+v", after, before)
	case after.Draining && (before.Draining || before.UID != after.UID || before.Shard != after.Shard || after.Shard == ""):
		t.Fatalf("%+v is no way to drain %+v", after, before)
	}
}

// settle lets the proxies acknowledge everything, and writes until nothing is left to write.
func (w *world) settle(t rapid.TB) string {
	for round := 0; w.step(t, func() bool { return true }) || w.releaseAll(); round++ {
		if round > 6 {
			t.Fatalf("the unit does not come to rest: %s", w)
		}
	}
	return w.String()
}

func (w *world) releaseAll() (news bool) {
	for _, member := range w.members {
		if assignment := member.Assignment; assignment != nil && assignment.Spec.Draining && !w.released[assignment] {
			w.released[assignment], news = true, true
		}
	}
	return news
}

func (w *world) String() string {
	var states []string
	for _, member := range w.members {
		switch {
		case !member.Assigned():
			states = append(states, "new")
		case member.Assignment.Spec.Draining:
			states = append(states, member.Assignment.Spec.Shard+"-draining")
		default:
			states = append(states, member.Assignment.Spec.Shard)
		}
	}
	return strings.Join(states, ",")
}

func TestNoRootChangesHandsUndrainedAndEveryUnitArrives(t *testing.T) {
	shard := rapid.SampledFrom([]string{"a", "b", "c", ""})
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(shard.Draw(t, "target"), rapid.SliceOfN(rapid.OneOf(shard, rapid.Just("new")), 1, 4).Draw(t, "shards")...)
		member := rapid.IntRange(0, len(w.members)-1)
		t.Repeat(map[string]func(*rapid.T){
			"write some": func(t *rapid.T) { w.step(t, func() bool { return rapid.Bool().Draw(t, "succeeds") }) },
			"retarget":   func(t *rapid.T) { w.target = shard.Draw(t, "target") },
			"crash":      func(t *rapid.T) { w.dead[shard.Draw(t, "shard")] = rapid.Bool().Draw(t, "dead") },
			"re-create":  func(t *rapid.T) { w.members[member.Draw(t, "member")].UID += types.UID("+") },
			"new lead":   func(*rapid.T) { w.members = append(w.members[1:], w.members[0]) },
			"acknowledge": func(t *rapid.T) {
				if assignment := w.members[member.Draw(t, "member")].Assignment; assignment != nil && assignment.Spec.Draining {
					w.released[assignment] = true
				}
			},
		})
		if state := w.settle(t); strings.Contains(state, "new") || strings.Contains(state, "draining") {
			t.Fatalf("a gap is left: %s", state)
		}
		clear(w.dead)
		if got, want := w.settle(t), strings.Join(slices.Repeat([]string{w.target}, len(w.members)), ","); got != want {
			t.Fatalf("the unit rests at %s, want %s", got, want)
		}
		for _, member := range w.members {
			if unit := member.Assignment.Spec.Unit; !reflect.DeepEqual(unit, w.members[0].Assignment.Spec.Unit) || (unit == nil) != (len(w.members) == 1) {
				t.Fatalf("the assignments disagree on the unit: %+v", unit)
			}
		}
	})
}

func TestAUnitIsGrantedWhole(t *testing.T) {
	w := newWorld("b", "a", "a", "new")
	always := func() bool { return true }
	w.step(t, always)
	w.released[w.members[0].Assignment] = true
	if w.step(t, always); w.String() != "a-draining,a-draining,new" {
		t.Errorf("with one root still to let go of: %s", w)
	}
	w.releaseAll()
	if w.step(t, always); w.String() != "b,b,b" {
		t.Errorf("with all let go of: %s", w)
	}
}

func TestWhileTheTargetHasNoProxy(t *testing.T) {
	for _, test := range []struct{ name, before, alsoDead, refusing, want string }{
		{name: "a new unit goes there", before: "new,new", want: "c,c"},
		{name: "so does a held one", before: ",", want: "c,c"},
		{name: "a newcomer joins the unit where it is", before: "a,new", alsoDead: "a", want: "a,a"},
		{name: "so does a new lead", before: "new,a", want: "a,a"},
		{name: "unless nobody is there either", before: "new,a", alsoDead: "a", want: "c,a"},
		{name: "merged units gather", before: "a,b", want: "a,a"},
		{name: "but not in a shard that refuses them", before: "a,b,", refusing: "a", want: "a,b,c"},
		{name: "and nothing is taken back from the target", before: "a,c", want: "a,c"},
	} {
		w := newWorld("c", strings.Split(test.before, ",")...)
		w.dead["c"], w.dead[test.alsoDead], w.refusing = true, true, test.refusing
		if got := w.settle(t); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestARootDeletedInMidHandoverIsLeftToItsShard(t *testing.T) {
	w := newWorld("b", "a", "a")
	w.step(t, func() bool { return true })
	w.releaseAll()
	got, wait := Retire(w.members[0].Assignment, "gone", Retention, w.circumstances())
	if got.Shard != "a" || got.Draining || got.Grant != 2 || got.Deleted == nil || got.Unit != nil || wait != Retention {
		t.Errorf("got %+v, and a wait of %v", got, wait)
	}
}
