package controller_test

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func (s *scene) waitMetric(name string, labels harness.Labels, want float64) {
	s.t.Helper()
	labels["rules"] = s.rules.Name
	harness.Eventually(s.t, fmt.Sprintf("%s%v is %v", name, labels, want), func() error {
		if got := s.Controller(s.t).Metric(s.t, name, labels); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func TestTheStatusShowsTheBreakerEvenWithoutAProxy(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Shards[0].Limits = &rules.ShardLimits{Destructive: &rules.DestructiveLimit{Max: 1, Per: metav1.Duration{Duration: time.Hour}}}
	s.root("a")
	s.start()
	proxy := s.prompt(stable)
	s.waitWarning(rules.WarningLimitsNotEnforced, proxy.lease.Name, "upgrade it")
	proxy.says(func(report *proxylease.Report) {
		report.Features, report.Breaker = []proxylease.Feature{proxylease.FeatureLimits}, &proxylease.Breaker{Error: "etcd is full"}
	})
	s.waitWarning(rules.WarningBreakerFailing, "etcd is full")

	trip := &breaker.Trip{At: time.Now(), Refused: "secrets shop/reported"}
	proxy.says(func(report *proxylease.Report) { report.Breaker = &proxylease.Breaker{Trip: trip} })
	s.waitWarning(rules.WarningBreakerTripped, "shop/reported", "shardgate breaker reset "+s.rules.Name+" --shard stable")
	s.waitNotReady("BreakerTripped")
	s.waitShardStatus(stable, "shows the trip", func(shard rules.ShardStatus) bool { return shard.BreakerTripped })
	s.waitMetric("shardgate_warnings", harness.Labels{"reason": "BreakerTripped"}, 1)

	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: breaker.LeaseName(s.rules.Name, stable)}}
	harness.Check(t, breaker.State{Trip: &breaker.Trip{At: time.Now(), Refused: "secrets shop/stored"}}.Write(lease, s.rules.Name, stable))
	s.Create(t, lease)
	proxy.leave()
	s.waitWarning(rules.WarningBreakerTripped, "shop/stored")
	harness.Check(t, s.Client.Delete(t.Context(), lease))
	s.waitNoWarning()
	s.waitMetric("shardgate_warnings", harness.Labels{"reason": "BreakerTripped"}, 0)
}

func TestTheStatusShowsGapsInTheRules(t *testing.T) {
	s := newScene(t)
	s.start()
	rewrites := []proxylease.Rewrite{{Object: proxylease.Object{Resource: "configmaps", Namespace: "shop", Name: "license"}, Count: 9}}
	var reads []proxylease.HiddenRead
	for i := range 12 {
		reads = append(reads, proxylease.HiddenRead{Object: proxylease.Object{Resource: "secrets", Namespace: "shop", Name: fmt.Sprint("s", i)}, Shard: stable})
	}
	s.proxy(stable, proxylease.Report{Reached: everything, Rewrites: rewrites})
	other := s.proxy(canary, proxylease.Report{Reached: everything, Rewrites: rewrites, HiddenReads: reads})

	s.waitWarning(rules.WarningContestedObject, "shop/license", "spec.singletons")
	s.waitWarning(rules.WarningHiddenRead, "shop/s0", "children: Visible")
	s.waitMetric("shardgate_warnings", harness.Labels{"reason": "HiddenRead"}, 10)
	s.WaitReady(t, s.rules.Name)
	other.leave()
	s.waitNoWarning()
}
