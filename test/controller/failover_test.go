package controller_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestFailedOverUnitsReturnInBatchesEvenAfterARestart(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	controller := c.StartController(t)
	s := sceneIn(t, c)
	s.rules.Spec.Roots[0].Busy = "has(self.spec)"
	// The weights give stable all units but one in a billion.
	s.rules.Spec.Rules = []rules.Rule{{Name: "all", Spread: map[string]int32{stable: 1 << 30, canary: 1}, FailoverAfter: &metav1.Duration{Duration: 5 * time.Second}}}
	var roots []*unstructured.Unstructured
	for i := range 5 {
		roots = append(roots, s.root(fmt.Sprint("r", i)))
	}
	busy, pinned := s.root("busy"), s.root("pinned")
	s.Patch(t, busy, `{"spec": {"busy": true}}`)
	s.rules.Spec.Pins = []rules.Pin{pin(pinned, stable)}
	s.start()
	s.proxy(canary, proxylease.Report{Reached: everything, Watches: s.everywhere()})
	home := s.proxy(stable, proxylease.Report{Reached: everything, Watches: s.everywhere()})
	s.WaitReady(t, s.rules.Name)
	failedOver := func(want int32) {
		t.Helper()
		s.waitShardStatus(stable, fmt.Sprintf("has %d units failed over", want), func(shard rules.ShardStatus) bool { return shard.FailedOver == want })
	}

	// A replica that stands by has a client, but does no work.
	stopped := time.Now()
	home.says(func(report *proxylease.Report) { report.Operator.Elects = []string{"leader"} })
	if spec := s.waitShard(roots[0], canary).Spec; spec.FailedOverFrom != stable || spec.Since.Sub(stopped) < 5*time.Second {
		t.Errorf("after the operator stopped at %v, the assignment is %+v", stopped, spec)
	}
	s.waitWarning(rules.WarningFailedOver, "5 units of stable", "start its operator")
	roots = append(roots, s.root("new"))
	if spec := s.waitShard(roots[5], canary).Spec; spec.Grant != 1 {
		t.Errorf("a new unit has not gone straight to a shard with an operator: %+v", spec)
	}
	s.waitNotReady("Waiting", "busy to stop being busy")
	s.neverDrained(busy, pinned)

	// The operator comes back while no controller runs, and is slow to read what it is given.
	controller.Stop(t)
	home.says(func(report *proxylease.Report) { report.Operator.Leads, report.Opening.All = []string{"leader"}, true })
	restarted := time.Now()
	controller.Start(t)
	if spec := s.waitShard(roots[0], stable).Spec; spec.FailedOverFrom != "" || spec.Since.Sub(restarted) < 5*time.Second {
		t.Errorf("after the controller started at %v, the assignment is %+v", restarted, spec)
	}
	failedOver(3)
	s.stays(s.waitShard(roots[4], canary))

	home.says(func(report *proxylease.Report) { report.Opening.All = false })
	for _, root := range roots {
		s.waitShard(root, stable)
	}
	failedOver(0)
	s.waitNoWarning()
}
