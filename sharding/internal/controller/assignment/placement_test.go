package assignment

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/units"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestAGrantWaitsForTheWatchToShowWhetherARootIsBusy(t *testing.T) {
	plane, f := harness.Shared(t), newFixture(t, 0)
	kind := harness.Kind{Group: widget.Group, Kind: widget.Kind}
	plane.InstallCRD(t, kind.CRD())
	root := kind.New("ns", "w0")
	plane.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns"}}, root)
	live, err := cluster.New(plane.Config)
	harness.Check(t, err)
	f.Cluster.Client = live.Client
	deliver := func() {
		object, err := f.kind.Keep(root.DeepCopy())
		harness.Check(t, err)
		f.kind.Put(object)
	}
	route := func(shard string) {
		spec := f.routing(shard).Policy.Spec
		spec.Roots[0].Busy = "has(self.spec)"
		f.inventory.Activate(f.compile(spec), nil)
	}
	deliver()
	route("a")
	f.settle(func() {})

	route("b")
	_, err = f.Reconcile(t.Context(), widgetNumber(0))
	harness.Check(t, err)
	plane.Patch(t, root, `{"spec": {"busy": true}}`)
	pending, _ := f.inventory.Drains.List()
	f.inventory.Drains.Release(pending[0])
	if _, err := f.Reconcile(t.Context(), widgetNumber(0)); !errors.Is(err, controller.ErrWatchBehind) {
		t.Errorf("with the watch behind, the reconcile gave %v", err)
	}
	deliver()
	f.settle(func() {})
	if got, want := f.writesSince(0), "w0 in a, w0 drains, w0 in a"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Edits and changes of availability have only some units judged again. Any that was missed would show as a unit out of place.
func TestRandomEditsMoveWhatWasCountedAndMissNoUnit(t *testing.T) {
	const roots = 12
	random, f := rand.New(rand.NewPCG(testenv.Seed(t), 0)), newFixture(t, roots)
	inv, shards := f.inventory, []string{"a", "b"}
	for _, name := range shards {
		proxy := *inv.Proxies.Shard(name).Proxies[0]
		proxy.Report.Watches = proxy.Report.Operator.Watching
		inv.Proxies.Put(&proxy)
	}
	shardOf := func(i int) string { return inv.Assignments.Get(widgetNumber(i)).Spec.Shard }
	failovers := 0
	for round := range 300 {
		spec := f.routing("a", rules.Rule{Name: "all", Spread: map[string]int32{"a": 1 + random.Int32N(3), "b": random.Int32N(3)}}).Policy.Spec
		if random.IntN(4) > 0 {
			spec.Rules[0].FailoverAfter = &metav1.Duration{Duration: time.Duration(1+random.IntN(2)) * time.Minute}
		}
		pinned := map[int]string{}
		for _, i := range random.Perm(roots)[:random.IntN(3)] {
			pinned[i] = shards[random.IntN(2)]
			spec.Pins = append(spec.Pins, rules.Pin{Kind: widget.Kind, Namespace: "ns", Name: widgetNumber(i).Name, Shard: pinned[i]})
		}
		var before [roots]string
		for i := range before {
			before[i] = shardOf(i)
		}
		next := f.compile(spec)
		moves := inv.Moves(inv.Units.Rules().Policy, next.Policy, nil)
		inv.Activate(next, inv.Unaffected(next))
		f.settle(func() {})
		var moved int32
		for i := range before {
			if shardOf(i) != before[i] {
				moved++
			}
		}
		// The count also has the moves that a failover puts off.
		counted, putOff := moves.ByRules.Total()+moves.ByPins.Total(), inv.Units.Summary().FailedOver.Total()
		if counted < moved || counted > moved+putOff {
			t.Fatalf("round %d: %d units moved, %d are failed over, and the count was %+v", round, moved, putOff, moves)
		}

		down := random.IntN(2)
		available := units.Availability{Working: sets.New(shards...)}
		if minutes := random.IntN(4); minutes < 3 {
			available.Working.Delete(shards[down])
			available.Absent = map[string]time.Duration{shards[down]: time.Duration(minutes) * time.Minute}
		}
		inv.SetAvailability(available)
		f.settle(func() {})
		failovers += int(inv.Units.Summary().FailedOver.Total())
		for i := range roots {
			fresh, _ := inv.Judge(inv.Roots.Unit(widgetNumber(i)), inv.Units.Rules(), nil)
			if got := shardOf(i); fresh.Target.Shard != got || pinned[i] != "" && pinned[i] != got {
				t.Fatalf("round %d: root %d is in %s, its pin says %q, and a fresh judgement %+v", round, i, got, pinned[i], fresh.Target)
			}
		}
	}
	if failovers == 0 {
		t.Error("no unit has ever failed over")
	}
}

func TestAnEditThatDropsARootKindMovesItsUnits(t *testing.T) {
	f := newFixture(t, 3)
	before := f.routing("a")
	f.inventory.Activate(before, nil)
	f.settle(func() {})
	spec := before.Policy.Spec.DeepCopy()
	spec.Roots = []rules.Root{{GroupKind: rules.GroupKind{Group: widget.Group, Kind: "Gadget"}}}
	if moves := f.inventory.Moves(before.Policy, f.compile(spec).Policy, nil); moves.Limited() != 3 {
		t.Errorf("the edit gives 3 units to every shard, and counts as %+v", moves)
	}
}
