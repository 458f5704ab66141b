package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestEachShardElectsOneLeader(t *testing.T) {
	t.Parallel()
	f := startFleet(t, harness.NamespacesTo(canary, "canary-*"))
	leases := f.Kube.CoordinationV1().Leases(metav1.NamespaceDefault)
	holder := func(shard string) string {
		t.Helper()
		lease, err := leases.Get(t.Context(), rules.ShardLease(f.databases.Lease(), shard), metav1.GetOptions{})
		harness.Check(t, err)
		return *lease.Spec.HolderIdentity
	}
	stableLeader, canaryLeader := holder(stable), holder(canary)
	if stableLeader == "" || canaryLeader == "" || stableLeader == canaryLeader {
		t.Fatalf("the leaders are %q and %q, want one for each shard", stableLeader, canaryLeader)
	}
	if _, err := leases.Get(t.Context(), f.databases.Lease(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a get of the lease under its own name gives %v, want NotFound", err)
	}

	// The replica has a version of its own only so that its work can be told from the leader's.
	const replicaVersion = "2.0.0-replica"
	replicaProxy := f.launchProxy(t, canary)
	replicaProxy.WaitReady(t)
	replica := f.databases.LaunchOperator(t, replicaProxy.Kubeconfig, replicaVersion)
	replica.WaitLog(t, "(?i)attempting to acquire leader lease")
	database := f.newDatabase(t, canary)
	f.expectManaged(t, database, canary, 1)
	harness.Consistently(t, 3*time.Second, "the replica stands by", func() error {
		if holder(canary) != canaryLeader || strings.Contains(replica.Log(), "Starting workers") {
			return errors.New("it has taken the lead")
		}
		return nil
	})

	f.operators[canary].Stop(t)
	f.WaitReconciled(t, replicaVersion, database)
	if holder(canary) == canaryLeader || holder(stable) != stableLeader {
		t.Errorf("the leaders went from %s and %s to %s and %s, want only the second to change", stableLeader, canaryLeader, holder(stable), holder(canary))
	}
}
