package conformance_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// longEnough is how long a test looks for something that must not happen, and would at once if it could.
const longEnough = time.Second

// Two watches have no order that a client could see for sure. So the test holds back the proxy's read of
// what must go first, and looks for events that overtake it.
func TestChildrenComeFirstAndGoLast(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	roots, children := f.stable.watch(t, watchOf(f.widgets()).where(watchList)), f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, roots.initial(t), "mine")
	checkEqual(t, children.initial(t))

	for _, move := range []struct {
		to, event, first string
		second           *stream
	}{{harness.Stable, "ADDED", "/configmaps", roots}, {harness.Canary, "DELETED", "/widgets", children}} {
		reached, release := relay.hold(t, func(r *http.Request) bool {
			return strings.Contains(r.URL.Path, move.first) && r.URL.Query().Has("fieldSelector")
		})
		f.route(t, theirs, move.to)
		reached()
		move.second.quiet(t, 2*longEnough)
		release()
		roots.expect(t, move.event+" theirs")
		children.expect(t, move.event+" child")
		f.shard(move.to).waitOpen(t, theirs)
	}
}

func TestAMoveShowsItsUnitAndNothingElse(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "spec.uses", Kind: "Widget"}}
	})
	mine, theirs := f.pair(t)
	lead := f.root(t, "z-lead", f.stable)
	follower := f.kind.New(f.namespace, "a-follower")
	follower.Object["spec"] = map[string]any{"uses": "z-lead"}
	f.Create(t, follower)
	f.stable.waitOpen(t, follower)
	first, second, marker := f.configMap("first", "z-lead"), f.configMap("second", "a-follower"), f.configMap("marker", "")
	f.Create(t, first, second, f.configMap("stays", "mine"), f.configMap("stays-too", "theirs"), marker)

	open := func(s *shard, path string) *stream {
		opened := s.watch(t, watchOf(path).where(watchList))
		opened.initial(t)
		return opened
	}
	lostRoots, lostChildren := open(f.stable, f.widgets()), open(f.stable, f.configMaps())
	gainedRoots, gainedChildren := open(f.canary, f.widgets()), open(f.canary, f.configMaps())
	before := gainedChildren.version

	f.move(t, lead, harness.Canary)
	f.canary.waitOpen(t, follower)
	lostRoots.expectAnyOrder(t, "DELETED a-follower", "DELETED z-lead")
	lostChildren.expectAnyOrder(t, "DELETED first", "DELETED second")
	gainedRoots.expect(t, "ADDED z-lead", "ADDED a-follower")
	gainedChildren.expectAnyOrder(t, "ADDED first", "ADDED second")
	if e := gainedChildren.next(t); e.EventType != watch.Bookmark || number(t, gainedChildren.version) < number(t, before) {
		t.Errorf("the resume point was %s, and the move left it at %v %s", before, e, gainedChildren.version)
	}
	f.checkUnchanged(t, lead, follower, first, second)

	f.touch(t, mine)
	f.touch(t, theirs)
	f.touch(t, marker)
	lostRoots.expect(t, "MODIFIED mine")
	gainedRoots.expect(t, "MODIFIED theirs")
	lostChildren.expect(t, "MODIFIED marker")
	gainedChildren.expect(t, "MODIFIED marker")
	f.stable.checkNoRelist(t)
	f.canary.checkNoRelist(t)

	t.Run("a new root is shown to one shard", func(t *testing.T) {
		f.Create(t, f.kind.New(f.namespace, "theirs-new"))
		gainedRoots.expect(t, "ADDED theirs-new")
		f.touch(t, mine)
		lostRoots.expect(t, "MODIFIED mine")
	})
}

// Past a few objects, the proxy reads them in one sweep and not one by one.
func TestALargeUnitMoves(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	var added, deleted []string
	for i := range 30 {
		name := fmt.Sprintf("child-%02d", i)
		f.Create(t, f.configMap(name, "theirs"))
		added, deleted = append(added, "ADDED "+name), append(deleted, "DELETED "+name)
	}
	stays := f.configMap("stays", "mine")
	f.Create(t, stays)
	var streams []*stream
	for i, accept := range []string{asJSON, asProtobuf, asProtobuf + metadataOnly, asTable} {
		// Each watch has a selector of its own. The proxy cannot always tell apart two clients of one query, and then repeats a move's events.
		s := f.stable.watch(t, watchOf(f.configMaps()).where(bookmarks).where(fmt.Sprint("labelSelector=%21format-", i)).as(accept))
		s.expect(t, "ADDED stays")
		streams = append(streams, s)
	}

	for _, move := range []struct {
		to     string
		events []string
	}{{harness.Stable, added}, {harness.Canary, deleted}} {
		f.move(t, theirs, move.to)
		f.touch(t, stays)
		for _, s := range streams {
			s.expectAnyOrder(t, move.events...)
			s.expect(t, "MODIFIED stays")
		}
	}
}

