package conformance_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// largeFleet has enough roots for the proxy to take shortcuts. The stable shard has one of them, and so is small.
// Its tests take turns, because they share the relay.
type largeFleet struct {
	*fleet
	relay *relay

	mu   sync.Mutex
	sent []sentRequest // to the API server, since the last call of observe
}

type sentRequest struct {
	url.Values
	// ofMetadata is set for the proxy's own lists of metadata, which accept other formats too.
	ofMetadata bool
}

func (r sentRequest) isFetch() bool { return r.Has("fieldSelector") && !r.Has("watch") }

// isFull says whether the request brings every object whole.
func (r sentRequest) isFull() bool {
	narrowed := r.Has("fieldSelector") || strings.Contains(r.Get("labelSelector"), "shardgate.dev/none")
	return !narrowed && !r.ofMetadata && (!r.Has("watch") || r.Has("sendInitialEvents"))
}

const (
	otherRoots = 210
	asInformer = "limit=500&resourceVersion=0"
)

func newLargeFleet(t *testing.T) *largeFleet {
	f := &largeFleet{}
	f.fleet, f.relay = newRelayedFleet(t)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range otherRoots {
		group.Go(func() error { return f.Client.Create(t.Context(), f.kind.New(f.namespace, fmt.Sprint("theirs-", i))) })
		group.Go(func() error {
			return f.Client.Create(t.Context(), f.child(fmt.Sprint("other-", i), fmt.Sprint("theirs-", i), ""))
		})
	}
	harness.Check(t, group.Wait())
	f.WaitRules(t, f.rules, "has every root", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.Units == otherRoots })
	})
	f.pair(t)
	return f
}

// child returns a ConfigMap that every query of children selects or, if set is not empty, only those of that set.
func (f *largeFleet) child(name, root, set string) *corev1.ConfigMap {
	child := f.configMap(name, root)
	child.Labels["fleet"], child.Labels["set"], child.Data = f.namespace, cmp.Or(set, "all"), map[string]string{"text": "<a & b>"}
	return child
}

// children lists across all namespaces. Each set has a query of its own, so that a shortcut's failure does not affect the next test.
func (f *largeFleet) children(set string) request {
	return get("/api/v1/configmaps").where("labelSelector=" + url.QueryEscape("fleet="+f.namespace+",set in (all,"+set+")"))
}

// only is children without those that are in every set.
func (f *largeFleet) only(set string) request {
	return get("/api/v1/configmaps").where("labelSelector=" + url.QueryEscape("fleet="+f.namespace+",set="+set))
}

// observe records the proxy's reads of ConfigMaps and roots. intercept, if set, sees them first, and returns true if it has answered.
func (f *largeFleet) observe(intercept func(http.ResponseWriter, *http.Request, sentRequest) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sent = nil
	f.relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		// Two lists of roots come in their own time, and are left out: the stand-in's, which has a
		// label selector, and the pages in which the proxy looks for a root that names a hidden one.
		readsRoots := strings.HasSuffix(r.URL.Path, "/widgets") && !r.URL.Query().Has("labelSelector") && !r.URL.Query().Has("limit")
		if !strings.HasSuffix(r.URL.Path, "/configmaps") && !readsRoots {
			return false
		}
		sent := sentRequest{r.URL.Query(), strings.Contains(r.Header.Get("Accept"), metadataListOnly+",")}
		f.mu.Lock()
		f.sent = append(f.sent, sent)
		f.mu.Unlock()
		return intercept != nil && intercept(w, r, sent)
	}))
}

func (f *largeFleet) count(matches func(sentRequest) bool) (count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, sent := range f.sent {
		if matches(sent) {
			count++
		}
	}
	return count
}

func (f *largeFleet) checkSent(t *testing.T, want int, what string, matches func(sentRequest) bool) {
	t.Helper()
	if got := f.count(matches); got != want {
		t.Errorf("the proxy sent %d %s, want %d", got, what, want)
	}
}

