package rollout

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// relay stands between the controller and the API server, and can disturb its watches and lists of Databases.
type relay struct {
	// stuck holds back what they bring. failing ends them at their next event, and refuses new ones.
	stuck, failing atomic.Bool
	// slowLists holds back the answers to lists of whole Databases, and failingLists refuses them. lists counts those answered.
	slowLists, failingLists atomic.Bool
	lists                   atomic.Int32
	kubeconfig              string
}

func startRelay(t *testing.T, c *harness.Cluster) *relay {
	r := &relay{}
	target, err := url.Parse(c.Config.Host)
	harness.Check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(c.Config)
	harness.Check(t, err)
	watchesRoots := func(request *http.Request) bool {
		return strings.HasSuffix(request.URL.Path, "/databases") && request.URL.Query().Has("watch")
	}
	listsRoots := func(request *http.Request) bool {
		return strings.HasSuffix(request.URL.Path, "/databases") && !watchesRoots(request) && !strings.Contains(request.Header.Get("Accept"), "PartialObjectMetadata")
	}
	forward.ModifyResponse = func(response *http.Response) error {
		if watchesRoots(response.Request) {
			response.Body = &disturbedWatch{ReadCloser: response.Body, relay: r, t: t}
		} else if listsRoots(response.Request) {
			for r.lists.Add(1); r.slowLists.Load(); {
				if !pause.For(t.Context(), 50*time.Millisecond) {
					return io.EOF
				}
			}
		}
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if watchesRoots(request) && r.failing.Load() || listsRoots(request) && r.failingLists.Load() {
			http.Error(w, "reads are out of order", http.StatusInternalServerError)
			return
		}
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.kubeconfig = harness.Kubeconfig(t, &rest.Config{Host: server.URL}, "")
	return r
}

type disturbedWatch struct {
	io.ReadCloser
	relay *relay
	t     *testing.T
}

func (w *disturbedWatch) Read(buffer []byte) (int, error) {
	n, err := w.ReadCloser.Read(buffer)
	for w.relay.stuck.Load() {
		if !pause.For(w.t.Context(), 50*time.Millisecond) {
			return 0, io.EOF
		}
	}
	if w.relay.failing.Load() {
		return 0, io.EOF
	}
	return n, err
}

func TestNoGateOpensOnHealthThatCannotBeRefreshed(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	relay := startRelay(t, c)
	c.StartController(t, "--kubeconfig="+relay.kubeconfig, "--leader-elect-lease-duration=3m")
	f := newFleet(t, c, `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b", "c")
	rollout := f.start(`{validationMode: manual, steps: [{match: {names: [a]}}, {match: {names: [b]}}, {percent: 100}]}`)

	for i, outage := range []struct {
		fault      *atomic.Bool
		unit, says string
	}{{&relay.stuck, "a", "is behind"}, {&relay.failing, "b", "cannot refresh"}} {
		f.wait(exitAwaiting, "status", rollout)
		outage.fault.Store(true)
		f.setBroken(outage.unit, true, v2)
		// A confirmation from before the fault may be acted on for a moment.
		f.keepsHandovers(i+1, 4*time.Second)
		f.Patch(t, rollout, fmt.Sprintf(`{"spec":{"promote":%d}}`, i+1))
		f.waitReason(rollout, rules.ConditionReady, "HealthUnknown")
		contains(t, f.shardgate(exitCompleted, "rollout", "status", rollout.GetName()), outage.says)

		outage.fault.Store(false)
		f.waitReason(rollout, rules.ConditionReady, "WaitingForHealth")
		f.expectHandovers(i + 1)
		f.setBroken(outage.unit, false, v2)
	}
	f.wait(exitCompleted, "status", rollout)
}
