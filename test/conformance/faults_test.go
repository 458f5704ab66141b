package conformance_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestAnAPIServerThatDropsConnectionsAndRestarts(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, controlplane.Options{APIServerFlags: []string{featureGates, "--goaway-chance=0.02"}})
	// A controller exits when its leader lease lapses, and no kubelet is here to start it again.
	cluster.StartController(t, "--leader-elect-lease-duration=10m")
	f := planFleet(t, cluster)
	f.start(t)
	mine, theirs := f.pair(t)

	t.Run("1,000 creates under GOAWAY", func(t *testing.T) {
		const count = 1000
		var creates errgroup.Group
		creates.SetLimit(8)
		for i := range count {
			// With a generated name, a create that is sent twice makes two objects.
			secret := corev1.Secret{ObjectMeta: f.meta("", "mine")}
			secret.GenerateName = fmt.Sprintf("secret-%d-", i)
			creates.Go(func() error {
				return f.stable.answers(t.Context(), post(f.core("secrets"), encode(secret)), http.StatusCreated)
			})
		}
		harness.Check(t, creates.Wait())
		if stored := f.direct.read(t, get(f.core("secrets")).as(asProtobuf)).Items; len(stored) != count {
			t.Errorf("%d creates made %d objects", count, len(stored))
		}
	})

	t.Run("restart", func(t *testing.T) {
		f.Create(t, f.configMap("own", "mine"), f.configMap("hidden", "theirs"))
		all := watchOf(f.configMaps()).where(watchList)
		first := f.stable.watch(t, all)
		checkEqual(t, first.initial(t), "own")

		f.APIServer.Kill()
		first.rest(t)
		if answer := f.stable.do(t, get(f.configMaps("own"))); answer.code < http.StatusInternalServerError {
			t.Errorf("with no API server a get gives %d: %s", answer.code, answer.body)
		}
		harness.Check(t, f.StartAPIServer(t.Context()))

		// The new API server's cache starts past the old resume point, so it makes clients list again.
		harness.Eventually(t, "the proxy answers", func() error { return f.stable.answers(t.Context(), get(f.configMaps()), http.StatusOK) })
		second := f.stable.watch(t, all)
		checkEqual(t, second.initial(t), "own")
		f.stable.waitOpen(t, mine)
		f.move(t, theirs, harness.Stable)
		second.expect(t, "ADDED hidden")
	})
}

func TestThrottling(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	_, theirs := f.pair(t)
	pod, child := f.pod("owner", "theirs"), f.configMap("child", "")
	f.Create(t, pod)
	child.OwnerReferences = ownedBy("v1", "Pod", pod)
	f.Create(t, child)
	requestsFor := func(resource string) func(*http.Request) bool {
		return func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/"+resource) }
	}

	t.Run("reaches the client as it is", func(t *testing.T) {
		defer relay.throttle(requestsFor("secrets"))()
		secrets := f.core("secrets")
		for _, r := range []request{get(secrets), watchOf(secrets), get(secrets + "/a"), post(secrets, `{"metadata":{"name":"a"}}`), remove(secrets + "/a"), remove(secrets)} {
			if wait := f.stable.expect(t, r, http.StatusTooManyRequests).header.Get("Retry-After"); wait != "1" {
				t.Errorf("%s: Retry-After is %q", r, wait)
			}
		}
	})

	t.Run("of an owner's lookup is never a guess", func(t *testing.T) {
		stop := relay.throttle(requestsFor("pods"))
		var requests errgroup.Group
		for _, r := range []request{get(f.configMaps()), get(f.configMaps("child")), remove(f.configMaps("child"))} {
			// Neither shown nor hidden: a 404 would be a guess, too.
			requests.Go(func() error { return f.stable.answers(t.Context(), r, http.StatusServiceUnavailable) })
		}
		harness.Check(t, requests.Wait())
		if stop() == 0 {
			t.Error("no lookup was throttled")
		}
		f.checkUnchanged(t, child)
	})

	t.Run("of a move delays it", func(t *testing.T) {
		children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
		checkEqual(t, children.initial(t))
		stop := relay.throttle(requestsFor("configmaps"))
		f.route(t, theirs, harness.Stable)
		f.WaitShard(t, f.rules, theirs, harness.Stable)
		harness.Consistently(t, 2*longEnough, "the root is hidden and its fence is shut", func() error {
			return f.stable.answers(t.Context(), patch(f.widgets("theirs"), mergePatch, "{}"), http.StatusNotFound)
		})
		if stop() == 0 {
			t.Error("no read was throttled")
		}
		children.expect(t, "ADDED child")
		f.stable.waitOpen(t, theirs)
	})
}

func TestACleanStopDrainsAndReleases(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	mine := f.root(t, "mine", f.stable)
	changes := f.stable.watch(t, watchOf(f.configMaps()))
	released := func() error {
		var leases coordinationv1.LeaseList
		harness.Check(t, f.Client.List(t.Context(), &leases, client.MatchingLabels{rules.RulesLabel: f.rules, proxylease.ShardLabel: harness.Stable}))
		if len(leases.Items) > 0 {
			return errors.New("the proxy's Lease is still there")
		}
		return nil
	}

	reached, release := relay.hold(t, func(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Path == f.core("pods") })
	answered, exited := make(chan error, 1), make(chan int, 1)
	go func() {
		answered <- f.stable.answers(t.Context(), post(f.core("pods"), encode(f.pod("last", "mine"))), http.StatusCreated)
	}()
	reached()
	go func() { exited <- f.stable.Stop(t) }()
	harness.Consistently(t, longEnough, "the proxy keeps its Lease while a write is in flight", func() error {
		if released() == nil {
			return errors.New("it is gone")
		}
		return nil
	})
	release()
	harness.Check(t, <-answered)
	if code := <-exited; code != 0 {
		t.Errorf("the proxy exited with code %d", code)
	}
	harness.Check(t, released())
	changes.rest(t)
	f.move(t, mine, harness.Canary)
}
