package conformance_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// pastOverdue is longer than the proxy waits for a watch that may have been a one-off.
const pastOverdue = 7 * time.Second

func (s *shard) checkStaysHidden(t *testing.T, period time.Duration, path string) {
	t.Helper()
	harness.Consistently(t, period, "the root is hidden", func() error { return s.answers(t.Context(), get(path), http.StatusNotFound) })
}

func TestARootWaitsForTheReceiptOfItsChildren(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first, second := f.root(t, "theirs-1", f.canary), f.root(t, "theirs-2", f.canary)
	f.Create(t, f.configMap("first", "theirs-1"), f.configMap("second", "theirs-2"))
	roots, children := f.stable.watch(t, watchOf(f.widgets()).where(watchList)), f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	bystander := f.stable.watch(t, watchOf(f.core("secrets")).where(watchList))

	f.move(t, first, harness.Stable) // The client shows that it comes back, so the next receipt is waited for.
	children.expect(t, "ADDED first")
	roots.expect(t, "ADDED theirs-1")

	children.reading.Lock()
	f.route(t, second, harness.Stable)
	f.WaitShard(t, f.rules, second, harness.Stable)
	f.stable.checkStaysHidden(t, pastOverdue, f.widgets("theirs-2"))
	children.reading.Unlock()
	children.expect(t, "ADDED second")
	roots.expect(t, "ADDED theirs-2")
	harness.Check(t, f.stable.probe(t, second))

	children.quiet(t, longEnough)
	if own, others := children.resumes.Load(), bystander.resumes.Load(); own != 2 || others != 0 {
		t.Errorf("two moves ended the watch of their children %d times, and another watch %d times", own, others)
	}
	f.stable.checkNoRelist(t)
}

// A move leaves the resourceVersion of a list as it is, so a resume alone does not say that the move has arrived.
func TestAResumeFromBeforeTheMoveIsNoReceipt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	all := watchOf(f.configMaps()).where("timeoutSeconds=600")
	lost := f.stable.watch(t, all.where(watchList))
	lost.initial(t)
	before := lost.version

	f.route(t, theirs, harness.Stable)
	checkEqual(t, lost.rest(t), "ADDED child")
	if lost.version == before {
		t.Errorf("a client that has read the move resumes from %s, like one that has not", before)
	}
	again := f.stable.watch(t, all.where(bookmarks).from(before))
	checkEqual(t, again.rest(t), "ADDED child")
	f.stable.checkStaysHidden(t, 2*longEnough, f.widgets("theirs"))

	last := f.stable.watch(t, all.where(bookmarks).from(again.version))
	if e := last.next(t); number(t, e.Metadata.ResourceVersion) < number(t, before) {
		t.Errorf("after the receipt the resume point stays behind, at %v %s", e, e.Metadata.ResourceVersion)
	}
	f.stable.waitOpen(t, theirs)
}

// Some clients open a watch of everything again whenever one ends, and so never resume.
func TestAClientThatNeverResumesGivesItsReceiptByStartingAfresh(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	const enough = 10
	var opened atomic.Int32
	go func() {
		for opened.Add(1) < enough && t.Context().Err() == nil {
			_, _ = f.stable.try(t.Context(), watchOf(f.configMaps()))
		}
	}()
	harness.Eventually(t, "the client watches", func() error {
		if open := f.stable.Metric(t, "shardgate_open_watches", nil); open != 1 {
			return fmt.Errorf("%v watches are open", open)
		}
		return nil
	})

	f.move(t, theirs, harness.Stable)
	f.stable.removeGuarded(t, f.configMaps("child"))
	if opened.Load() >= enough {
		t.Errorf("one move ended the watch %d times or more", enough)
	}
}

func TestAWatchThatIsClosedForGoodHoldsUpLittle(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	unseen := f.root(t, "theirs-unseen", f.canary)
	f.Create(t, f.pod("seen", "theirs"), f.pod("unseen", "theirs-unseen"))
	f.stable.watch(t, watchOf(f.core("pods")).where("labelSelector="+f.kind.ChildLabel()+"%3Dtheirs")).close()

	// Each wait gives up before the two minutes for which the watch can be resumed.
	f.root(t, "new", f.stable)
	f.move(t, unseen, harness.Stable)
	f.stable.removeGuarded(t, f.core("pods", "unseen"))
	f.move(t, theirs, harness.Stable)

	f.stable.Stop(t)
	f.stable.Start(t)
	f.stable.WaitReady(t)
	f.root(t, "after-restart", f.stable)
}

