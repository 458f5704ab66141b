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
	r.Moved(5)
	return r
}

func listSecrets(r *Registry) {
	v := &view{query: secrets, wake: make(chan struct{}, 1), state: newState(), vacant: true, dirty: map[assignments.Ref]struct{}{}}
	r.mu.Lock()
	r.views = append(r.views, v)
	r.mu.Unlock()
	r.accepted(v)
	r.finishPage(v, listVersion, "")
}

func claimSecrets(r *Registry) *view {
	return r.resume(context.Background(), secrets, listVersion, "peer").view
}

func watchSecrets(r *Registry) *view {
	listSecrets(r)
	v := claimSecrets(r)
	r.connect(v, "peer", "", func(error) {})
	r.steady(v)
	return v
}

// resumedSecrets is a watch whose client has shown that it comes back.
func resumedSecrets(r *Registry) *view {
	r.disconnect(watchSecrets(r), finished, true, nil)
	v := claimSecrets(r)
	r.connect(v, "peer", "", func(error) {})
	return v
}

// held is how long the views keep a gained root fenced, and how long its guard refuses every attempt.
type held struct{ fence, guard time.Duration }

func holds(r *Registry) (got held) {
	began, receipts := time.Now(), r.Deliver(context.Background(), rootRef("x"), assignments.KnownChildren)
	receipts.AwaitPrompt()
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
		"a list": {listSecrets, held{listCountsFor, listCountsFor}},
		"a list whose watch met a passing failure": {func(r *Registry) {
			listSecrets(r)
			time.Sleep(time.Second)
			r.abandon(claimSecrets(r), true, true)
		}, held{parkedFor, parkedFor}},
		"a list whose watch is forbidden": {func(r *Registry) {
			listSecrets(r)
			r.abandon(claimSecrets(r), true, false)
		}, held{listCountsFor, listCountsFor}},
		"a watch that its client closed": {func(r *Registry) { r.disconnect(resumedSecrets(r), cut, true, nil) }, held{overdueAfter, parkedFor}},
		"a watch that never came back":   {func(r *Registry) { r.disconnect(watchSecrets(r), finished, true, nil) }, held{overdueAfter, parkedFor}},
		"a watch that always came back":  {func(r *Registry) { r.disconnect(resumedSecrets(r), finished, true, nil) }, held{parkedFor, parkedFor}},
		"a watch that was closed a while ago": {func(r *Registry) {
			r.disconnect(watchSecrets(r), cut, true, nil)
			time.Sleep(time.Minute)
		}, held{0, parkedFor - time.Minute}},
		"a watch of another root's children": {func(r *Registry) {
			v := watchSecrets(r)
			v.ofRoot = "y"
			r.disconnect(v, cut, true, nil)
		}, held{}},
		"a watch whose resume is refused for good": {func(r *Registry) {
			r.disconnect(watchSecrets(r), cut, true, nil)
			time.Sleep(time.Minute)
			r.abandon(claimSecrets(r), true, false)
		}, held{0, parkedFor - time.Minute}},
		"a watch that another replaces": {func(r *Registry) {
			r.disconnect(resumedSecrets(r), finished, false, nil)
			time.AfterFunc(time.Minute, func() {
				_, waiters, _ := r.takeInbox(watchSecrets(r)) // as its stream would
				for _, w := range waiters {
					w.finish()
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
		"one that may have been a one-off": {watchSecrets, held{overdueAfter, parkedFor}},
		"one that always came back":        {resumedSecrets, held{parkedFor, parkedFor}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "watches")
				test.open(openRegistry(t, path))
				restarted := openRegistry(t, path)
				if found := restarted.resume(t.Context(), secrets, listVersion, "peer"); found.view != nil || found.vouched {
					t.Errorf("a resume from before the restart gives %+v", found)
				}
				if got := holds(restarted); got != test.want {
					t.Errorf("got %v, want %v", got, test.want)
				}
				synctest.Wait()
				if openRegistry(t, path).Rebuilding() {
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
		if views := openRegistry(t, path).views; len(views) != 1 || views[0].query != want {
			t.Errorf("got %+v, want one view of %+v", views, want)
		}
	})
}