// pauseAt holds up the proxy's requests that match. reached waits for the first, and release lets all go on.
func (f *largeFleet) pauseAt(t *testing.T, matches func(sentRequest) bool) (reached, release func()) {
	reached, release = f.relay.hold(t, func(*http.Request) bool { return true })
	hold := *f.relay.intercept.Load()
	f.observe(func(w http.ResponseWriter, r *http.Request, sent sentRequest) bool {
		return matches(sent) && hold(w, r)
	})
	return reached, release
}

// syncer reads the existing objects as one kind of client does, and returns their names with the watch that follows.
type syncer func(t *testing.T, e *endpoint, r request) ([]string, *stream)

func byWatchList(t *testing.T, e *endpoint, r request) ([]string, *stream) {
	s := e.watch(t, r.where("watch=true").where(watchList))
	return s.initial(t), s
}

func byList(options string) syncer {
	return func(t *testing.T, e *endpoint, r request) ([]string, *stream) {
		page := e.read(t, r.where(options))
		names := page.names()
		for page.Metadata.Continue != "" {
			page = e.read(t, r.where(options).where("continue="+page.Metadata.Continue))
			names = append(names, page.names()...)
		}
		return sorted(names), e.watch(t, r.where("watch=true").where(bookmarks).from(page.Metadata.ResourceVersion))
	}
}

func TestShortcutsOfALargeFleet(t *testing.T) {
	t.Parallel()
	f := newLargeFleet(t)
	isNextPage := func(r sentRequest) bool { return r.Has("continue") }
	// The watches stay open until the end, because one that has closed holds up moves.
	f.checkBytes(t)
	f.checkChangesDuringARead(t, "list", byList(asInformer), sentRequest.isFetch, 0)
	f.checkChangesDuringARead(t, "watchlist", byWatchList, sentRequest.isFetch, 0)
	f.checkChangesDuringARead(t, "pages", byList("limit=100"), isNextPage, 3)
	f.checkFallbacks(t)
	f.checkRereadOfAnotherVersion(t)
	f.checkShardSelector(t)
	f.checkPermissions(t)
	f.checkSharedFetches(t)

	// The shard is no longer small.
	f.checkChangesDuringARead(t, "large", byWatchList, func(r sentRequest) bool { return r.Has("watch") && !r.Has("sendInitialEvents") }, 1)
	f.checkChangesBeforeTheList(t)
	f.checkAMoveWaitsForTheList(t)
	f.checkBrokenList(t)
	f.checkOldAPIServer(t)
}

