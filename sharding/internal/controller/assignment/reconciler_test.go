package assignment

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
	"shardgate.dev/shardgate/sharding/internal/units"
)

var widget = rules.GroupKind{Group: "example.com", Kind: "Widget"}

func widgetNumber(i int) rules.RootReference {
	return rules.RootReference{GroupKind: widget, Namespace: "ns", Name: fmt.Sprint("w", i)}
}

// server accepts every write, unless it has an error to give.
type server struct {
	client.WithWatch
	err error

	mu      sync.Mutex // guards written
	written []rules.ShardAssignmentSpec
}

func (s *server) Create(ctx context.Context, object client.Object, _ ...client.CreateOption) error {
	return s.Update(ctx, object)
}

func (s *server) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written = append(s.written, object.(*rules.ShardAssignment).Spec)
	object.SetResourceVersion(fmt.Sprint(len(s.written)))
	return s.err
}

// fixture drives a reconciler by hand, over the shards a and b. Every drain is acknowledged at once.
type fixture struct {
	*Reconciler
	t        testing.TB
	server   *server
	kind     *inventory.Kind
	override units.Override
	queued   sets.Set[rules.RootReference]
	version  int
	sizes    []int
}

func newFixture(t testing.TB, roots int) *fixture {
	log := slog.New(slog.DiscardHandler)
	inv := inventory.New("widgets", log)
	f := &fixture{t: t, server: &server{}, kind: inv.Roots.AddKind(widget), queued: sets.New[rules.RootReference](), sizes: make([]int, roots)}
	f.Reconciler = New(inv, Options{Cluster: &cluster.Cluster{WithWatch: f.server}, Override: func(string) units.Override { return f.override }, Log: log})
	t.Cleanup(f.queue.ShutDown)
	inv.Handlers.UnitChanged = func(ref rules.RootReference, _ inventory.Priority) { f.queued.Insert(ref) }
	inv.Namespaces.Put(cluster.Namespace{Name: "ns", Labels: map[string]string{}})
	for _, shard := range []string{"a", "b"} {
		proxy, _ := proxies.Read(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: shard}})
		proxy.Shard, proxy.Report.Operator = shard, &proxylease.Operator{Watching: []proxylease.Watch{{GroupKind: widget}}}
		inv.Proxies.Put(proxy)
	}
	f.kind.Replace(nil)
	inv.Activate(f.routing("a"), nil)
	for i := range roots {
		f.resize(i, 0)
	}
	f.settle(func() {})
	return f
}

func (f *fixture) routing(defaultShard string, list ...rules.Rule) inventory.ActiveRules {
	return f.compile(&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a"}, {Name: "b"}}, DefaultShard: defaultShard, Rules: list,
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget, GroupBy: "spec.team"}}},
	})
}

func (f *fixture) compile(spec *rules.ShardRulesSpec) inventory.ActiveRules {
	policy, err := spec.Compile()
	if err != nil {
		f.t.Fatal(err)
	}
	return inventory.ActiveRules{Policy: policy, Configuration: policy.Configuration()}
}

func content(i int, spec string) *rules.Content {
	return &rules.Content{JSON: fmt.Appendf(nil, `{"metadata":{"namespace":"ns","name":%q},"spec":{%s}}`, widgetNumber(i).Name, spec)}
}

func (f *fixture) put(i int, spec string) {
	f.version++
	f.kind.Put(inventory.Object{Ref: widgetNumber(i), ResourceVersion: fmt.Sprint(f.version), Content: content(i, spec)})
}

func (f *fixture) resize(i, size int) {
	f.sizes[i] = size
	f.put(i, fmt.Sprint(`"size":`, size))
}

func (f *fixture) ruled(i int) rules.Decision {
	ruled, err := f.inventory.Units.Rules().Policy.Decide(rules.Facts{Lead: widgetNumber(i), Content: content(i, fmt.Sprint(`"size":`, f.sizes[i]))})
	if err != nil {
		f.t.Fatal(err)
	}
	return ruled
}

// settle reconciles until nothing is queued, and calls check after each step. It returns the roots that it reconciled.
func (f *fixture) settle(check func()) sets.Set[rules.RootReference] {
	reconciled := sets.New[rules.RootReference]()
	for {
		pending, _ := f.inventory.Drains.List()
		for _, drain := range pending {
			f.inventory.Drains.Release(drain)
		}
		ref, ok := f.queued.PopAny()
		if !ok {
			return reconciled
		}
		reconciled.Insert(ref)
		if result, err := f.Reconcile(f.t.Context(), ref); err != nil {
			f.t.Fatal(err)
		} else if result.RequeueAfter > 0 {
			f.queued.Insert(ref)
		}
		check()
	}
}

