package assignments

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

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const (
	settle  = 2 * time.Second
	showing = 100 * time.Millisecond
)

// fakeViews takes a fixed time to read anything, and records what was visible when it was asked for a receipt.
type fakeViews struct {
	tracker     *Tracker
	hasChildren bool          // even of a new root
	lag         time.Duration // before the last shard's final child arrives
	overdue     time.Duration // before a watch that nobody waits for any longer comes back
	relisted    chan struct{} // nil if there is nothing to rebuild

	mu   sync.Mutex
	read []string
}

// fakeDelivery ends when its channels are closed.
type fakeDelivery struct {
	prompt, all <-chan struct{}
	hadUnread   bool
}

func (d fakeDelivery) AwaitUnlessOverdue() bool {
	<-d.prompt
	return d.hadUnread
}

func (d fakeDelivery) AwaitAll() { <-d.all }

func after(ctx context.Context, delay time.Duration) <-chan struct{} {
	ctx, cancel := context.WithTimeout(ctx, delay)
	context.AfterFunc(ctx, cancel)
	return ctx.Done()
}

func (*fakeViews) Changed(Ref)                          {}
func (*fakeViews) RecordMove(uint64)                    {}
func (*fakeViews) AwaitSent(ctx context.Context, _ Ref) { pause.For(ctx, showing) }
func (a *fakeViews) HasChildren(Ref) bool               { return a.hasChildren }
func (a *fakeViews) NeedsRelist() bool                  { return a.relisted != nil }

func (a *fakeViews) RequestRelist(context.Context) Delivery {
	return fakeDelivery{prompt: a.relisted, all: a.relisted}
}

func (a *fakeViews) Deliver(ctx context.Context, ref Ref, part Part) Delivery {
	if part == AllChildren {
		return fakeDelivery{prompt: after(ctx, a.lag), all: after(ctx, max(a.lag, a.overdue)), hadUnread: a.lag > 0}
	}
	what := ref.Value().Name
	if a.tracker.RootState(ref).RootWaits {
		what = "children of " + what
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.read = append(a.read, what)
	return fakeDelivery{prompt: after(ctx, showing), all: after(ctx, showing), hadUnread: true}
}

type fixture struct {
	*Tracker
	*testing.T
	views   *fakeViews
	version int
}

func inBubble(t *testing.T, a *fakeViews, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		tracker := New("canary", a, func(rules.Links) {}, slog.New(slog.DiscardHandler))
		defer tracker.Close()
		a.tracker = tracker
		tracker.Configure(&rules.Configuration{Revision: "1", Settle: metav1.Duration{Duration: settle}})
		tracker.Replace(nil, 1)
		tracker.LeaseRenewed(time.Now())
		tracker.MarkSynced()
		test(&fixture{Tracker: tracker, T: t, views: a, version: 1})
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
	if pass(want - time.Millisecond); f.RootState(ref(name)).Open {
		f.Fatalf("%s is open before %v", name, want)
	}
	if pass(time.Millisecond); !f.RootState(ref(name)).Open {
		f.Fatalf("%s is not open after %v", name, want)
	}
}

func TestRootIsShownAsItsFenceOpensSettleAfterTheReceipt(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		granted := f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		if pass(settle); f.Report().Opened(granted) || !f.RootState(ref("a")).RootWaits {
			f.Error("the root is shown, or reported open, while the children settle")
		}
		f.opensAfter("a", showing)
		if !f.Report().Opened(granted) || f.RootState(ref("a")).RootWaits {
			f.Error("the root is hidden, or reported shut, behind an open fence")
		}
		if f.Report().Read(granted) {
			f.Error("the root is reported read before its receipt")
		}
		if pass(showing); !f.Report().Read(granted) {
			f.Error("the root is not reported read after its receipt")
		}
	})
}

func TestSettleStartsAgainAfterALaggingWatch(t *testing.T) {
	inBubble(t, &fakeViews{lag: time.Minute}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		f.opensAfter("a", showing+time.Minute+settle)
	})
}

func TestNewRootWithChildrenWaitsForALaggingWatchToo(t *testing.T) {
	inBubble(t, &fakeViews{lag: time.Minute, hasChildren: true}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		if f.opensAfter("a", showing+time.Minute+settle); f.RootState(ref("a")).Guard == nil {
			f.Error("its children have no guard")
		}
	})
}

func TestNewRootWithoutChildrenOpensAtOnce(t *testing.T) {
	inBubble(t, &fakeViews{lag: time.Minute}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		if pass(0); !f.RootState(ref("a")).Open || f.RootState(ref("a")).Guard != nil {
			f.Errorf("its state is %+v", f.RootState(ref("a")))
		}
	})
}

func TestRootIsNotShownWhileItsFirstWriteWouldBeRefused(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		next := *f.Configuration()
		draining := next
		draining.Revision, draining.Draining, next.Revision = "2", true, "3"
		f.Configure(&draining)
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		if pass(time.Second); !f.RootState(ref("a")).RootWaits {
			f.Error("the root is shown while the configuration drains")
		}
		f.Configure(&next)
		if pass(0); f.RootState(ref("a")).RootWaits {
			f.Error("the root is still hidden")
		}
	})
}

