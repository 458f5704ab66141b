package conformance_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/internal/test/harness"
)

// Every kind of watch is open at once, and each must see the same life: a start, changes, a loss and a gain.
func TestEveryKindOfWatch(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hidden, own := f.populate(t)
	mover, visitor := f.root(t, "mover", f.stable), f.configMap("visitor", "mover")
	f.Create(t, visitor)
	want := append(slices.Clone(stableSees), "visitor")

	all := watchOf(f.configMaps())
	requests := map[string]request{
		"JSON":              all.where(bookmarks),
		"protobuf":          all.where(bookmarks).as(asProtobuf),
		"no bookmarks":      all,
		"metadata JSON":     all.where(bookmarks).as(asJSON + metadataOnly),
		"metadata protobuf": all.where(bookmarks).as(asProtobuf + metadataOnly),
		"Table":             all.where(bookmarks).as(asTable),
		"Table None":        all.where(bookmarks).as(asTable).where("includeObject=None"),
		"Table Object":      all.as(asTable).where("includeObject=Object"),
		"legacy path":       get("/api/v1/watch/namespaces/" + f.namespace + "/configmaps"),
		"watch=":            get(f.configMaps()).where("watch="),
		"watch=no":          get(f.configMaps()).where("watch=no"),
		"all namespaces":    watchOf("/api/v1/configmaps").where("fieldSelector=metadata.namespace%3D" + f.namespace),
		"label selector":    all.where("labelSelector=%21absent"),
		"WatchList":         all.where(watchList),
		"WatchList Table":   all.where(watchList).as(asTable),
		"WatchList proto":   all.where(watchList).as(asProtobuf),
	}
	streams := map[string]*stream{}
	for name, r := range requests {
		streams[name] = f.stable.watch(t, r)
	}
	for _, name := range []string{"JSON", "protobuf", "Table", "no bookmarks"} {
		requests["WebSocket "+name] = requests[name]
		streams["WebSocket "+name] = f.stable.watchWebSocket(t, requests[name])
	}
	byName := f.stable.watch(t, get("/api/v1/watch/namespaces/"+f.namespace+"/configmaps/a-theirs"))
	unselected := f.stable.watch(t, all.where("labelSelector="+f.kind.ChildLabel()+"%3Dmine"))
	unselected.expect(t, "ADDED labelled")

	each := func(phase string, check func(*testing.T, request, *stream)) {
		for name, s := range streams {
			t.Run(phase+"/"+name, func(t *testing.T) { check(t, requests[name], s) })
		}
	}
	each("start", func(t *testing.T, r request, s *stream) {
		if r.asks(watchList) {
			checkEqual(t, s.initial(t), want...)
			return
		}
		var names []string
		for i := range want {
			e := s.change(t)
			names = append(names, e.names()...)
			checkShape(t, r, e, i == 0)
		}
		checkEqual(t, sorted(names), want...)
	})

	f.touch(t, hidden)
	f.touch(t, own)
	each("change", func(t *testing.T, r request, s *stream) { checkShape(t, r, s.expect(t, "MODIFIED labelled")[0], false) })

	f.move(t, mover, harness.Canary)
	each("loss", func(t *testing.T, r request, s *stream) { checkInjected(t, r, s, "DELETED visitor") })
	f.touch(t, visitor)
	f.move(t, mover, harness.Stable)
	each("gain", func(t *testing.T, r request, s *stream) { checkInjected(t, r, s, "ADDED visitor") })

	harness.Check(t, f.Client.Delete(t.Context(), hidden))
	harness.Check(t, f.Client.Delete(t.Context(), own))
	each("end", func(t *testing.T, r request, s *stream) {
		if r.asks(bookmarks) {
			s.expect(t, "DELETED labelled")
		} else if e := s.next(t); e.String() != "DELETED labelled" {
			t.Errorf("got %v", e)
		}
	})
	unselected.expect(t, "MODIFIED labelled", "DELETED labelled")
	byName.quiet(t, 0)
	f.stable.checkNoRelist(t)
}

// checkInjected takes an event of a move. A bookmark follows if, and only if, the client asked for them.
func checkInjected(t *testing.T, r request, s *stream, want string) {
	t.Helper()
	if !r.asks(bookmarks) {
		if e := s.next(t); e.String() != want {
			t.Fatalf("got %v, want %s", e, want)
		}
		return
	}
	e := s.expect(t, want)[0]
	checkShape(t, r, e, false)
	if e.Metadata.DeletionTimestamp != nil {
		t.Errorf("%v has a deletionTimestamp", e)
	}
	if bookmark := s.next(t); bookmark.EventType != watch.Bookmark || bookmark.TypeMeta != e.TypeMeta || bookmark.Metadata.ResourceVersion == "" {
		t.Errorf("after %v came %v: %s", e, bookmark, bookmark.json)
	}
}

