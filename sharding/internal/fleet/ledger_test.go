package fleet

import (
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/roster"
)

var widget = rules.GroupKind{Group: "example.com", Kind: "Widget"}

func widgetNumber(i int) rules.RootReference {
	return rules.RootReference{GroupKind: widget, Namespace: "ns", Name: fmt.Sprint("w", i)}
}

func assignmentAt(version int, draining bool) *rules.ShardAssignment {
	return &rules.ShardAssignment{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: fmt.Sprint(version)},
		Spec:       rules.ShardAssignmentSpec{Root: widgetNumber(0), Shard: "a", Draining: draining},
	}
}

func proxyAt(reached uint64) *roster.Proxy {
	return &roster.Proxy{Lease: &coordinationv1.Lease{}, Shard: "a", Report: proxylease.Report{Reached: reached}}
}

// idleFleet has no goroutines and no cluster.
func idleFleet(t testing.TB) *fleet {
	f := newFleet(&Fleets{Log: slog.New(slog.DiscardHandler)}, &rules.ShardRules{})
	t.Cleanup(f.queue.ShutDown)
	return f
}

func TestTheLedgerNeverGoesBackInTime(t *testing.T) {
	l, ref := newLedger(), widgetNumber(0)
	l.wrote(assignmentAt(10, false))
	if l.put(assignmentAt(9, true)) || l.deleted(ref, 9) || version(l.get(ref)) != 10 {
		t.Errorf("a lagging watch undid a write: %+v", l.get(ref))
	}
	l.reached = 12
	l.deleted(ref, 12)
	if l.wrote(assignmentAt(11, false)); l.get(ref) != nil || len(l.occupied()) > 0 {
		t.Errorf("a slow answer brought back %+v", l.get(ref))
	}
}

func TestAListShowsWhetherWritesWereLost(t *testing.T) {
	l := newLedger()
	l.reached = 10
	l.wrote(assignmentAt(14, false))
	for name, c := range map[string]struct {
		listed, at int
		wentBack   bool
	}{
		"it is behind the watch":                    {5, 9, true},
		"it began before the last write":            {5, 13, false},
		"it is past the last write, and lacks that": {5, 20, true},
		"it has the last write":                     {14, 20, false},
	} {
		if got := l.wentBack([]*rules.ShardAssignment{assignmentAt(c.listed, false)}, uint64(c.at)); got != c.wentBack {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyAListingThatBeganAfterADrainReleasesIt(t *testing.T) {
	f, drain := idleFleet(t), assignmentAt(10, true)
	f.ledger.listings = 1
	f.ledger.put(drain)
	if f.release(nil, 1, ""); f.ledger.released(drain) {
		t.Error("released by a listing that may have missed a proxy")
	}
	proxies := []*roster.Proxy{proxyAt(10), {Shard: "b"}}
	if f.release(proxies, 2, ""); !f.ledger.released(drain) {
		t.Error("not released")
	}

	again := assignmentAt(12, true)
	f.ledger.put(again)
	if f.release(proxies, 3, ""); f.ledger.released(again) {
		t.Error("a second drain was released by the acknowledgement of the first")
	}
}

func TestTheWatchReleasesADrainOnlyOnceItHasBroughtAnAcknowledgement(t *testing.T) {
	behind, drained := proxyAt(9), proxyAt(10)
	for name, c := range map[string]struct {
		roster   roster.Roster
		released bool
	}{
		"no Lease yet, which may be lag": {roster.Roster{"other": {Shard: "b"}}, false},
		"one of two proxies":             {roster.Roster{"first": drained, "second": behind}, false},
		"a report from before a restore": {roster.Roster{"first": proxyAt(11)}, false},
		"every proxy of the shard":       {roster.Roster{"first": drained, "other": {Shard: "b"}}, true},
	} {
		f, drain := idleFleet(t), assignmentAt(10, true)
		f.ledger.put(drain)
		f.roster = c.roster
		if f.releaseAcknowledged(); f.ledger.released(drain) != c.released {
			t.Errorf("%s: released is %v", name, !c.released)
		}
	}
}

// BenchmarkOneChangedRoot takes a 3 KB root from its event to the end of its job, which needs no write.
func BenchmarkOneChangedRoot(b *testing.B) {
	policy, err := (&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a"}, {Name: "b"}}, DefaultShard: "a",
		Rules:    []rules.Rule{{Name: "big", Shard: "b", Match: rules.Match{Expression: "self.spec.size > 5"}}},
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget}}},
	}).Compile()
	if err != nil {
		b.Fatal(err)
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size, " roots"), func(b *testing.B) {
			empty, f, changes := heap(), idleFleet(b), 0
			k := &kind{GroupKind: widget, roots: map[rules.RootReference]stored{}, loaded: true}
			f.kinds[widget], f.namespaces["ns"] = k, map[string]string{}
			f.enforce(force{policy: policy, published: policy.Configuration()}, nil)
			change := func() (writes int) {
				changes++
				ref := widgetNumber(changes % size)
				text := fmt.Appendf(nil, `{"metadata":{"namespace":"ns","name":%q},"spec":{"size":1,"text":%q}}`, ref.Name, strings.Repeat("x", 3000))
				f.store(k, stored{ref, fmt.Sprint(changes), &rules.Content{JSON: text}}, urgent)
				queued, _, _ := f.queue.GetWithPriority()
				job := f.begin(queued)
				for _, w := range job.writes {
					f.ledger.wrote(&rules.ShardAssignment{ObjectMeta: metav1.ObjectMeta{ResourceVersion: fmt.Sprint(changes)}, Spec: *w.after})
				}
				f.finish(job, nil)
				f.queue.Done(queued)
				return len(job.writes)
			}
			for range size {
				change()
			}
			perRoot := (heap() - empty) / float64(size)
			for b.Loop() {
				if change() > 0 {
					b.Fatal("an assignment was rewritten")
				}
			}
			b.ReportMetric(perRoot, "B/root")
		})
	}
}