func TestUnitIsShownChildrenFirstAndThenTheLead(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		spec := rules.ShardAssignmentSpec{Shard: "canary", Grant: 2, Unit: &rules.Unit{Lead: ref("lead").Value(), Size: 2, Digest: "d"}}
		f.assign("follower", spec)
		if pass(time.Hour); !f.RootState(ref("follower")).RootWaits {
			f.Fatal("half a unit is shown")
		}
		f.assign("lead", spec)
		f.opensAfter("lead", showing+settle)
		if follower := f.RootState(ref("follower")); !follower.Open || !follower.RootWaits {
			f.Errorf("until the lead has been read, the follower must be hidden and its children writable: %+v", follower)
		}
		pass(2 * showing)
		if want := []string{"children of follower", "children of lead", "lead", "follower"}; !slices.Equal(f.views.read, want) {
			f.Errorf("shown in the order %q, want %q", f.views.read, want)
		}
		spec.Draining = true
		if f.assign("follower", spec); f.RootState(ref("lead")).Open {
			f.Error("the lead stays open while its follower drains")
		}
	})
}

func TestWriteWaitsForANewRootToJoinItsUnit(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		spec := rules.ShardAssignmentSpec{Shard: "canary", Grant: 1}
		f.assign("lead", spec)
		pass(time.Second)
		spec.Unit = &rules.Unit{Lead: ref("lead").Value(), Size: 2, Digest: "d"}
		f.assign("lead", spec)
		time.AfterFunc(showing, func() { f.assign("follower", spec) })
		if f.AwaitUnit(f.Context(), ref("lead")); !f.RootState(ref("lead")).Open {
			f.Error("the write would be refused")
		}
	})
}

func TestDrainWaitsForItsOwnWritesOnly(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		f.assign("slow", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		f.assign("quick", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		pass(2 * settle)
		streamClosed := false
		f.BeginWrite(f.Epoch(), []Ref{ref("slow")}, func() { streamClosed = true }).EndAt(time.Now().Add(proxylease.WaitOut))
		f.BeginUnawaited(f.Epoch(), []Ref{ref("quick")}, func() {}) // a log that is being followed
		slow := f.assign("slow", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1, Draining: true})
		quick := f.assign("quick", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1, Draining: true})
		if !streamClosed || f.Report().Drained(quick) {
			f.Errorf("as the drain begins, streamClosed=%v and the report is %+v", streamClosed, f.Report())
		}
		if pass(proxylease.WaitOut - time.Second); f.Report().Drained(slow) || !f.Report().Drained(quick) {
			f.Errorf("with one write in flight the report is %+v", f.Report())
		}
		if pass(time.Second); !f.Report().Drained(slow) {
			f.Errorf("with no write in flight the report is %+v", f.Report())
		}
	})
}

// destroys makes one attempt on an object of root a, and says whether its guard lets it through.
func (f *fixture) destroys(name string, precious bool) bool {
	guard, object := f.RootState(ref("a")).Guard, Object{Name: name}
	if guard.Allows(object, precious) {
		return true
	}
	guard.Refuse(f.Context(), object, precious)
	return false
}

func TestGuardRefusesTheFirstAttemptHoweverLateItComes(t *testing.T) {
	for _, stall := range []time.Duration{0, time.Second, time.Minute, 24 * time.Hour} {
		inBubble(t, &fakeViews{}, func(f *fixture) {
			f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
			pass(showing + settle + stall)
			for _, name := range []string{"one", "other"} {
				if first, retry := f.destroys(name, false), f.destroys(name, false); first || !retry {
					f.Errorf("after %v, the first attempt passes: %v, and the retry: %v", stall, first, retry)
				}
			}
			for attempt := range 5 { // as RetryOnConflict makes them
				if pass(10 * time.Millisecond); f.destroys("secret", true) {
					f.Errorf("after %v, attempt %d on a precious object passes", stall, attempt)
				}
			}
		})
	}
}

func TestGuardKeepsAPreciousObjectForAMinute(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		pass(2*showing + settle + maxCacheLag)
		for range int(PreciousFor / time.Second) {
			if f.destroys("secret", true) {
				f.Fatal("it is destroyed within the minute")
			}
			pass(time.Second)
		}
		if !f.destroys("secret", true) {
			f.Error("it is still kept after the minute")
		}
	})
}

func TestGuardRefusesEveryAttemptUntilAnOverdueWatchIsBack(t *testing.T) {
	inBubble(t, &fakeViews{overdue: time.Minute}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		f.opensAfter("a", showing+settle)
		for range 5 {
			if pass(10 * time.Second); f.destroys("pod", false) {
				f.Fatal("it is destroyed while a watch is away")
			}
		}
		pass(time.Minute)
		if first, retry := f.destroys("pod", false), f.destroys("pod", false); first || !retry {
			f.Errorf("with the watch back, the first attempt passes: %v, and the retry: %v", first, retry)
		}
	})
}

