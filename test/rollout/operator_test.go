package rollout

import (
	"context"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic/dynamicinformer"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// inBackground runs a task until the test ends.
func inBackground(t *testing.T, task func(context.Context)) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { task(t.Context()) })
}

// watchRoots is an operator that reads its roots until ctx ends, and never writes.
func (f *fleet) watchRoots(ctx context.Context, proxy *harness.Proxy) {
	dynamicinformer.NewFilteredDynamicInformer(proxy.Dynamic, f.kind.GVR(), f.namespace, 0, nil, nil).Informer().RunWithContext(ctx)
}

func (f *fleet) expectHandovers(want int) {
	f.t.Helper()
	if moved := f.history.handovers(want); len(moved) != want {
		f.t.Errorf("%v were handed over, want %d", moved, want)
	}
}

func TestAnOperatorThatKeepsCrashingGetsOneUnit(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.create(v1, "a", "b", "c")
	canary := f.StartProxy(t, f.rules.Name, harness.Canary)
	rollout := f.start(`{minHealthy: 3s, progressDeadline: 30s, steps: [{percent: 100}]}`)
	inBackground(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; pause.For(ctx, 20*time.Second) {
			alive, crash := context.WithTimeout(ctx, 2*time.Second)
			f.watchRoots(alive, canary)
			crash()
		}
	})
	contains(t, f.wait(exitPaused, "status", rollout), "within 30s", "restarts count towards progressDeadline", "0/3 moved")
	f.expectHandovers(1)
}

func TestAnOperatorThatNeverLeadsGetsOneUnit(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.create(v1, "a", "b")
	f.Create(t, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: rules.ShardLease(f.kind.Lease(), harness.Canary)},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("someone else")},
	})
	canary := f.StartProxy(t, f.rules.Name, harness.Canary)
	_, err := canary.Kube.CoordinationV1().Leases(metav1.NamespaceDefault).Get(t.Context(), f.kind.Lease(), metav1.GetOptions{})
	harness.Check(t, err)
	inBackground(t, func(ctx context.Context) { f.watchRoots(ctx, canary) })

	rollout := f.start(`{progressDeadline: 12s, steps: [{percent: 100}]}`)
	contains(t, f.wait(exitPaused, "status", rollout), "within 12s", "no operator of canary holds the leader lease "+f.kind.Lease())
	f.expectHandovers(1)
}

func TestHealthDoesNotCountWhileTheGuardKeepsAChangeBack(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	canary := f.serve(harness.Canary, v2)
	f.create(v1, "a", "b")
	rollout := f.start(`{minHealthy: 8s, progressDeadline: 20s, steps: [{match: {names: [a]}}, {percent: 100}]}`)
	f.waitRunBy(v2, "a")
	err := canary.Kube.CoreV1().Secrets(f.namespace).Delete(t.Context(), "a-password", metav1.DeleteOptions{})
	if !apierrors.IsConflict(err) {
		t.Fatalf("deleting the password gave %v, want the guard's refusal", err)
	}
	contains(t, f.wait(exitPaused, "status", rollout), "within 20s", "the guard has refused a change")
	f.expectHandovers(1)
}

func TestAProxyThatTellsNothingOfItsOperatorStopsTheRollout(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a")
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: harness.SystemNamespace, Name: harness.UniqueName("outdated"),
			Labels: map[string]string{rules.RulesLabel: f.rules.Name, proxylease.ShardLabel: harness.Canary},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new("operator-0")},
	}
	harness.Check(t, proxylease.Report{}.Write(lease))
	f.Create(t, lease)
	renewed := lease.DeepCopy()
	inBackground(t, func(ctx context.Context) {
		for pause.For(ctx, proxylease.RenewEvery) {
			renewed.Spec.RenewTime = new(metav1.NowMicro())
			_ = f.Client.Update(ctx, renewed) // It fails once the test has deleted the Lease.
		}
	})
	f.WaitRules(t, f.rules.Name, "counts both proxies", func(status rules.ShardRulesStatus) bool {
		return len(status.Shards) > 0 && status.Shards[0].Name == harness.Canary && status.Shards[0].LiveProxies == 2
	})

	rollout := f.start(`{steps: [{percent: 100}]}`)
	if status := f.waitReason(rollout, rules.ConditionReady, "HealthUnknown"); status.Units.Pending != 1 {
		t.Errorf("the units are %+v, want one pending", status.Units)
	}
	contains(t, f.shardgate(exitCompleted, "rollout", "status", rollout.GetName()), "operator-0", "upgrade that proxy")
	harness.Check(t, f.Client.Delete(t.Context(), lease))
	f.wait(exitCompleted, "status", rollout)
}
