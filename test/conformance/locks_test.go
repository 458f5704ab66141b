package conformance_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// lock is the metadata of a leader lock as client-go kept it in a ConfigMap or in Endpoints.
func (f *fleet) lock(name, holder string) metav1.ObjectMeta {
	meta := f.meta(name, "")
	meta.Annotations = map[string]string{
		resourcelock.LeaderElectionRecordAnnotationKey: encode(resourcelock.LeaderElectionRecord{HolderIdentity: holder, LeaseDurationSeconds: 600}),
	}
	return meta
}

// waitElection waits until a shard's proxy reports these leases, in alphabetical order.
func (f *fleet) waitElection(t *testing.T, shard string, acquired, elects, leads []string) {
	t.Helper()
	harness.Eventually(t, "the proxy reports its leases", func() error {
		var proxies coordinationv1.LeaseList
		harness.Check(t, f.Client.List(t.Context(), &proxies, client.MatchingLabels{rules.RulesLabel: f.rules, proxylease.ShardLabel: shard}))
		report, err := proxylease.Read(&proxies.Items[0])
		if err == nil && (!slices.Equal(report.Acquired, acquired) || !slices.Equal(report.Operator.Elects, elects) || !slices.Equal(report.Operator.Leads, leads)) {
			err = fmt.Errorf("acquired %v, elects %v, leads %v", report.Acquired, report.Operator.Elects, report.Operator.Leads)
		}
		return err
	})
}

func TestEachShardHasItsOwnLockInAConfigMapOrEndpoints(t *testing.T) {
	t.Parallel()
	multilock := []string{"configmaps/leader", "endpoints/leader", "leader"}
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Shards[0].KeepLeases, spec.Leases = true, append([]string{"configmaps/for-life", "only-a-lease"}, multilock...)
	})
	shards := map[string]*shard{harness.Stable: f.stable, harness.Canary: f.canary}
	changes := f.canary.watch(t, watchOf(f.configMaps()))

	for holder, s := range shards {
		s.refuses(t, get(f.configMaps("leader")), http.StatusNotFound)
		f.waitElection(t, holder, nil, multilock[:1], nil)
		s.Create(t, &corev1.ConfigMap{ObjectMeta: f.lock("leader", holder)}, f.lease("leader", holder))
		s.expect(t, post(f.core("endpoints"), encode(map[string]metav1.ObjectMeta{"metadata": f.lock("leader", holder)})), http.StatusCreated)
		s.expect(t, post(f.configMaps(), encode(corev1.ConfigMap{ObjectMeta: f.lock("leader", "second replica")})), http.StatusConflict)
		f.waitElection(t, holder, multilock, multilock, multilock)
	}
	for _, collection := range []string{f.configMaps(), f.core("endpoints"), f.leases()} {
		checkEqual(t, f.direct.read(t, get(collection)).names(), "leader", "leader-canary")
		for holder, s := range shards {
			for _, accept := range []string{asJSON, asProtobuf, asTable} {
				checkEqual(t, s.read(t, get(collection).as(accept)).names(), "leader")
			}
			checkMentions(t, string(s.expect(t, get(collection+"/leader"), http.StatusOK).body), holder)
		}
	}

	// A ConfigMap that only shares its name with a listed Lease is an ordinary one.
	f.canary.Create(t, f.configMap("only-a-lease", ""))
	f.direct.expect(t, get(f.configMaps("only-a-lease")), http.StatusOK)

	// The fence does not judge a lock, whatever it links to.
	released := f.lock("leader", "")
	released.Labels = f.meta("", "never").Labels
	f.canary.expect(t, put(f.configMaps("leader"), encode(corev1.ConfigMap{ObjectMeta: released})), http.StatusOK)
	f.waitElection(t, harness.Canary, multilock, multilock, multilock[1:])
	changes.expect(t, "ADDED leader", "ADDED only-a-lease", "MODIFIED leader")

	// The Operator SDK's lock has no record. It is held by the Pod that owns it, until it is deleted.
	forLife := f.configMap("for-life", "")
	forLife.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "operator-0", UID: "1"}}
	f.stable.Create(t, forLife)
	all := append([]string{"configmaps/for-life"}, multilock...)
	f.waitElection(t, harness.Stable, all, all, all)
	f.stable.expect(t, remove(f.configMaps("for-life")), http.StatusOK)
	f.waitElection(t, harness.Stable, all, all, multilock)
}
