package ledger

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/member"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

const (
	settle  = 2 * time.Second
	showing = 100 * time.Millisecond
)

// audience takes a fixed time to be told anything, and notes what it could see when it was asked.
type audience struct {
	ledger  *Ledger
	lag     time.Duration // before the last shard's final child arrives
	rebuilt chan struct{} // nil if there is nothing to rebuild

	mu   sync.Mutex
	told []string
	cut  context.CancelFunc
}

func (*audience) Changed(Ref)        {}
func (*audience) Moved(uint64)       {}
func (a *audience) Rebuilding() bool { return a.rebuilt != nil }

func (a *audience) Rebuilt(ctx context.Context) {
	select {
	case <-a.rebuilt:
	case <-ctx.Done():
	}
}

func (a *audience) CaughtUp(ctx context.Context, _ Ref) time.Time {
	pause.For(ctx, a.lag)
	return time.Now()
}

func (a *audience) UntilCut(ctx context.Context, _ Ref) context.Context {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, a.cut = context.WithCancel(ctx)
	return ctx
}

func (a *audience) Told(ctx context.Context, ref Ref, _ Listeners) {
	what := "children of " + ref.Value().Name
	if a.ledger.Standing(ref).ChildrenWait {
		what = ref.Value().Name
	}
	if pause.For(ctx, showing) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.told = append(a.told, what)
	}
}

type fixture struct {
	*Ledger
	*testing.T
	audience *audience
	version  int
}

func inBubble(t *testing.T, a *audience, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		l := New("canary", a, func(rules.Links) {}, slog.New(slog.DiscardHandler))
		defer l.Close()
		a.ledger = l
		l.Configure(&rules.Configuration{Revision: "1", Settle: metav1.Duration{Duration: settle}})
		l.Replace(nil, "1")
		l.Renewed(time.Now())
		l.Joined()
		test(&fixture{Ledger: l, T: t, audience: a, version: 1})
	})
}

func ref(name string) Ref { return unique.Make(rules.RootReference{Name: name}) }

func (f *fixture) assign(name string, spec rules.ShardAssignmentSpec) *rules.ShardAssignment {
	f.version++
	spec.Root, spec.UID = ref(name).Value(), "uid"
	assignment := &rules.ShardAssignment{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(f.version)}, Spec: spec}
	f.Apply(Reduce(assignment), false)
	return assignment
}

func pass(duration time.Duration) {
	time.Sleep(duration) // the bubble's clock
	synctest.Wait()
}

func (f *fixture) opensAfter(name string, want time.Duration) {
	f.Helper()
	if pass(want - time.Millisecond); f.Standing(ref(name)).Open {
		f.Fatalf("%s is open before %v", name, want)
	}
	if pass(time.Millisecond); !f.Standing(ref(name)).Open {
		f.Fatalf("%s is not open after %v", name, want)
	}
}

func TestFenceOpensSettleAfterTheChildrenWereShown(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		granted := f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		if f.Report().Opened(granted) {
			f.Error("a shut fence is reported open")
		}
		f.opensAfter("a", 2*showing+settle)
		if !f.Report().Opened(granted) {
			f.Error("an open fence is reported shut")
		}
	})
}

func TestSettleStartsAgainAfterALaggingWatch(t *testing.T) {
	inBubble(t, &audience{lag: time.Minute}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		f.opensAfter("a", time.Minute+settle)
	})
}

func TestNewRootWaitsForALaggingWatchToo(t *testing.T) {
	inBubble(t, &audience{lag: time.Minute}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		f.opensAfter("a", time.Minute+settle)
	})
}

func TestSettleStartsAgainAfterACut(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		pass(settle)
		f.audience.cut()
		f.opensAfter("a", showing+settle)
	})
}

func TestUnitIsShownWholeAndLeadFirst(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		spec := rules.ShardAssignmentSpec{Shard: "canary", Grant: 2, Unit: &rules.Unit{Lead: ref("lead").Value(), Size: 2, Digest: "d"}}
		f.assign("follower", spec)
		if pass(time.Hour); !f.Standing(ref("follower")).RootWaits {
			f.Fatal("half a unit is shown")
		}
		f.assign("lead", spec)
		f.opensAfter("lead", 3*showing+settle)
		slices.Sort(f.audience.told[2:])
		if want := []string{"lead", "follower", "children of follower", "children of lead"}; !slices.Equal(f.audience.told, want) {
			f.Errorf("shown in the order %q, want %q", f.audience.told, want)
		}
		spec.Draining = true
		if f.assign("follower", spec); f.Standing(ref("lead")).Open {
			f.Error("the lead stays open while its follower drains")
		}
	})
}

func TestDrainWaitsForItsOwnWritesOnly(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		f.assign("slow", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		f.assign("quick", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		pass(2 * settle)
		streamClosed := false
		f.Begin(f.Epoch(), []Ref{ref("slow")}, func() { streamClosed = true }).EndAt(time.Now().Add(member.WaitOut))
		f.Observe(f.Epoch(), []Ref{ref("quick")}, func() {}) // a log that is being followed
		slow := f.assign("slow", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1, Draining: true})
		quick := f.assign("quick", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1, Draining: true})
		if !streamClosed || f.Report().Drained(quick) {
			f.Errorf("as the drain begins, streamClosed=%v and the report is %+v", streamClosed, f.Report())
		}
		if pass(member.WaitOut - time.Second); f.Report().Drained(slow) || !f.Report().Drained(quick) {
			f.Errorf("with one write in flight the report is %+v", f.Report())
		}
		if pass(time.Second); !f.Report().Drained(slow) {
			f.Errorf("with no write in flight the report is %+v", f.Report())
		}
	})
}

func TestUnitThatComesStraightBackIsQuarantined(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		pass(2 * settle)
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1, Draining: true})
		pass(2 * showing)
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		f.opensAfter("a", quarantine)
	})
}

func TestLapseLastsUntilTheProxyHasJoinedAgain(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		lapsed := func() bool {
			ticket := f.Begin(f.Epoch(), nil, nil)
			ticket.End()
			return ticket.Lapsed
		}
		if pass(member.FenceAfter - time.Millisecond); lapsed() {
			f.Error("lapsed early")
		}
		if pass(time.Millisecond); !lapsed() {
			f.Error("not lapsed without a renewal")
		}
		f.Lapse()
		if f.Renewed(time.Now()); !lapsed() {
			f.Error("a renewal alone ends a lapse")
		}
		if f.Joined(); lapsed() {
			f.Error("still lapsed after joining")
		}
	})
}

func TestChangeOfLinksWaitsForWritesAndThenForRelists(t *testing.T) {
	inBubble(t, &audience{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		pass(2 * settle)
		epoch, next := f.Epoch(), *f.Configuration()
		write := f.Begin(epoch, nil, nil)
		draining := next
		draining.Revision, draining.Draining = "2", true
		if f.Configure(&draining); f.Report().Configuration == "2" {
			f.Error("acknowledged with a write in flight")
		}
		if write.End(); f.Report().Configuration != "2" {
			f.Error("not acknowledged with no write in flight")
		}

		f.audience.rebuilt = make(chan struct{})
		next.Revision, next.Links.Children = "3", rules.ChildrenVisible
		if f.Configure(&next); !f.Begin(epoch, nil, nil).Relinking {
			f.Error("a write that was judged by the old links is admitted")
		}
		pass(time.Minute)
		close(f.audience.rebuilt)
		f.opensAfter("a", settle)
	})
}