func TestARefusedWriteIsReportedUntilItsRetryHasPassedOrStayedAway(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		granted, secret := f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2}), Object{Name: "secret"}
		pass(2 * settle)
		if f.NoteRefused(ref("a"), Object{Name: "pod"}, 0); f.Report().Guarded(granted) {
			f.Error("a refusal is reported whose retry would be accepted at once")
		}
		for backOff := 5 * time.Millisecond; backOff < 5*time.Minute; backOff *= 2 {
			f.NoteRefused(ref("a"), secret, time.Second)
			if pass(backOff); !f.Report().Guarded(granted) {
				f.Fatalf("it is not reported through a back-off of %v", backOff)
			}
		}
		if f.NoteAllowed(ref("a"), secret); f.Report().Guarded(granted) {
			f.Error("it is reported after the retry has passed")
		}
		f.NoteRefused(ref("a"), secret, PreciousFor)
		if pass(PreciousFor); !f.Report().Guarded(granted) {
			f.Error("it is not reported for as long as a retry would be refused")
		}
		if pass(2 * retryGrace); f.Report().Guarded(granted) {
			f.Error("it is reported although no retry has come")
		}
	})
}

func TestUnitThatComesBackIsGuardedAnew(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2})
		pass(2 * settle)
		f.destroys("pod", false)
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 2, Draining: true})
		pass(2 * showing)
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 3})
		if f.opensAfter("a", showing+settle); f.destroys("pod", false) {
			f.Error("a refusal from before the loss counts for the return")
		}
	})
}

func TestLapseLastsUntilTheProxyIsSyncedAgain(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		lapsed := func() bool {
			request := f.BeginWrite(f.Epoch(), nil, nil)
			request.End()
			return request.Lapsed
		}
		if pass(proxylease.FenceAfter - time.Millisecond); lapsed() {
			f.Error("lapsed early")
		}
		if pass(time.Millisecond); !lapsed() {
			f.Error("not lapsed without a renewal")
		}
		f.MarkLapsed()
		if f.LeaseRenewed(time.Now()); !lapsed() {
			f.Error("a renewal alone ends a lapse")
		}
		if f.MarkSynced(); lapsed() {
			f.Error("still lapsed after syncing")
		}
	})
}

func TestChangeOfLinksWaitsForWritesAndThenForRelists(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
		pass(2 * settle)
		epoch, next := f.Epoch(), *f.Configuration()
		write := f.BeginWrite(epoch, nil, nil)
		draining := next
		draining.Revision, draining.Draining = "2", true
		if f.Configure(&draining); f.Report().Configuration == "2" {
			f.Error("acknowledged with a write in flight")
		}
		if write.End(); f.Report().Configuration != "2" {
			f.Error("not acknowledged with no write in flight")
		}

		f.views.relisted = make(chan struct{})
		next.Revision, next.Links.Children = "3", rules.ChildrenVisible
		if f.Configure(&next); !f.BeginWrite(epoch, nil, nil).Relinking {
			f.Error("a write that was judged by the old links is admitted")
		}
		pass(time.Minute)
		close(f.views.relisted)
		if f.opensAfter("a", settle); f.destroys("pod", false) {
			f.Error("a decision that was made while the clients relisted goes through")
		}
	})
}

func TestWriteThatWasJudgedUnderAnotherDefaultShardIsRefused(t *testing.T) {
	inBubble(t, &fakeViews{}, func(f *fixture) {
		epoch, next := f.Epoch(), *f.Configuration()
		next.Revision, next.DefaultShard = "2", "canary"
		if f.Configure(&next); !f.BeginWrite(epoch, nil, nil).Relinking {
			f.Error("it is admitted")
		}
	})
}

func TestRootsOfANewKindStayShownAndAreGuarded(t *testing.T) {
	for name, assignedFirst := range map[string]bool{"assigned before the links change": true, "assigned after": false} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, &fakeViews{}, func(f *fixture) {
				next := *f.Configuration()
				draining := next
				draining.Revision, draining.Draining = "2", true
				next.Revision, next.Links.Roots = "3", []rules.RootLinks{{}}
				f.Configure(&draining)
				if assignedFirst {
					f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
				}
				f.views.relisted = make(chan struct{})
				if f.Configure(&next); !assignedFirst {
					f.assign("a", rules.ShardAssignmentSpec{Shard: "canary", Grant: 1})
				} else if f.RootState(ref("a")).RootWaits {
					f.Error("the relist would lack the root")
				}
				close(f.views.relisted)
				if pass(time.Minute); f.RootState(ref("a")).Guard == nil || f.destroys("pod", false) || !f.destroys("pod", false) {
					f.Error("the guard does not refuse exactly the first attempt")
				}
			})
		})
	}
}
