package view

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"unique"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.checks": "1500", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func rootRef(name string) assignments.Ref { return unique.Make(rules.RootReference{Name: name}) }

type change struct {
	eventType watch.EventType
	object
}

type message struct {
	eventType watch.EventType
	name      string
	version   uint64
}

// world is an API server, a shard and a client, with the view under test between them.
type world struct {
	log     []change // log[i] has version i+1
	stored  map[string]object
	ours    map[assignments.Ref]bool
	waits   map[assignments.Ref]bool
	state   *state
	applied int // of the log, by the upstream watch

	bookmarks bool
	inTransit []message
	cache     map[string]uint64
	newest    map[string]uint64 // the highest version that the client has seen of each object
	resumeAt  uint64
	wasCut    bool
}

func (w *world) sight(links []assignments.Ref) visibility.Sight {
	sight := visibility.Sight{Chain: links, Visible: len(links) == 0}
	for _, ref := range links {
		sight.Visible, sight.Waits = sight.Visible || w.ours[ref], sight.Waits || w.waits[ref]
	}
	return sight
}

func (w *world) write(eventType watch.EventType, o object) {
	o.version = uint64(len(w.log) + 1)
	w.log = append(w.log, change{eventType, o})
	if w.stored[o.name] = o; eventType == watch.Deleted {
		delete(w.stored, o.name)
	}
}

func (w *world) relist() {
	w.write(watch.Bookmark, object{}) // the rest of the cluster goes on
	delete(w.stored, "")
	w.state, w.cache, w.inTransit = newState(), map[string]uint64{}, nil
	for _, name := range slices.Sorted(maps.Keys(w.stored)) {
		o := w.stored[name]
		if w.state.recordListed(o, w.sight(o.Links)); w.sight(o.Links).Visible {
			w.cache[name], w.newest[name] = o.version, o.version
		}
	}
	w.applied, w.resumeAt, w.state.position = len(w.log), uint64(len(w.log)), uint64(len(w.log))
	w.state.recordPosition()
}

func (w *world) bookmark() {
	if w.bookmarks {
		w.state.recordPosition()
		w.inTransit = append(w.inTransit, message{watch.Bookmark, "", w.state.position})
	}
}

func (w *world) relay() {
	next := w.log[w.applied]
	w.applied++
	if next.eventType == watch.Bookmark {
		w.state.position = next.version
		w.bookmark()
	} else if out := w.state.observe(next.eventType, next.object, w.sight(next.Links)); out != "" {
		w.inTransit = append(w.inTransit, message{out, next.name, next.version})
	}
}

func (w *world) reconsider() {
	for _, e := range slices.Collect(maps.Keys(w.state.stale)) {
		if stored := w.log[e.version-1]; !slices.Equal(e.links(), stored.Links) {
			panic(fmt.Sprintf("%s has the links %v, want %v", e.key(), e.links(), stored.Links))
		}
		w.state.reevaluate(e, w.sight(e.links()))
	}
}

func (w *world) fetch(t *rapid.T, name string) {
	o, exists := w.stored[name]
	e := w.state.find("", name)
	if !exists || e == nil {
		return
	}
	if out := w.state.inject(e, o.version); out != "" {
		if o.version > uint64(w.applied) {
			t.Fatalf("injected %s at %d, ahead of the stream at %d", name, o.version, w.applied)
		}
		w.inTransit = append(w.inTransit, message{out, name, o.version})
		w.bookmark()
	}
}

func (w *world) receive(t *rapid.T) {
	next := w.inTransit[0]
	w.inTransit, w.resumeAt = w.inTransit[1:], next.version
	if next.eventType == watch.Bookmark {
		return
	}
	if next.version < w.newest[next.name] {
		t.Fatalf("%v takes the object back from version %d", next, w.newest[next.name])
	}
	w.newest[next.name] = next.version
	// After a cut an event may be repeated, because the proxy cannot know that it arrived.
	if _, has := w.cache[next.name]; !w.wasCut && has == (next.eventType == watch.Added) {
		t.Fatalf("%v came to a client whose cache is %v", next, w.cache)
	}
	if w.cache[next.name] = next.version; next.eventType == watch.Deleted {
		delete(w.cache, next.name)
	}
}

