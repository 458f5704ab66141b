package chaos

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// repin replaces the pins with some new ones. Each names either root of its unit.
func (r *run) repin(t *testing.T) {
	clear(r.routing.pins)
	var pins []rules.Pin
	for _, i := range r.random.Perm(len(r.movable))[:len(r.movable)/6] {
		u, shard := r.movable[i], pick(r.random, r.routing.shards)
		r.routing.pins[u] = shard
		pins = append(pins, rules.Pin{Kind: r.kinds[pick(r.random, u.roots()).resource].Kind, Namespace: u.namespace, Name: u.name, Shard: shard})
	}
	r.cluster.EditRules(t, r.name, func(spec *rules.ShardRulesSpec) { spec.Pins = pins })
}

// maxDeletes is the limit of the first shard's breaker. Each purge tries for more.
const maxDeletes, claimsPerPurge = 4, 8

// limitDeletes gives the first shard a breaker, whose period outlasts the run, and makes a namespace for the purges.
func (r *run) limitDeletes(t *testing.T) {
	t.Helper()
	r.vault = r.cluster.Namespace(t, "vault")
	r.cluster.EditRules(t, r.name, func(spec *rules.ShardRulesSpec) {
		spec.Shards[0].Limits = &rules.ShardLimits{Destructive: &rules.DestructiveLimit{Max: maxDeletes, Per: metav1.Duration{Duration: 24 * time.Hour}}}
	})
}

// purge has all the first shard's writers delete the same new volume claims, slowly, so that other faults strike meanwhile.
// The claims are shared objects, so nothing but the breaker stands in the way.
func (r *run) purge(t *testing.T) {
	names := r.addClaims(t, claimsPerPurge)
	for _, o := range r.operatorsOf(r.routing.shards[0]) {
		r.healing.Go(func() {
			for _, name := range names {
				_ = o.deleteClaim(t.Context(), r.vault, name) // checkBreaker counts what came of it.
				pause.For(t.Context(), 500*time.Millisecond)
			}
		})
	}
}

func (r *run) addClaims(t *testing.T, count int) (names []string) {
	t.Helper()
	for range count {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: r.vault, GenerateName: "data-"}}
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		r.cluster.Create(t, claim)
		names = append(names, claim.Name)
	}
	r.claims = append(r.claims, names...)
	return names
}

func (o *operator) deleteClaim(ctx context.Context, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	return o.clients.Kube.CoreV1().PersistentVolumeClaims(namespace).Delete(ctx, name, metav1.DeleteOptions{})
}

// checkBreaker ends a round that had a purge. It tries for more than the limit again, which a count that a fault had wiped
// would let through. It then resets the breaker, which would otherwise hide a Secret that the guard fails to save.
func (r *run) checkBreaker(t *testing.T) {
	t.Helper()
	if len(r.claims) == 0 {
		return
	}
	shard := r.routing.shards[0]
	writers := r.operatorsOf(shard)
	for i, name := range r.addClaims(t, maxDeletes+1) {
		harness.Eventually(t, "a delete commits, or the breaker refuses it", func() error {
			err := writers[i%len(writers)].deleteClaim(t.Context(), r.vault, name)
			if apierrors.IsConflict(err) && strings.Contains(err.Error(), "the breaker tripped") {
				return nil
			}
			return client.IgnoreNotFound(err)
		})
	}
	list, err := r.cluster.Kube.CoreV1().PersistentVolumeClaims(r.vault).List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	lost := sets.New(r.claims...)
	for _, claim := range list.Items {
		if claim.DeletionTimestamp == nil {
			lost.Delete(claim.Name)
		}
	}
	if lost.Len() > maxDeletes {
		t.Errorf("%d of %d volume claims were deleted, and the breaker's limit is %d", lost.Len(), len(r.claims), maxDeletes)
	}
	r.claims, r.claimsLost = nil, append(r.claimsLost, lost.Len())
	if result := r.cluster.Shardgate(t, "breaker", "reset", r.name, "--shard", shard); result.ExitCode != 0 {
		t.Fatalf("resetting the breaker: %+v", result)
	}
}

// A shard that counts as having no operator may still have one that writes. The verdict fails the test if two shards do.
func TestFailoverFromAnOperatorThatStillWrites(t *testing.T) {
	t.Parallel()
	for name, silence := range map[string]func(*testing.T, *operator) (mend func()){
		"it has lost its watches": func(t *testing.T, o *operator) func() {
			reads := func(r *http.Request) bool { return r.Method == http.MethodGet }
			held := o.network.hold(t.Context(), reads)
			o.network.cut(reads)
			return held.release
		},
		"its proxy cannot renew its Lease": func(t *testing.T, o *operator) func() {
			return o.upstream.hold(t.Context(), writesTo("leases")).release
		},
	} {
		play(t, name, time.Second, func(t *testing.T, s *scene) {
			s.route(t, rules.Rule{
				Name: "all", Spread: map[string]int32{harness.Stable: 1, harness.Canary: 1}, FailoverAfter: &metav1.Duration{Duration: 5 * time.Second},
			})
			home, other := s.stable, s.canary
			if shards := s.cluster.WaitReady(t, s.name).Status.Shards; slices.ContainsFunc(shards, func(shard rules.ShardStatus) bool {
				return shard.Name == harness.Canary && shard.Units > 0
			}) {
				home, other = other, home
			}
			for i, o := range s.operators {
				defer o.keepWriting(t, 500*time.Millisecond, rand.New(rand.NewPCG(*seed, uint64(i))))()
			}

			mend := silence(t, home)
			s.awaitShard(t, s.unit, other.shard)
			other.awaitWrite(t, s.unit.secret())
			mend()
			harness.EventuallyWithin(t, recoveryLimit, "the unit has returned to "+home.shard, func() error {
				return s.record.inspect(func(now state) error { return now.isIn(s.unit, home.shard) })
			})
			home.awaitWrite(t, s.unit.secret())
		})
	}
}
