package view

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"shardgate.dev/shardgate/proxy/internal/ledger"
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
	v := &view{query: secrets, wake: make(chan struct{}, 1), state: newState(), vacant: true, dirty: map[ledger.Ref]struct{}{}}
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
	r.connect(v, "peer", func(error) {})
	r.steady(v)
	return v
}

// holdsFence returns for how long the views keep a gained root fenced.
func holdsFence(r *Registry) time.Duration {
	began := time.Now()
	r.Told(context.Background(), rootRef("x"), ledger.Everyone)
	return time.Since(began)
}

func TestViewsWithoutAConnectionHoldFences(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(r *Registry)
		want    time.Duration
	}{
		"a list": {listSecrets, listCountsFor},
		"a list whose watch met a passing failure": {func(r *Registry) {
			listSecrets(r)
			time.Sleep(time.Second)
			r.abandon(claimSecrets(r), true, true)
		}, parkedFor},
		"a list whose watch is forbidden": {func(r *Registry) {
			listSecrets(r)
			r.abandon(claimSecrets(r), true, false)
		}, listCountsFor},
		"a watch that ended": {func(r *Registry) { r.disconnect(watchSecrets(r), cut, true, nil) }, parkedFor},
		"a watch whose resume is refused for good": {func(r *Registry) {
			r.disconnect(watchSecrets(r), cut, true, nil)
			time.Sleep(time.Minute)
			r.abandon(claimSecrets(r), true, false)
		}, parkedFor - time.Minute},
		"a watch that another replaces": {func(r *Registry) {
			r.disconnect(watchSecrets(r), cut, false, nil)
			time.AfterFunc(time.Minute, func() { watchSecrets(r) })
		}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := openRegistry(t, filepath.Join(t.TempDir(), "watches"))
				test.arrange(r)
				if got := holdsFence(r); got != test.want {
					t.Errorf("the fence waits %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestWatchesOutliveTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "watches")
		watchSecrets(openRegistry(t, path))
		restarted := openRegistry(t, path)
		if found := restarted.resume(t.Context(), secrets, listVersion, "peer"); found.view != nil || found.vouched {
			t.Errorf("a resume from before the restart gives %+v", found)
		}
		if got := holdsFence(restarted); got != parkedFor {
			t.Errorf("the fence waits %v, want %v", got, parkedFor)
		}
		synctest.Wait()
		if openRegistry(t, path).Rebuilding() {
			t.Error("a watch that was given up is still in the file")
		}
	})
}