// checkNotEarly fails if the rules count as applied while a unit's record still says something else.
func (f *fixture) checkNotEarly() {
	f.t.Helper()
	snapshot := f.inventory.Snapshot()
	if snapshot == nil {
		return
	}
	for i := range f.sizes {
		if !slices.ContainsFunc(snapshot.Units, func(unit units.Unit) bool { return unit.Lead == widgetNumber(i) && unit.RuledAs(f.ruled(i)) }) {
			f.t.Fatalf("the rules count as applied, and root %d is not judged as %+v", i, f.ruled(i))
		}
	}
}

// writesSince describes the writes from the nth on.
func (f *fixture) writesSince(n int) string {
	var texts []string
	for _, spec := range f.server.written[n:] {
		text := spec.Root.Name + " in " + spec.Shard
		if spec.Draining {
			text = spec.Root.Name + " drains"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ", ")
}

func TestAUnitDrainsWholeAndItsLeadIsWrittenFirst(t *testing.T) {
	f := newFixture(t, 0)
	f.put(0, `"team":"red"`)
	f.put(1, `"team":"red"`)
	f.settle(func() {})
	f.inventory.Activate(f.routing("b"), nil)
	f.settle(func() {})
	if got, want := f.writesSince(0), "w0 in a, w1 in a, w0 drains, w1 drains, w0 in b, w1 in b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestADeletedAssignmentIsPutBackBeforeItsUnitMoves(t *testing.T) {
	f := newFixture(t, 1)
	f.inventory.Assignments.Delete(f.inventory.Assignments.Get(widgetNumber(0)))
	f.inventory.Activate(f.routing("b"), nil)
	f.settle(func() {})
	if got, want := f.writesSince(1), "w0 in a, w0 drains, w0 in b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The changes are made from inside the judgement, so this would deadlock if that held one of the inventory's locks.
func TestAJudgementThatIsOutOfDateIsNotWritten(t *testing.T) {
	bigToB := rules.Rule{Name: "big", Shard: "b", Match: rules.Match{Expression: "self.spec.size > 5"}}
	for name, change := range map[string]func(*fixture){
		"the root":  func(f *fixture) { f.resize(0, 0) },
		"the rules": func(f *fixture) { f.inventory.Activate(f.routing("a"), nil) },
	} {
		f := newFixture(t, 1)
		f.inventory.Activate(f.routing("a", bigToB), nil)
		f.resize(0, 9)
		f.override = func(_ *rules.Policy, _ *units.Unit, proposed units.Placement) units.Placement {
			f.override = nil
			change(f)
			return proposed
		}
		if f.settle(func() {}); f.override != nil || f.writesSince(1) != "" {
			t.Errorf("after a change of %s it wrote %q", name, f.writesSince(1))
		}
	}
}

func TestARootThatNeverStopsChangingIsAssigned(t *testing.T) {
	f := newFixture(t, 0)
	f.override = func(_ *rules.Policy, _ *units.Unit, proposed units.Placement) units.Placement {
		f.put(0, "")
		return proposed
	}
	f.put(0, "")
	if _, err := f.Reconcile(t.Context(), widgetNumber(0)); err != nil || f.writesSince(0) != "w0 in a" {
		t.Errorf("it wrote %q (%v)", f.writesSince(0), err)
	}
}

func TestAFailedWriteIsRetriedAndOnlyARealFailureIsReported(t *testing.T) {
	f := newFixture(t, 0)
	f.put(0, "")
	for _, step := range []struct {
		err      error
		reported int
	}{{apierrors.NewConflict(schema.GroupResource{}, "w0", nil), 0}, {errors.New("etcd is full"), 1}, {nil, 0}} {
		f.server.err = step.err
		if _, err := f.Reconcile(t.Context(), widgetNumber(0)); !errors.Is(err, step.err) || f.inventory.Units.Summary().Failing.Count != step.reported {
			t.Errorf("with %v: got %v, and %+v", step.err, err, f.inventory.Units.Summary().Failing)
		}
	}
}

func TestAPlanIsNeverWrittenAfterAnAssignmentHasComeBack(t *testing.T) {
	f := newFixture(t, 0)
	f.put(0, `"team":"red"`)
	f.put(1, `"team":"red"`)
	f.settle(func() {})
	restored := f.inventory.Assignments.Get(widgetNumber(1)).DeepCopy()
	f.inventory.Activate(f.routing("b"), nil)
	if _, err := f.Reconcile(t.Context(), widgetNumber(0)); err != nil {
		t.Fatal(err)
	}
	f.inventory.Drains.Release(f.inventory.Assignments.Get(widgetNumber(0)))
	f.inventory.Assignments.Delete(f.inventory.Assignments.Get(widgetNumber(1)))
	judgements := 0
	f.override = func(_ *rules.Policy, _ *units.Unit, proposed units.Placement) units.Placement {
		switch judgements++; judgements {
		case 1: // This uses up the one plan that a change of roots discards.
			f.put(0, `"team":"red"`)
		case 2:
			f.inventory.Assignments.Put(restored)
		}
		return proposed
	}
	if _, err := f.Reconcile(t.Context(), widgetNumber(0)); err != nil || f.writesSince(4) != "w1 drains" {
		t.Errorf("it wrote %q (%v), want only the drain of the root that came back", f.writesSince(4), err)
	}
}

func TestConflictsAreCountedForTheWholeUnit(t *testing.T) {
	f := newFixture(t, 0)
	f.server.err = apierrors.NewConflict(schema.GroupResource{}, "w0", nil)
	f.put(1, `"team":"red"`)
	for attempt := range lagRetries + 1 {
		f.put(attempt%2, `"team":"red"`)
		_, err := f.Reconcile(t.Context(), widgetNumber(attempt%2))
		if reported := f.inventory.Units.Summary().Failing.Count > 0; err == nil || reported != (attempt == lagRetries) {
			t.Fatalf("at attempt %d the error is %v, and reported is %v", attempt, err, reported)
		}
	}
}

func TestAnEditIsWorkOnlyForTheUnitsThatItAffects(t *testing.T) {
	f := newFixture(t, 50)
	next := f.routing("a", rules.Rule{Name: "one", Shard: "b", Match: rules.Match{Names: []string{"w7"}}})
	f.inventory.Activate(next, f.inventory.Unaffected(next))
	if f.inventory.Units.Summary().Judged {
		t.Error("the edit counts as applied before its unit has been judged")
	}
	if reconciled := f.settle(f.checkNotEarly); !reconciled.Equal(sets.New(widgetNumber(7))) || !f.inventory.Units.Summary().Judged {
		t.Errorf("reconciled %v, and judged is %v", reconciled.UnsortedList(), f.inventory.Units.Summary().Judged)
	}
}

func TestAnEditOfMoreThanTheRoutingAffectsEveryUnit(t *testing.T) {
	f := newFixture(t, 3)
	spec := f.inventory.Units.Rules().Policy.Spec.DeepCopy()
	spec.Shards = spec.Shards[:1]
	if unaffected := f.inventory.Unaffected(f.compile(spec)); unaffected != nil {
		t.Error("some units count as unaffected, though a rollout may have taken them to the removed shard")
	}
}

// Roots change, and workers begin and end, before and after the search for unaffected units.
func TestAnEditMissesNoUnit(t *testing.T) {
	const roots, sizes = 12, 4
	random, f := rand.New(rand.NewPCG(testenv.Seed(t), 0)), newFixture(t, roots)
	shard := func() string { return []string{"a", "b"}[random.IntN(2)] }
	finishWrite := func() {}
	interfere := func() {
		for range random.IntN(4) {
			i := random.IntN(roots)
			f.resize(i, random.IntN(sizes))
			if random.IntN(3) > 0 {
				finishWrite()
				claim := f.inventory.Units.Claim(widgetNumber(i))
				p := newPlan(f.inventory, claim, nil)
				finishWrite = sync.OnceFunc(func() { f.finish(claim, p, f.apply(t.Context(), p.writes)) })
			}
		}
	}
	for edit := range 300 {
		var list []rules.Rule
		for n := range random.IntN(3) {
			rule := rules.Rule{Name: fmt.Sprint("r", n), Match: rules.Match{Expression: fmt.Sprint("self.spec.size == ", random.IntN(sizes))}}
			if rule.Hold = random.IntN(4) == 0; !rule.Hold {
				rule.Shard = shard()
			}
			list = append(list, rule)
		}
		next := f.routing(shard(), list...)
		interfere()
		unaffected := f.inventory.Unaffected(next)
		interfere()
		f.inventory.Activate(next, unaffected)
		f.checkNotEarly()
		finishWrite()
		f.checkNotEarly()
		f.settle(f.checkNotEarly)

		for i := range roots {
			got, want := f.inventory.Assignments.Get(widgetNumber(i)).Spec, f.ruled(i)
			if got.Shard != want.Shard || got.Reason != want.Reason || got.Draining || !f.inventory.Units.Summary().Judged {
				t.Fatalf("after edit %d, root %d has %+v, want %+v", edit, i, got, want)
			}
		}
	}
}

// BenchmarkOneChangedRoot takes a 3 KB root from its event to the end of its reconcile, which needs no write.
func BenchmarkOneChangedRoot(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	spec := fmt.Sprintf(`"size":1,"text":%q`, strings.Repeat("x", 3000))
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size, " roots"), func(b *testing.B) {
			empty, f := heap(), newFixture(b, 0)
			f.inventory.Activate(f.routing("a", rules.Rule{Name: "big", Shard: "b", Match: rules.Match{Expression: "self.spec.size > 5"}}), nil)
			change := func() {
				f.put(f.version%size, spec)
				f.settle(func() {})
			}
			for range size {
				change()
			}
			f.server.written = nil
			perRoot := (heap() - empty) / float64(size)
			for b.Loop() {
				change()
			}
			if len(f.server.written) > 0 {
				b.Fatal("an assignment was rewritten")
			}
			b.ReportMetric(perRoot, "B/root")
		})
	}
}
