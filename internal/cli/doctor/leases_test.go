package doctor

import (
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

func TestASecondInstallationIsAProblemOnlyWithoutItsOwnProxy(t *testing.T) {
	held := func(holder string, metadata metav1.ObjectMeta) coordinationv1.Lease {
		return coordinationv1.Lease{ObjectMeta: metadata, Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(600)),
		}}
	}
	proxy := held("proxied-pod", metav1.ObjectMeta{Labels: map[string]string{rules.RulesLabel: "second", rules.ShardLabel: "stable"}})
	if err := (proxylease.Report{Acquired: []string{"leader"}}).Write(&proxy); err != nil {
		t.Fatal(err)
	}
	first := &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: "first"}}
	first.Status.Configuration = &rules.Configuration{Leases: []string{"leader"}}
	for holder, healthy := range map[string]bool{"proxied-pod_1": true, "other-pod_1": false} {
		e := examination{systemLeases: []coordinationv1.Lease{proxy}, otherLeases: []coordinationv1.Lease{held(holder, metav1.ObjectMeta{Name: "leader"})}}
		if e.checkLeases(first); e.Healthy() != healthy {
			t.Errorf("with the lease held by %s: %+v", holder, e.Findings)
		}
	}
}