// checkShape checks that an event has the form that its watch asked for.
func checkShape(t *testing.T, r request, e event, first bool) {
	t.Helper()
	want := "ConfigMap"
	switch r.header.Get("Accept") {
	case asJSON + metadataOnly, asProtobuf + metadataOnly:
		want = "PartialObjectMetadata"
	case asTable:
		want = "Table"
		if (len(e.ColumnDefinitions) > 0) != first || (e.Rows[0].Object == nil) != r.asks("includeObject=None") {
			t.Errorf("%v has the wrong columns or object: %s", e, e.json)
		}
	}
	if e.Kind != want {
		t.Errorf("%v is a %q, want a %s", e, e.Kind, want)
	}
}

func TestAnEmptyShard(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.root(t, "mine", f.stable)
	f.Create(t, f.configMap("child", "mine"))

	t.Run("an idle watch returns its headers at once", func(t *testing.T) {
		now := f.canary.read(t, get(f.configMaps())).Metadata.ResourceVersion
		// Nothing will ever be sent on these, so returning at all is the test.
		f.canary.watch(t, watchOf(f.configMaps()).from(now)).quiet(t, 0)
		f.canary.watch(t, watchOf(f.widgets())).quiet(t, 0)
	})

	t.Run("a WatchList ends its initial events", func(t *testing.T) {
		for _, accept := range []string{asJSON, asProtobuf, asProtobuf + metadataOnly} {
			checkEqual(t, f.canary.watch(t, watchOf(f.configMaps()).where(watchList).as(accept)).initial(t))
		}
	})

	t.Run("informers sync", func(t *testing.T) {
		for _, informer := range []cache.SharedIndexInformer{
			dynamicinformer.NewFilteredDynamicInformer(f.canary.Dynamic, f.kind.GVR(), "", 0, nil, nil).Informer(),
			informers.NewSharedInformerFactoryWithOptions(f.canary.Kube, 0, informers.WithNamespace(f.namespace)).Core().V1().ConfigMaps().Informer(),
		} {
			go informer.RunWithContext(t.Context())
			harness.Eventually(t, "the informer has synced, and is empty", func() error {
				if keys := informer.GetStore().ListKeys(); !informer.HasSynced() || len(keys) > 0 {
					return fmt.Errorf("it has %v", keys)
				}
				return nil
			})
		}
	})
}

func TestLinkChangesNeedNoRelist(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine, theirs := f.pair(t)
	child, marker := f.configMap("child", ""), f.configMap("marker", "")
	f.Create(t, child, marker)
	r := watchOf(f.configMaps()).where(watchList)
	stable, canary := f.stable.watch(t, r), f.canary.watch(t, r)
	checkEqual(t, stable.initial(t), "child", "marker")
	checkEqual(t, canary.initial(t), "child", "marker")

	ownedBy := func(owners ...*unstructured.Unstructured) string {
		patched := corev1.ConfigMap{}
		for _, owner := range owners {
			patched.OwnerReferences = append(patched.OwnerReferences, harness.OwnedBy(owner)...)
		}
		return `{"metadata":{"labels":null,"ownerReferences":` + encode(patched.OwnerReferences) + `}}`
	}
	for _, change := range []struct{ name, patch, stable, canary string }{
		{"adopted", ownedBy(mine), "MODIFIED child", "DELETED child"},
		{"passed on", ownedBy(theirs), "DELETED child", "ADDED child"},
		{"changed while hidden", `{"data":{"a":"b"}}`, "", "MODIFIED child"},
		{"split", ownedBy(mine, theirs), "ADDED child", "MODIFIED child"},
		{"released", ownedBy(), "MODIFIED child", "MODIFIED child"},
		{"labelled", f.linkTo("theirs"), "DELETED child", "MODIFIED child"},
		{"orphaned", f.linkTo("gone"), "ADDED child", "MODIFIED child"},
	} {
		t.Run(change.name, func(t *testing.T) {
			f.Patch(t, child, change.patch)
			f.touch(t, marker)
			for s, want := range map[*stream]string{stable: change.stable, canary: change.canary} {
				if want == "" {
					s.expect(t, "MODIFIED marker")
				} else {
					s.expectAnyOrder(t, want, "MODIFIED marker")
				}
			}
		})
	}
	f.stable.checkNoRelist(t)
	f.canary.checkNoRelist(t)
}
