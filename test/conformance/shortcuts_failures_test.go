package conformance_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/test/harness"
)

func refuse(w http.ResponseWriter, refused bool) bool {
	if refused {
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
	}
	return refused
}

// checkFallbacks makes each step of a shortcut fail. The client must get each of its objects all the same, and only once.
func (f *largeFleet) checkFallbacks(t *testing.T) {
	f.Create(t, f.child("first", "mine", "falls"), f.child("second", "mine", "falls"))
	for step, fails := range map[string]func(sentRequest) bool{
		"probe":    func(r sentRequest) bool { return strings.Contains(r.Get("labelSelector"), "shardgate.dev/none") },
		"metadata": func(r sentRequest) bool { return r.ofMetadata },
		"fetch":    func(r sentRequest) bool { return r.Get("fieldSelector") == "metadata.name=second" },
	} {
		for way, read := range map[string]syncer{"list": byList(asInformer), "watchlist": byWatchList} {
			f.observe(func(w http.ResponseWriter, _ *http.Request, sent sentRequest) bool { return refuse(w, fails(sent)) })
			names, _ := read(t, f.stable.endpoint, f.children("falls,"+step+way))
			checkEqual(t, names, "first", "second")
			f.checkSent(t, 1, "requests that failed at the "+step+" of a "+way, fails)
			f.checkSent(t, 1, "reads of every object", sentRequest.isFull)
		}
	}

	// A small shard may see all the objects of a query. The proxy finds that out once.
	f.observe(nil)
	for range 2 {
		checkEqual(t, f.stable.read(t, f.only("falls").where(asInformer)).names(), "first", "second")
	}
	f.checkSent(t, 1, "lists of metadata", func(r sentRequest) bool { return r.ofMetadata })
	f.checkSent(t, 2, "reads of every object", sentRequest.isFull)
}

// checkRereadOfAnotherVersion has the API server answer a list of an exact version with a later one.
// The client may have objects of the first version by then, and must not take the mixture for a whole list.
func (f *largeFleet) checkRereadOfAnotherVersion(t *testing.T) {
	f.Create(t, f.child("early", "mine", "reread"))
	f.observe(func(w http.ResponseWriter, r *http.Request, sent sentRequest) bool {
		if sent.isFull() && sent.Get("resourceVersionMatch") == "Exact" {
			if err := f.Client.Create(t.Context(), f.child("late", "mine", "reread")); err != nil {
				t.Error(err)
			}
			parameters := r.URL.Query()
			parameters.Del("resourceVersion")
			parameters.Del("resourceVersionMatch")
			r.URL.RawQuery = parameters.Encode()
		}
		return refuse(w, sent.isFetch())
	})
	f.checkInitialEventsBreakOff(t, "reread", 2)
}

// checkBrokenList cuts off the list behind a WatchList. The client must not take what it got for all, and its next attempt must succeed.
func (f *largeFleet) checkBrokenList(t *testing.T) {
	f.observe(func(w http.ResponseWriter, r *http.Request, sent sentRequest) bool {
		if sent.Has("watch") {
			return false
		}
		whole := httptest.NewRecorder()
		f.relay.forward.ServeHTTP(whole, r)
		w.Header().Set("Content-Type", asJSON)
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()*3/4])
		return true
	})
	f.checkInitialEventsBreakOff(t, "broken", 10)
}

// checkInitialEventsBreakOff expects a WatchList to end before its closing bookmark, and the next one to bring so many objects.
func (f *largeFleet) checkInitialEventsBreakOff(t *testing.T, set string, objects int) {
	broken := f.stable.watch(t, f.children(set).where("watch=true&timeoutSeconds=60").where(watchList))
	for e, open := broken.receive(t); open; e, open = broken.receive(t) {
		if e.EventType != watch.Added {
			t.Fatalf("got %v before all the objects", e)
		}
	}
	if names, _ := byWatchList(t, f.stable.endpoint, f.children(set)); len(names) != objects {
		t.Errorf("got %v, want %d objects", names, objects)
	}
}

// A short watch for each object would add to the load of an API server that has just asked for less.
func TestAThrottledFetchIsRepeatedAsAList(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, children.initial(t))

	var lists, watches atomic.Int32
	relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		switch parameters := r.URL.Query(); {
		case !strings.HasSuffix(r.URL.Path, "/configmaps") || parameters.Get("resourceVersion") != "0":
			return false
		case parameters.Has("watch"):
			watches.Add(1)
			return false
		}
		return refuse(w, lists.Add(1) <= 2)
	}))
	f.move(t, theirs, harness.Stable)
	children.expect(t, "ADDED child")
	if lists.Load() != 3 || watches.Load() != 0 {
		t.Errorf("the child was fetched with %d lists and %d watches, want 3 and 0", lists.Load(), watches.Load())
	}
}
