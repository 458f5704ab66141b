package conformance_test

import (
	"net/http"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func withLeaderLease(spec *rules.ShardRulesSpec) { spec.Leases = []string{"leader"} }

func (f *fleet) lease(name, holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}, ObjectMeta: f.meta(name, ""),
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder},
	}
}

func TestEachShardHasItsOwnLeaderLease(t *testing.T) {
	t.Parallel()
	t.Run("renamed", func(t *testing.T) { checkLeaderLeases(t, newFleet(t, withLeaderLease), "leader-stable") })
	t.Run("keepLeases", func(t *testing.T) {
		checkLeaderLeases(t, newFleet(t, withLeaderLease, func(spec *rules.ShardRulesSpec) { spec.Shards[0].KeepLeases = true }), "leader")
	})
}

func checkLeaderLeases(t *testing.T, f *fleet, storedForStable string) {
	changes := f.stable.watch(t, watchOf(f.leases()).where("fieldSelector=metadata.name%3Dleader"))
	checkMentions(t, f.stable.refuses(t, get(f.leases("leader")), http.StatusNotFound), `"leader"`)

	// One shard speaks JSON, and the other protobuf.
	f.canary.expect(t, post(f.leases(), "").carrying(asProtobuf, encodeProtobuf(t, f.lease("leader", "canary"))), http.StatusCreated)
	f.stable.expect(t, post(f.leases(), encode(f.lease("leader", "stable"))), http.StatusCreated)
	f.stable.expect(t, post(f.leases(), encode(f.lease("leader", "second replica"))), http.StatusConflict)
	f.stable.expect(t, post(f.leases(), encode(f.lease("unlisted", "anyone"))), http.StatusCreated)
	checkEqual(t, f.direct.read(t, get(f.leases())).names(), sorted([]string{storedForStable, "leader-canary", "unlisted"})...)

	for holder, s := range map[string]*shard{"stable": f.stable, "canary": f.canary} {
		leases := s.Kube.CoordinationV1().Leases(f.namespace)
		lease, err := leases.Get(t.Context(), "leader", metav1.GetOptions{})
		harness.Check(t, err)
		lease.Spec.LeaseTransitions = new(int32(1))
		lease, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		harness.Check(t, err)
		checkEqual(t, []string{lease.Name, *lease.Spec.HolderIdentity}, "leader", holder)
		for _, accept := range []string{asJSON, asProtobuf, asTable} {
			checkEqual(t, s.read(t, get(f.leases()).as(accept)).names(), "leader", "unlisted")
			checkEqual(t, s.read(t, get(f.leases("leader")).as(accept)).names(), "leader")
		}
		checkEqual(t, s.watch(t, watchOf(f.leases()).where(watchList)).initial(t), "leader", "unlisted")
	}
	checkEqual(t, f.stable.read(t, patch(f.leases("leader"), mergePatch, `{"spec":{"leaseTransitions":2}}`)).names(), "leader")
	checkEqual(t, f.stable.read(t, apply(f.leases("leader"), encode(f.lease("leader", "applied")))).names(), "leader")

	f.stable.expect(t, remove(f.leases("leader")), http.StatusOK)
	changes.expect(t, "ADDED leader", "MODIFIED leader", "MODIFIED leader", "MODIFIED leader", "DELETED leader")
	f.stable.expect(t, remove(f.leases()), http.StatusOK)
	checkEqual(t, f.canary.read(t, get(f.leases())).names(), "leader")
}