func number(t *testing.T, resourceVersion string) uint64 {
	t.Helper()
	parsed, err := strconv.ParseUint(resourceVersion, 10, 64)
	harness.Check(t, err)
	return parsed
}

func TestChildrenAreVisibleButFencedWhileTheySettle(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Settle = &metav1.Duration{Duration: 5 * time.Minute} })
	theirs, child := f.kind.New(f.namespace, "theirs"), f.configMap("child", "theirs")
	f.Create(t, theirs, child)
	f.WaitShard(t, f.rules, theirs, harness.Canary)
	children := f.stable.watch(t, watchOf(f.configMaps()))
	f.route(t, theirs, harness.Stable)
	children.expect(t, "ADDED child")

	f.stable.expect(t, get(f.configMaps("child")), http.StatusOK)
	f.stable.expect(t, get(f.widgets("theirs")), http.StatusNotFound)
	checkEqual(t, f.stable.read(t, get(f.widgets())).names())
	for code, requests := range map[int][]request{
		http.StatusConflict: {put(f.configMaps("child"), encode(child)), post(f.configMaps(), encode(f.configMap("new", "theirs")))},
		http.StatusNotFound: {patch(f.widgets("theirs", "status"), mergePatch, `{"status":{"a":1}}`), remove(f.configMaps("child"))},
	} {
		for _, r := range requests {
			checkMentions(t, f.stable.refuses(t, r, code), harness.Stable, f.namespace+"/theirs")
		}
	}
	f.stable.do(t, remove(f.configMaps()))
	f.checkUnchanged(t, theirs, child)
}

func checkMentions(t *testing.T, message string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(message, word) {
			t.Errorf("the message does not mention %q: %s", word, message)
		}
	}
}

// Whatever the pages showed, the watch that follows them must bring the client to the shard's objects.
func TestPagesAcrossAMove(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine, theirs := f.pair(t)
	for _, prefix := range []string{"a-", "z-"} {
		f.Create(t, f.configMap(prefix+"mine", "mine"), f.configMap(prefix+"theirs", "theirs"))
	}
	list := get(f.configMaps()).where("limit=2")
	page := f.stable.read(t, list)
	checkEqual(t, page.names(), "a-mine")

	f.route(t, mine, harness.Canary)
	f.route(t, theirs, harness.Stable)
	harness.Eventually(t, "the roots have changed places", func() error {
		return errors.Join(
			f.stable.answers(t.Context(), get(f.configMaps("a-mine")), http.StatusNotFound),
			f.stable.answers(t.Context(), get(f.configMaps("a-theirs")), http.StatusOK))
	})

	cached := append(page.names(), f.stable.readPages(t, list, page.Metadata.Continue)...)
	changes := f.stable.watch(t, watchOf(f.configMaps()).where(bookmarks).from(page.Metadata.ResourceVersion))
	for want := []string{"a-theirs", "z-theirs"}; !slices.Equal(sorted(cached), want); {
		e := changes.change(t)
		switch known := slices.Index(cached, e.Metadata.Name); {
		case e.EventType == watch.Added && known < 0:
			cached = append(cached, e.Metadata.Name)
		case e.EventType == watch.Deleted && known >= 0:
			cached = slices.Delete(cached, known, known+1)
		default:
			t.Fatalf("got %v with %v in the cache", e, cached)
		}
	}
	f.stable.waitOpen(t, theirs)
	changes.quiet(t, 0)
}