// checkChangesDuringARead changes, relinks, deletes and moves objects while a read is held up. The client
// must get the objects as they were when the read began, and then each change.
func (f *largeFleet) checkChangesDuringARead(t *testing.T, set string, read syncer, holdAt func(sentRequest) bool, fullReads int) {
	t.Log("changes during a read:", set)
	// These names come last in a list, after the first page.
	name := func(fate string) string { return "z-" + set + "-" + fate }
	arrives := f.root(t, "theirs-"+set, f.canary)
	f.stable.waitKnows(t, arrives, harness.Canary)
	changed, deleted, leaves := f.child(name("changed"), "mine", set), f.child(name("deleted"), "mine", set), f.child(name("leaves"), "mine", set)
	joins, moves := f.child(name("joins"), "theirs", set), f.child(name("moves"), arrives.GetName(), set)
	f.Create(t, changed, deleted, leaves, joins, moves)
	ofSet := func(matches func(sentRequest) bool) func(sentRequest) bool {
		return func(r sentRequest) bool { return strings.Contains(r.Get("labelSelector"), ","+set+")") && matches(r) }
	}
	reached, release := f.pauseAt(t, ofSet(holdAt))

	var names []string
	var watch *stream
	var reader errgroup.Group
	reader.Go(func() error {
		names, watch = read(t, f.stable.endpoint, f.children(set))
		return nil
	})
	reached()
	f.touch(t, changed)
	harness.Check(t, f.Client.Delete(t.Context(), deleted))
	f.Patch(t, leaves, f.linkTo("theirs"))
	f.Patch(t, joins, f.linkTo("mine"))
	f.Create(t, f.child(name("new"), "mine", set))
	f.route(t, arrives, harness.Stable)
	f.WaitShard(t, f.rules, arrives, harness.Stable)
	if set != "pages" { // Between two pages a list holds up moves only briefly.
		harness.Consistently(t, 2*longEnough, "the root waits for the read that lacks its child", func() error {
			return f.stable.answers(t.Context(), get(f.widgets(arrives.GetName())), http.StatusNotFound)
		})
	}
	release()
	harness.Check(t, reader.Wait())
	if watch == nil {
		t.FailNow()
	}

	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "other-") })
	changes := []string{"ADDED " + name("joins"), "ADDED " + name("new"), "DELETED " + name("deleted"), "DELETED " + name("leaves"), "MODIFIED " + name("changed")}
	// The child that moves is in the read if the proxy looked at it after the move, and otherwise comes later.
	if i := slices.Index(names, name("moves")); i >= 0 {
		names = slices.Delete(names, i, i+1)
	} else {
		changes = append(changes, "ADDED "+name("moves"))
	}
	f.checkSent(t, fullReads, "reads of every object", ofSet(sentRequest.isFull))
	checkEqual(t, names, name("changed"), name("deleted"), name("leaves"))
	watch.expectAnyOrder(t, sorted(changes)...)
	f.stable.waitOpen(t, arrives)
	f.stable.checkNoRelist(t)
	f.move(t, arrives, harness.Canary)
}

// checkBytes compares what the shortcuts bring with the API server's own answers, in each format.
func (f *largeFleet) checkBytes(t *testing.T) {
	f.Create(t, f.child("a", "mine", "bytes"), f.child("b", "", "bytes"))
	f.observe(nil)
	roots := get("/apis/" + f.kind.Group + "/v1/widgets")
	for _, read := range []struct {
		all, visible request
		objects      int
	}{{f.children("bytes"), f.only("bytes"), 2}, {roots, roots.where("fieldSelector=metadata.name%3Dmine"), 1}} {
		all, visible := read.all, read.visible
		for _, format := range []struct{ list, watch string }{
			{asJSON, asJSON}, {asProtobuf + "," + asJSON, asProtobuf + "," + asJSON},
			{asJSON + metadataListOnly, asJSON + metadataOnly}, {asProtobuf + metadataListOnly, asProtobuf + metadataOnly},
		} {
			got, want := f.stable.expect(t, all.where(asInformer).as(format.list), http.StatusOK), f.direct.expect(t, visible.as(format.list), http.StatusOK)
			checkEqual(t, listParts(t, got), listParts(t, want)...)

			initial := f.stable.rawInitialEvents(t, all.as(format.watch))
			direct := f.direct.rawInitialEvents(t, visible.as(format.watch))
			if checkEqual(t, initial, direct...); len(initial) != read.objects {
				t.Errorf("as %s, got %d objects, want %d", format.watch, len(initial), read.objects)
			}
		}
	}
	f.checkSent(t, 0, "reads of every object", sentRequest.isFull)
}

// listParts returns a list's content type, its type, and the bytes of its items.
func listParts(t *testing.T, answer response) []string {
	t.Helper()
	parts := []string{answer.header.Get("Content-Type")}
	if encoded, isProtobuf := bytes.CutPrefix(answer.body, []byte("k8s\x00")); isProtobuf {
		var envelope runtime.Unknown
		harness.Check(t, envelope.Unmarshal(encoded))
		_, _, listMeta := protowire.ConsumeField(envelope.Raw)
		return append(parts, envelope.APIVersion, envelope.Kind, string(envelope.Raw[listMeta:]))
	}
	var list struct {
		metav1.TypeMeta
		Items []json.RawMessage
	}
	harness.Check(t, json.Unmarshal(answer.body, &list))
	parts = append(parts, list.APIVersion, list.Kind)
	for _, item := range list.Items {
		parts = append(parts, string(bytes.TrimSpace(item)))
	}
	return parts
}