// The relay stands in for a watch cache that lags: watches bring nothing, and end on time or early.
func TestASilentWatchIsNotTakenForACurrentOne(t *testing.T) {
	t.Parallel()
	for name, bystanders := range map[string]int{"few objects": 0, "more than a page": 120} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, relay := newRelayedFleet(t)
			_, theirs := f.pair(t)
			for i := range bystanders {
				f.Create(t, f.configMap(fmt.Sprint("bystander-", i), "held"))
			}
			var lagging sync.RWMutex
			relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.HasSuffix(r.URL.Path, "/configmaps") || !r.URL.Query().Has("watch") {
					return false
				}
				if r.URL.Query().Has("timeoutSeconds") && r.URL.Query().Get("resourceVersion") != "0" {
					w.Header().Set("Content-Type", asJSON)
					return true
				}
				relay.forward.ServeHTTP(gatedWriter{w, &lagging}, r)
				return true
			}))
			children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
			children.initial(t)

			lagging.Lock()
			catchUp := sync.OnceFunc(lagging.Unlock)
			defer catchUp()
			f.canary.Create(t, f.configMap("last-write", "theirs"))
			f.route(t, theirs, harness.Stable)
			f.WaitShard(t, f.rules, theirs, harness.Stable)
			f.stable.checkStaysHidden(t, 4*longEnough, f.widgets("theirs"))
			catchUp()
			children.expect(t, "ADDED last-write")
			f.stable.waitOpen(t, theirs)
		})
	}
}

// gatedWriter holds a response's body back while a lock is held.
type gatedWriter struct {
	http.ResponseWriter
	gate *sync.RWMutex
}

func (w gatedWriter) Write(data []byte) (int, error) {
	w.gate.RLock()
	defer w.gate.RUnlock()
	return w.ResponseWriter.Write(data)
}

func (w gatedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// The watch lags, so the proxy does not learn that an object which it is fetching has been deleted.
func TestASweepThatWaitsInVainHoldsUpNoOtherMove(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	large, small := f.root(t, "large", f.stable), f.root(t, "small", f.stable)
	objects := []client.Object{f.configMap("of-small", "small")}
	var rest []string
	for i := range 12 {
		objects, rest = append(objects, f.configMap(fmt.Sprintf("child-%02d", i), "large")), append(rest, fmt.Sprintf("DELETED child-%02d", i))
	}
	f.Create(t, objects...)
	var lagging sync.RWMutex
	relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("sendInitialEvents") {
			relay.forward.ServeHTTP(gatedWriter{w, &lagging}, r)
		}
		return r.URL.Query().Has("sendInitialEvents")
	}))
	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	children.initial(t)

	lagging.Lock()
	defer lagging.Unlock()
	harness.Check(t, f.Client.Delete(t.Context(), objects[1]))
	harness.Eventually(t, "the API server's cache has the deletion", func() error {
		return f.direct.answers(t.Context(), get(f.configMaps("child-00")).from("0"), http.StatusNotFound)
	})
	f.route(t, large, harness.Canary)
	children.expectAnyOrder(t, rest[1:]...)
	f.route(t, small, harness.Canary)
	harness.EventuallyWithin(t, 30*time.Second, "the next move arrives, long before the sweep's minute is over", func() error {
		for len(children.events) > 0 {
			if children.next(t).String() == "DELETED of-small" {
				return nil
			}
		}
		return fmt.Errorf("the watch is at %s", children.version)
	})
}

// wholeRange is a shardSelector that matches every object.
const wholeRange = "shardRange(object.metadata.uid, '0x0000000000000000', '0x10000000000000000')"

func TestTheProxysOwnReadsKeepAWatchsShardSelector(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	var mu sync.Mutex
	var selectors []string
	relay.intercept.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/configmaps") {
			mu.Lock()
			defer mu.Unlock()
			selectors = append(selectors, r.URL.Query().Get("shardSelector"))
		}
		return false
	}))
	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList).where("shardSelector="+url.QueryEscape(wholeRange)))
	f.move(t, theirs, harness.Stable)
	children.expect(t, "ADDED child")

	mu.Lock()
	defer mu.Unlock()
	if len(selectors) < 3 {
		t.Errorf("a watch, a fetch and a probe made %d requests", len(selectors))
	}
	checkEqual(t, slices.Compact(selectors), wholeRange)
}
