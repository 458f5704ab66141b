package controller_test

import (
	"fmt"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

func TestAMoveWaitsForAClientOfTheNewShard(t *testing.T) {
	s := newScene(t)
	s.start()
	root := s.root("a")
	s.waitShard(root, stable)
	s.proxy(stable, proxylease.Report{}) // It never lets go, so a move stays a drain.
	target := s.proxy(canary, proxylease.Report{Operator: &proxylease.Operator{}})
	s.proxy(canary, proxylease.Report{Operator: &proxylease.Operator{}}) // A replica that stands by holds nothing up.

	s.sendAll(canary)
	for _, step := range []struct {
		what     string
		watches  []proxylease.Watch
		operator *proxylease.Operator
		moves    bool
	}{
		{"an operator that has never started", nil, &proxylease.Operator{}, false},
		{"one that watches", s.everywhere(), s.watching(), true},
		{"one that has died, and whose watch is expected back", s.everywhere(), &proxylease.Operator{}, false},
		{"one that only lists", nil, &proxylease.Operator{Listing: s.everywhere()}, true},
		{"an older proxy with no watch", nil, nil, false},
		{"an older proxy with a watch", s.everywhere(), nil, true},
	} {
		t.Log(step.what)
		target.says(func(r *proxylease.Report) { r.Watches, r.Operator = step.watches, step.operator })
		if step.moves {
			s.waitDraining(root)
			continue
		}
		s.waitNotReady("Waiting", "the operator of canary to list or watch roots")
		s.stays(s.waitShard(root, stable))
	}
}

func TestReadyMeansThatOperatorsCanWrite(t *testing.T) {
	s := newScene(t)
	s.start()
	s.WaitReady(t, s.rules.Name) // Empty shards need nothing.
	assignment := s.waitShard(s.root("a"), stable)
	s.waitNotReady("NoProxy", "shard stable has 1 unit")

	p := s.proxy(stable, proxylease.Report{Operator: &proxylease.Operator{}})
	s.waitNotReady("NoClient", "shard stable has 1 unit", "goes around")

	for what, report := range map[string]proxylease.Report{
		"has not seen the assignment": {},
		"is showing the unit":         {Reached: everything, Opening: proxylease.NewPending([]string{assignment.Name})},
		"has shut every fence":        {Reached: everything, Opening: proxylease.Pending{All: true}},
	} {
		t.Log("a proxy that", what)
		report.Operator = s.watching()
		p.says(func(r *proxylease.Report) { *r = report })
		s.waitNotReady("Opening", "stable")
		p.says(func(r *proxylease.Report) { r.Reached, r.Opening = everything, proxylease.Pending{} })
		s.WaitReady(t, s.rules.Name)
	}

	p.leave()
	s.waitNotReady("NoProxy")
}

func testAStatusWithoutAControllerIsStale(t *testing.T, c *harness.Cluster) {
	controller := c.StartController(t)
	s := sceneIn(t, c)
	s.start()
	first := s.WaitReady(t, s.rules.Name).Status.LastHeartbeatTime
	wantText(t, s.Shardgate(t, "status", s.rules.Name), ": Ready", "0 held, as of ", "s ago")
	s.WaitRules(t, s.rules.Name, "has had a heartbeat with nothing to report", func(status rules.ShardRulesStatus) bool {
		return first.Before(status.LastHeartbeatTime)
	})

	controller.Stop(t)
	// This spares the test half a minute.
	harness.Check(t, s.Client.Status().Patch(t.Context(), s.rules, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"lastHeartbeatTime":"2020-01-01T00:00:00Z"}}`))))
	for command, want := range map[string]string{"status": "Stale: no controller has confirmed", "doctor": "no controller has confirmed"} {
		if text := s.Shardgate(t, command, s.rules.Name).Stdout; !strings.Contains(text, want) || strings.Contains(text, "Ready") {
			t.Errorf("%s prints:\n%s", command, text)
		}
	}

	// A controller that must first wait for its predecessor's Lease does not leave Ready standing meanwhile.
	leader := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: sharding.ControllerLease}}
	s.Patch(t, leader, `{"spec":{"holderIdentity":"dead","leaseDurationSeconds":600}}`)
	controller.Start(t)
	s.WaitRules(t, s.rules.Name, "is no longer Ready", func(status rules.ShardRulesStatus) bool {
		return meta.IsStatusConditionPresentAndEqual(status.Conditions, rules.ConditionReady, metav1.ConditionUnknown)
	})
	s.remove(leader)
	harness.Eventually(t, "the status is fresh again", func() error {
		if text := s.Shardgate(t, "status", s.rules.Name).Stdout; !strings.Contains(text, ": Ready") {
			return fmt.Errorf("status prints:\n%s", text)
		}
		return nil
	})
}