// rawInitialEvents returns the bytes of the objects that a WatchList starts with, sorted.
func (e *endpoint) rawInitialEvents(t *testing.T, r request) (objects []string) {
	t.Helper()
	s := e.watch(t, r.where("watch=true").where(watchList))
	for next := s.next(t); !next.endsInitialEvents(); next = s.next(t) {
		objects = append(objects, string(next.raw))
	}
	return sorted(objects)
}

// checkShardSelector expects no shortcut, because the proxy would not write the metadata that such a list has.
func (f *largeFleet) checkShardSelector(t *testing.T) {
	f.Create(t, f.child("ranged", "mine", "ranges"))
	f.observe(nil)
	list := f.children("ranges").where(asInformer).where("shardSelector=" + url.QueryEscape(wholeRange))
	checkEqual(t, f.stable.read(t, list).names(), "ranged")
	f.checkSent(t, 1, "requests", func(r sentRequest) bool { return strings.Contains(r.Get("labelSelector"), "ranges") })
}

// checkPermissions reads with no more permission than each request needs directly, and with less.
func (f *largeFleet) checkPermissions(t *testing.T) {
	f.Create(t, f.child("permitted", "mine", "verbs"))
	f.observe(nil)
	caller := func(verb string) *endpoint {
		account := f.ServiceAccount(t, f.namespace, verb, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{verb}})
		direct, allowed := newEndpoint(t, account), get(f.configMaps()).where("timeoutSeconds=1&watch="+fmt.Sprint(verb == "watch"))
		harness.Eventually(t, "the role is in force", func() error { return direct.answers(t.Context(), allowed, http.StatusOK) })
		config := rest.CopyConfig(f.stable.Config)
		config.BearerToken = account.BearerToken
		return newEndpoint(t, config)
	}
	lister, watcher := caller("list"), caller("watch")
	list, watch := f.children("verbs").where(asInformer), f.children("verbs").where("watch=true").where(watchList)
	checkEqual(t, lister.read(t, list).names(), "permitted")
	f.checkSent(t, 0, "reads of every object", sentRequest.isFull)
	checkEqual(t, watcher.watch(t, watch).initial(t), "permitted")
	lister.expect(t, f.children("verbs,refused").where("watch=true").where(watchList), http.StatusForbidden)
	watcher.expect(t, f.children("verbs,refused").where(asInformer), http.StatusForbidden)
}

// checkSharedFetches moves a unit with many children, and then enough units that the shard is no longer small.
// The watch of checkPermissions must follow too, or the fence would stay shut.
func (f *largeFleet) checkSharedFetches(t *testing.T) {
	root := f.root(t, "theirs-parent", f.canary)
	var added []string
	for i := range 20 {
		name := fmt.Sprintf("sibling-%02d", i)
		f.Create(t, f.child(name, root.GetName(), "siblings"))
		added = append(added, "ADDED "+name)
	}
	_, watch := byWatchList(t, f.stable.endpoint, f.children("siblings"))
	f.observe(nil)
	f.move(t, root, harness.Stable)
	watch.expectAnyOrder(t, added...)
	f.checkSent(t, 1, "requests for the 20 children", func(r sentRequest) bool {
		return strings.Contains(r.Get("labelSelector"), "siblings") && r.Get("resourceVersion") == "0"
	})

	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = slices.Insert(spec.Rules, 0, rules.Rule{Name: "ten", Match: rules.Match{Names: []string{"theirs-20?"}}, Shard: harness.Stable})
	})
	added = nil
	for i := 200; i < otherRoots; i++ {
		added = append(added, fmt.Sprint("ADDED other-", i))
		f.stable.waitOpen(t, f.kind.New(f.namespace, fmt.Sprint("theirs-", i)))
	}
	watch.expectAnyOrder(t, added...)
}

