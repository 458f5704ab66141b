package fence

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/rules"
)

// After a GOAWAY the transport sends a write again. A late resend could commit when the unit has been waited out.
func TestAWriteIsResentOnlyWhileItsJudgementIsFresh(t *testing.T) {
	for name, c := range map[string]struct {
		untilGoAway, redial time.Duration
		resent              bool
	}{
		"at once":           {resent: true},
		"a late GOAWAY":     {untilGoAway: sendWithin + time.Second},
		"a slow connection": {untilGoAway: sendWithin / 2, redial: sendWithin/2 + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resent := false
				transport := upstream.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
					trace := httptrace.ContextClientTrace(r.Context())
					trace.GetConn("")
					trace.GotConn(httptrace.GotConnInfo{})
					trace.WroteHeaders()
					time.Sleep(c.untilGoAway)
					trace.GetConn("")
					time.Sleep(c.redial)
					if err := r.Context().Err(); err != nil {
						return nil, err
					}
					resent = true
					return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(http.NoBody)}, nil
				})
				tracker := emptyTracker(t)
				w := &write{Fence: &Fence{Upstream: &upstream.Client{Multiplexed: transport}}}
				response, err := w.send(httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/", http.NoBody), tracker.BeginWrite(tracker.Epoch(), nil, nil))
				if err == nil {
					defer response.Body.Close()
				}
				if resent != c.resent || tracker.Idle() != c.resent {
					t.Errorf("resent: %v, tracking ended: %v, want both %v (%v)", resent, tracker.Idle(), c.resent, err)
				}
				if time.Sleep(proxylease.WaitOut); !tracker.Idle() {
					t.Error("the tracking outlasts the wait")
				}
			})
		})
	}
}

func emptyTracker(t *testing.T) *assignments.Tracker {
	log := slog.New(slog.DiscardHandler)
	views, err := view.NewRegistry(t.TempDir()+"/watches", func() {}, log)
	if err != nil {
		t.Fatal(err)
	}
	tracker := assignments.New("a", views.Handovers, func(rules.Links) {}, log)
	t.Cleanup(tracker.Close)
	tracker.Configure(&rules.Configuration{DefaultShard: "a"})
	return tracker
}
