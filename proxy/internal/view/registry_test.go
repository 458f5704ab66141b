package view

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

var secrets = query{Resource: "secrets"}

const listVersion = 10

func openRegistry(t *testing.T, path string) *Registry {
	r, err := NewRegistry(path, func() {}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	t.Cleanup(synctest.Wait) // for a timer that is still writing the file
	r.Handovers.RecordMove(5)
	return r
}

func listSecrets(r *Registry) {
	v := &view{query: secrets, wake: make(chan struct{}, 1), state: newState(), mayReplace: true, inbox: inbox{changed: map[assignments.Ref]struct{}{}}}
	r.store.mu.Lock()
	r.store.views = append(r.store.views, v)
	r.store.mu.Unlock()
	r.lists.accepted(v)
	r.lists.finishPage(v, listVersion, "")
}

func claimSecrets(r *Registry) *view {
	return r.resumer.resume(context.Background(), secrets, listVersion, "peer").view
}

func watchSecrets(r *Registry) *view {
	listSecrets(r)
	v := claimSecrets(r)
	r.connections.connect(v, "peer", "", func(error) {})
	r.connections.markSynced(v)
	return v
}

// resumedSecrets is a watch whose client has shown that it comes back.
func resumedSecrets(r *Registry) *view {
	r.connections.disconnect(watchSecrets(r), finished, true, nil)
	v := claimSecrets(r)
	r.connections.connect(v, "peer", "", func(error) {})
	return v
}

// held is how long the views keep a gained root fenced, and how long its guard refuses every attempt.
type held struct{ fence, guard time.Duration }

func holds(r *Registry) (got held) {
	began, receipts := time.Now(), r.Handovers.Deliver(context.Background(), rootRef("x"), assignments.KnownChildren)
	receipts.AwaitUnlessOverdue()
	got.fence = time.Since(began)
	receipts.AwaitAll()
	got.guard = time.Since(began)
	return got
}

func TestViewsWithoutAConnectionHoldFences(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(r *Registry)
		want    held
	}{
		"a list": {listSecrets, held{listBlocksFor, listBlocksFor}},
		"a list whose watch met a passing failure": {func(r *Registry) {
			listSecrets(r)
			time.Sleep(time.Second)
			r.connections.openFailed(claimSecrets(r), true, true)
		}, held{awaitReturnFor, awaitReturnFor}},
		"a list whose watch is forbidden": {func(r *Registry) {
			listSecrets(r)
			r.connections.openFailed(claimSecrets(r), true, false)
		}, held{listBlocksFor, listBlocksFor}},
		"a watch that its client closed": {func(r *Registry) { r.connections.disconnect(resumedSecrets(r), cut, true, nil) }, held{overdueAfter, awaitReturnFor}},
		"a watch that never came back":   {func(r *Registry) { r.connections.disconnect(watchSecrets(r), finished, true, nil) }, held{overdueAfter, awaitReturnFor}},
		"a watch that always came back":  {func(r *Registry) { r.connections.disconnect(resumedSecrets(r), finished, true, nil) }, held{awaitReturnFor, awaitReturnFor}},
		"a watch that was closed a while ago": {func(r *Registry) {
			r.connections.disconnect(watchSecrets(r), cut, true, nil)
			time.Sleep(time.Minute)
		}, held{0, awaitReturnFor - time.Minute}},
		"a watch of another root's children": {func(r *Registry) {
			v := watchSecrets(r)
			v.selectedRoot = "y"
			r.connections.disconnect(v, cut, true, nil)
		}, held{}},
		"a watch whose resume is refused for good": {func(r *Registry) {
			r.connections.disconnect(watchSecrets(r), cut, true, nil)
			time.Sleep(time.Minute)
			r.connections.openFailed(claimSecrets(r), true, false)
		}, held{0, awaitReturnFor - time.Minute}},
		"a watch that another replaces": {func(r *Registry) {
			r.connections.disconnect(resumedSecrets(r), finished, false, nil)
			time.AfterFunc(time.Minute, func() {
				for _, d := range r.store.takeInbox(watchSecrets(r)).deliveries { // as its stream would
					d.finish()
				}
			})
		}, held{time.Minute, time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := openRegistry(t, filepath.Join(t.TempDir(), "watches"))
				test.arrange(r)
				if got := holds(r); got != test.want {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestWatchesOutliveTheProcess(t *testing.T) {
	for name, test := range map[string]struct {
		open func(*Registry) *view
		want held
	}{
		"one that may have been a one-off": {watchSecrets, held{overdueAfter, awaitReturnFor}},
		"one that always came back":        {resumedSecrets, held{awaitReturnFor, awaitReturnFor}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "watches")
				test.open(openRegistry(t, path))
				restarted := openRegistry(t, path)
				if found := restarted.resumer.resume(t.Context(), secrets, listVersion, "peer"); found.view != nil || found.unaffected {
					t.Errorf("a resume from before the restart gives %+v", found)
				}
				if got := holds(restarted); got != test.want {
					t.Errorf("got %v, want %v", got, test.want)
				}
				synctest.Wait()
				if openRegistry(t, path).Handovers.NeedsRelist() {
					t.Error("a watch that was given up is still in the file")
				}
			})
		})
	}
}

func TestAFileOfQueriesAloneOpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "watches")
		if err := os.WriteFile(path, []byte(`{"format":1,"state":[{"group":"apps","resource":"statefulsets","namespace":"a","labels":"b","fields":"c=d"}]}`), 0o600); err != nil {
			t.Fatal(err)
		}
		want := query{Group: "apps", Resource: "statefulsets", Namespace: "a", Labels: "b", Fields: "c=d"}
		if views := openRegistry(t, path).store.views; len(views) != 1 || views[0].query != want {
			t.Errorf("got %+v, want one view of %+v", views, want)
		}
	})
}

func TestTheWatchFileKeepsItsReleasedFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "watches")
		r := openRegistry(t, path)
		v := resumedSecrets(r)
		v.query = query{Group: "apps", Resource: "statefulsets", Namespace: "a", Labels: "b", Fields: "c=d", Shards: "e"}
		v.selectedRoot = "x"
		r.connections.file.save()
		got, err := os.ReadFile(path)
		const want = `{"format":1,"state":[{"group":"apps","resource":"statefulsets","namespace":"a","labels":"b","fields":"c=d","shards":"e","ofRoot":"x","expected":true}]}`
		if err != nil || string(got) != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	})
}