// checkChangesBeforeTheList makes the list behind a WatchList newer than its probe. The bookmark and the watch must follow the list.
func (f *largeFleet) checkChangesBeforeTheList(t *testing.T) {
	for set, accept := range map[string]string{"json": asJSON, "protobuf": asProtobuf} {
		late := f.child("late-"+set, "mine", set)
		f.observe(func(_ http.ResponseWriter, _ *http.Request, sent sentRequest) bool {
			if !sent.Has("watch") && strings.HasSuffix(sent.Get("labelSelector"), "set="+set) {
				if err := f.Client.Create(t.Context(), late.DeepCopy()); err != nil {
					t.Error(err)
				}
				// A consistent list waits until the watch cache has the object.
				_ = f.direct.answers(t.Context(), f.only(set), http.StatusOK)
			}
			return false
		})
		s := f.stable.watch(t, f.only(set).where("watch=true").where(watchList).as(accept))
		added := s.expect(t, "ADDED "+late.Name)[0]
		if end := s.next(t); !end.endsInitialEvents() || resourceversion.Parse(end.Metadata.ResourceVersion) < resourceversion.Parse(added.Metadata.ResourceVersion) {
			t.Errorf("the initial events end with %s, after %s", end.json, added.json)
		}
		harness.Check(t, f.Client.Delete(t.Context(), late))
		s.expect(t, "DELETED "+late.Name)
	}
}

// checkAMoveWaitsForTheList holds up the list behind a WatchList, as a queue in the API server would.
func (f *largeFleet) checkAMoveWaitsForTheList(t *testing.T) {
	root := f.root(t, "theirs-queued", f.canary)
	f.Create(t, f.child("queued", root.GetName(), "queued"))
	reached, release := f.pauseAt(t, func(r sentRequest) bool {
		return !r.Has("watch") && strings.HasSuffix(r.Get("labelSelector"), "set=queued")
	})
	opened := make(chan *stream, 1)
	go func() {
		defer close(opened)
		opened <- f.stable.watch(t, f.only("queued").where("watch=true").where(watchList))
	}()
	reached()
	f.route(t, root, harness.Stable)
	f.WaitShard(t, f.rules, root, harness.Stable)
	harness.Consistently(t, 4*longEnough, "the root waits for the list", func() error {
		return f.stable.answers(t.Context(), get(f.widgets(root.GetName())), http.StatusNotFound)
	})
	release()
	if s := <-opened; s != nil {
		checkEqual(t, s.initial(t), "queued")
	}
	f.stable.waitOpen(t, root)
}

// checkOldAPIServer makes the API server say that it is one whose consistent lists come from etcd.
func (f *largeFleet) checkOldAPIServer(t *testing.T) {
	pretend := func() {
		observing := *f.relay.intercept.Load()
		f.relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/version" {
				_, _ = io.WriteString(w, `{"gitVersion":"v1.30.3"}`)
			}
			return r.URL.Path == "/version" || observing(w, r)
		}))
	}
	f.stable.Stop(t)
	f.observe(nil)
	pretend()
	f.stable.Start(t)
	f.stable.WaitReady(t)
	for _, lags := range []bool{false, true} {
		f.observe(func(_ http.ResponseWriter, r *http.Request, sent sentRequest) bool {
			if lags && sent.Get("resourceVersionMatch") == "NotOlderThan" {
				<-r.Context().Done()
				return true
			}
			return false
		})
		pretend()
		set := fmt.Sprint("lags-", lags)
		latest := f.child(set, "mine", set)
		f.Create(t, latest)
		if names := f.stable.read(t, f.children(set).where(asInformer)).names(); !slices.Contains(names, set) {
			t.Errorf("the list lacks the latest object: %v", names)
		}
		f.checkSent(t, 1, "lists that cannot be stale", func(r sentRequest) bool {
			if lags {
				return r.isFull() && !r.Has("resourceVersion")
			}
			return r.isFull() && resourceversion.Parse(r.Get("resourceVersion")) >= resourceversion.Parse(latest.ResourceVersion)
		})
	}
}
