package controller_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestASilentProxyIsWaitedOut(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	s.prompt(canary)
	began := time.Now()
	silent := s.proxy(stable, proxylease.Report{})
	silent.silence()

	s.sendAll(canary)
	s.waitDraining(root)
	s.waitShard(root, canary)
	if waited := time.Since(began); waited < proxylease.WaitOut {
		t.Errorf("granted after %v", waited)
	}
	if err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(silent.lease), silent.lease); !apierrors.IsNotFound(err) {
		t.Errorf("the silent proxy's Lease is still there: %v", err)
	}
}

func TestAGrantWaitsForEveryProxyOfTheOldShard(t *testing.T) {
	s := newScene(t)
	s.start()
	quick, slow := s.root("quick"), s.root("slow")
	s.waitShard(quick, stable)
	s.waitShard(slow, stable)
	s.prompt(stable)
	laggard := s.proxy(stable, proxylease.Report{})

	s.sendAll(canary)
	s.waitNotReady("Waiting", "a live proxy of canary")
	s.stays(s.waitShard(slow, stable))

	s.prompt(canary)
	s.waitDraining(quick)
	drain := s.waitDraining(slow)
	version, err := strconv.ParseUint(drain.ResourceVersion, 10, 64)
	harness.Check(t, err)
	laggard.says(func(r *proxylease.Report) { r.Reached = version - 1 })
	s.stays(drain)

	laggard.says(func(r *proxylease.Report) {
		r.Reached, r.Draining = everything, proxylease.NewPending([]string{drain.Name})
	})
	s.waitShard(quick, canary)
	s.stays(drain)
	if status := s.waitNotReady("Moving", "1 unit"); status.Moving != 1 {
		t.Errorf("moving = %d", status.Moving)
	}

	laggard.says(func(r *proxylease.Report) { r.Draining = proxylease.Pending{} })
	if got := s.waitShard(slow, canary).Spec; got.Grant != 2 || got.Rule != "all" || !slices.Equal(got.Previous, []string{stable}) {
		t.Errorf("granted as %+v", got)
	}
	want := []rules.ShardStatus{{Name: canary, Units: 2, LiveProxies: 1, Unhealthy: 2}, {Name: stable, LiveProxies: 2}}
	if got := s.WaitReady(t, s.rules.Name).Status.Shards; !slices.Equal(got, want) {
		t.Errorf("shards = %+v, want %+v", got, want)
	}
	for name, want := range map[string]float64{"shardgate_handovers_total": 2, "shardgate_units": 2, "shardgate_live_proxies": 1, "shardgate_moving_units": 0} {
		harness.Eventually(t, name, func() error {
			if got := s.Controller(t).Metric(t, name, harness.Labels{"rules": s.rules.Name, "shard": canary}); got != want {
				return fmt.Errorf("is %v, want %v", got, want)
			}
			return nil
		})
	}
}

func TestAnUnreadableReportAcknowledgesNothing(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	garbled := s.prompt(stable)
	garbled.silence()
	s.Patch(t, garbled.lease, `{"metadata":{"annotations":{"shardgate.dev/report":"{\"reached\":99999999999,"}}}`)

	s.sendAll(held)
	s.stays(s.waitDraining(root))
	garbled.leave()
	s.waitShard(root, held)
	if status := s.WaitReady(t, s.rules.Name).Status; status.Held != 1 {
		t.Errorf("held = %d", status.Held)
	}

	s.sendAll(canary) // It has no proxy, and nobody has anything to let go of.
	s.waitShard(root, canary)
}

// An older proxy does not notice a restore of etcd, and its watch of the assignments falls silent.
func TestAReportFromBeforeARestoreAcknowledgesNothing(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	s.prompt(canary)
	deaf := s.proxy(stable, proxylease.Report{Reached: 1 << 40})

	s.sendAll(canary)
	drain := s.waitDraining(root)
	s.waitNotReady("Restored", "a proxy of stable", "restart its Pod")
	s.stays(drain)

	// Once resourceVersions have caught up its report looks sound, but it has missed events.
	deaf.says(func(r *proxylease.Report) { r.Reached = everything })
	s.stays(drain)

	deaf.leave()
	s.waitShard(root, canary)
	s.WaitReady(t, s.rules.Name)
}

func TestADrainIsCalledOff(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	s.proxy(stable, proxylease.Report{})
	target := s.prompt(canary)

	s.sendAll(canary)
	s.waitDraining(root)
	s.sendAll(stable)
	if got := s.waitShard(root, stable).Spec; got.Grant != 2 || len(got.Previous) > 0 {
		t.Errorf("after the rules went back: %+v", got)
	}

	s.sendAll(canary)
	s.waitDraining(root)
	target.leave()
	if got := s.waitShard(root, stable).Spec; got.Grant != 3 {
		t.Errorf("after the target went away: %+v", got)
	}
}

func TestLabelsMoveUnits(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Rules = []rules.Rule{
		{Name: "frozen", Match: rules.Match{ObjectSelector: selector("frozen")}, Hold: true},
		{Name: "early", Match: rules.Match{NamespaceSelector: selector("early")}, Shard: canary},
	}
	s.start()
	s.prompt(canary)
	root, bystander := s.root("a"), s.kind.New(s.Namespace(t, "other"), "b")
	s.Create(t, bystander)
	untouched := s.waitShard(bystander, stable)
	s.waitShard(root, stable)

	s.Patch(t, namespaceNamed(s.namespace), `{"metadata":{"labels":{"early":"true"}}}`)
	s.waitShard(root, canary)
	s.Patch(t, root, `{"metadata":{"labels":{"frozen":"true"}}}`)
	s.waitShard(root, held)
	s.stays(untouched)
}

func TestARootInANewNamespaceGoesStraightToItsShard(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Rules = []rules.Rule{{Name: "early", Match: rules.Match{NamespaceSelector: selector("early")}, Shard: canary}}
	s.start()
	for range 10 {
		namespace := namespaceNamed(harness.UniqueName("new"))
		namespace.Labels = map[string]string{"early": "true"}
		root := s.kind.New(namespace.Name, "a")
		s.Create(t, namespace, root)
		if got := s.waitShard(root, canary).Spec; len(got.Previous) > 0 {
			t.Fatalf("it came by way of %v", got.Previous)
		}
	}
}