func (w *world) resume(t *rapid.T, end connectionEnd) {
	for end != cut && len(w.inTransit) > 0 {
		w.receive(t)
	}
	w.inTransit, w.wasCut = nil, w.wasCut || end != received
	switch _, _, match := w.state.history.locate(w.resumeAt, end); {
	case match == exact:
		w.state.rewind(w.resumeAt, end)
		w.applied = int(w.state.position)
		w.reconsider()
	case end != cut:
		t.Fatalf("a client that has read everything must relist to resume from %d", w.resumeAt)
	default:
		w.relist()
	}
}

func (w *world) settle(t *rapid.T, names []string) {
	for ref := range w.waits {
		delete(w.waits, ref)
		w.state.markStale(ref)
	}
	w.reconsider()
	for w.applied < len(w.log) {
		w.relay()
	}
	for _, name := range names {
		w.fetch(t, name)
	}
	for len(w.inTransit) > 0 {
		w.receive(t)
	}
	want := map[string]uint64{}
	for name, o := range w.stored {
		if w.sight(o.Links).Visible {
			want[name] = o.version
		}
	}
	if diff := cmp.Diff(want, w.cache); diff != "" {
		t.Fatalf("the client's cache is not the shard's objects (-want +got):\n%s", diff)
	}
	if len(w.state.entries) != len(w.stored) || len(w.state.owed)+len(w.state.owedByRef) > 0 {
		t.Fatalf("at rest the view has %d entries for %d objects, and owes %d", len(w.state.entries), len(w.stored), len(w.state.owed))
	}
}

func TestClientConvergesAcrossMovesAndDisconnects(t *testing.T) {
	names, roots := []string{"a", "b", "c"}, []assignments.Ref{rootRef("x"), rootRef("y")}
	anyName, anyRoot := rapid.SampledFrom(names), rapid.SampledFrom(roots)
	anyLinks := rapid.SampledFrom([][]assignments.Ref{nil, roots[:1], roots[1:], roots})
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			stored: map[string]object{}, ours: map[assignments.Ref]bool{}, waits: map[assignments.Ref]bool{}, newest: map[string]uint64{},
			bookmarks: rapid.Bool().Draw(t, "bookmarks"),
		}
		w.relist()
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				name, eventType := anyName.Draw(t, "name"), watch.Modified
				o, exists := w.stored[name]
				if !exists {
					o, eventType = object{name: name, Subject: visibility.Subject{UID: strconv.Itoa(len(w.log))}}, watch.Added
				}
				o.Links = anyLinks.Draw(t, "links")
				w.write(eventType, o)
			},
			"delete": func(t *rapid.T) {
				if o, exists := w.stored[anyName.Draw(t, "name")]; exists {
					w.write(watch.Deleted, o)
				}
			},
			"bookmark": func(*rapid.T) { w.log = append(w.log, change{watch.Bookmark, object{version: uint64(len(w.log) + 1)}}) },
			"move": func(t *rapid.T) {
				root := anyRoot.Draw(t, "root")
				w.ours[root], w.waits[root] = rapid.Bool().Draw(t, "ours"), rapid.IntRange(0, 3).Draw(t, "waits") == 3
				w.state.markStale(root)
				w.reconsider()
			},
			"relay": func(t *rapid.T) {
				for range rapid.IntRange(0, len(w.log)-w.applied).Draw(t, "events") {
					w.relay()
				}
			},
			"fetch": func(t *rapid.T) { w.fetch(t, anyName.Draw(t, "name")) },
			"receive": func(t *rapid.T) {
				for range rapid.IntRange(0, len(w.inTransit)).Draw(t, "messages") {
					w.receive(t)
				}
			},
			"resume": func(t *rapid.T) {
				w.resume(t, rapid.SampledFrom([]connectionEnd{received, finished, cut}).Draw(t, "end"))
			},
		})
		w.settle(t, names)
	})
}

func TestResumeFromBeforeTheHistoryIsRefused(t *testing.T) {
	s := newState()
	s.position = 1
	s.recordPosition()
	for version := range uint64(3 * historyLength) {
		s.observe(watch.Modified, object{name: "a", version: version + 2}, visibility.Sight{Visible: true})
	}
	for version, want := range map[uint64]resumeMatch{1: ambiguous, 3 * historyLength: exact, 9 * historyLength: unrelated} {
		if _, _, got := s.history.locate(version, cut); got != want {
			t.Errorf("locate(%d) = %v, want %v", version, got, want)
		}
	}
}