func TestResumes(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.pair(t)
	own, hidden := f.configMap("own", "mine"), f.configMap("hidden", "theirs")
	f.Create(t, own, hidden)
	// Each case has a selector of its own, as each of an operator's informers would.
	watchFor := func(name string) request { return watchOf(f.configMaps()).where("labelSelector=%21" + name) }
	changeAndResume := func(t *testing.T, r request, version string) {
		t.Helper()
		f.touch(t, hidden)
		f.touch(t, own)
		if e := f.stable.watch(t, r.from(version)).expect(t, "MODIFIED own")[0]; e.Metadata.ResourceVersion != own.ResourceVersion {
			t.Errorf("got version %s, want %s", e.Metadata.ResourceVersion, own.ResourceVersion)
		}
	}

	for name, query := range map[string]string{"timeout": bookmarks, "timeout-without-bookmarks": "allowWatchBookmarks=false"} {
		t.Run("after a "+name, func(t *testing.T) {
			r := watchFor(name).where(query)
			first := f.stable.watch(t, r.where("timeoutSeconds=2"))
			first.expect(t, "ADDED own")
			f.touch(t, hidden)
			checkEqual(t, first.rest(t))
			changeAndResume(t, r, first.version)
		})
	}
	t.Run("after a list", func(t *testing.T) {
		changeAndResume(t, watchFor("list"), f.stable.read(t, get(f.configMaps()).where("labelSelector=%21list")).Metadata.ResourceVersion)
	})
	t.Run("after a get", func(t *testing.T) {
		changeAndResume(t, watchOf(f.configMaps()).where("fieldSelector=metadata.name%3Down"), f.stable.read(t, get(f.configMaps("own"))).Metadata.ResourceVersion)
	})
	t.Run("after events that the client did not read", func(t *testing.T) {
		first := f.stable.watch(t, watchFor("unread").where(watchList))
		first.initial(t)
		read := first.version
		f.touch(t, own)
		first.expect(t, "MODIFIED own")
		first.close()
		f.stable.watch(t, watchFor("unread").from(read)).expect(t, "MODIFIED own")
	})
	f.stable.checkNoRelist(t)
}

func TestAnObjectLeavesAndReturnsWhileTheWatchIsDisconnected(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine := f.root(t, "mine", f.stable)
	changed, deleted := f.configMap("changed", "mine"), f.configMap("deleted", "mine")
	f.Create(t, changed, deleted)
	first := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, first.initial(t), "changed", "deleted")
	first.close()

	f.move(t, mine, harness.Canary)
	created := f.configMap("created", "mine")
	f.canary.Patch(t, changed, `{"data":{"by":"canary"}}`)
	f.canary.Create(t, created)
	f.canary.removeGuarded(t, f.configMaps("deleted"))
	f.route(t, mine, harness.Stable)
	harness.Eventually(t, "the children are back", func() error { return f.stable.answers(t.Context(), get(f.configMaps("created")), http.StatusOK) })

	// The fence opens without the absent watch, which may have been a one-off. The guard waits for it.
	f.stable.waitOpen(t, mine)
	for range 3 {
		checkMentions(t, f.stable.refuses(t, remove(f.configMaps("changed")), http.StatusConflict), "when every watch has caught up")
	}
	checkMentions(t, f.stable.Log(), "until the operator has opened this watch again")

	resumed := f.stable.watch(t, watchOf(f.configMaps()).where(bookmarks).from(first.version))
	f.stable.meetGuard(t, f.configMaps("changed"))
	f.Create(t, f.configMap("marker", ""))
	cached := map[string]string{"changed": "", "deleted": ""}
	for e := resumed.change(t); e.String() != "ADDED marker"; e = resumed.change(t) {
		if _, known := cached[e.Metadata.Name]; e.EventType == watch.Error || e.EventType == watch.Deleted && !known {
			t.Fatalf("got %v with %v in the cache", e, cached)
		}
		if cached[e.Metadata.Name] = e.Metadata.ResourceVersion; e.EventType == watch.Deleted {
			delete(cached, e.Metadata.Name)
		}
	}
	checkEqual(t, []string{encode(cached)}, encode(map[string]string{"changed": changed.ResourceVersion, "created": created.ResourceVersion}))
}

func TestAResumeAfterARestartIsGone(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine := f.root(t, "mine", f.stable)
	f.Create(t, f.configMap("child", "mine"))
	all := watchOf(f.configMaps())
	first := f.stable.watch(t, all.where(watchList))
	first.initial(t)

	f.stable.Stop(t)
	f.stable.Start(t)
	f.stable.WaitReady(t)
	// The same client goes on, since key and token survive. watch insists on HTTP 200.
	for _, accept := range []string{asJSON, asProtobuf} {
		checkEqual(t, f.stable.watch(t, all.from(first.version).as(accept)).rest(t), "ERROR 410")
	}
	if relists := f.stable.Metric(t, "shardgate_forced_relists_total", harness.Labels{"resource": "configmaps"}); relists != 2 {
		t.Errorf("the metric counts %v relists, want 2", relists)
	}
	if err := f.stable.probe(t, mine); !apierrors.IsConflict(err) {
		t.Errorf("before the client has relisted, a write gets %v", err)
	}

	relist := f.stable.read(t, get(f.configMaps()).from(first.version))
	checkEqual(t, relist.names(), "child")
	second := f.stable.watch(t, all.from(relist.Metadata.ResourceVersion))
	f.stable.waitOpen(t, mine)
	f.stable.removeGuarded(t, f.configMaps("child")) // While it relisted, the client may have seen half of the unit.
	second.expect(t, "DELETED child")
}
