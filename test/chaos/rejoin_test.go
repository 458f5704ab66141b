package chaos

import (
	"math/rand/v2"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// A unit moves while a proxy has no Lease and no watch of the assignments.
// The proxy learns of the move only if it reads the assignments again after it has created its Lease.
func TestProxyReadsAfterJoining(t *testing.T) {
	t.Parallel()
	play(t, "its Lease lapses and is waited out", time.Second, func(t *testing.T, s *scene) {
		silenceAssignments(t, s.stable.upstream)
		renewals := s.stable.upstream.hold(t.Context(), writesTo("leases"))
		stop := s.stable.keepWriting(t, 250*time.Millisecond, rand.New(rand.NewPCG(*seed, 0)))
		defer stop()
		s.move(t)
		renewals.release()
		s.tryAfterJoining(t, s.stable)
	})

	play(t, "its Lease is removed", time.Second, func(t *testing.T, s *scene) {
		silenceAssignments(t, s.stable.upstream)
		renewals := s.stable.upstream.hold(t.Context(), writesTo("leases"))
		s.startMove(t)
		harness.Check(t, s.cluster.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{},
			client.InNamespace(harness.SystemNamespace), client.MatchingLabels{rules.RulesLabel: s.name, proxylease.ShardLabel: harness.Stable}))
		s.awaitShard(t, s.unit, harness.Canary)
		renewals.release()
		s.stable.proxy.WaitLog(t, "until the proxy has joined again")
		s.tryAfterJoining(t, s.stable)
	})

	play(t, "its first Lease is late", time.Second, func(t *testing.T, s *scene) {
		upstream := newRelay(t, s.cluster.Config)
		silenceAssignments(t, upstream)
		creation := upstream.hold(t.Context(), writesTo("leases"))
		newcomer := s.launch(t, harness.Stable, upstream)
		harness.Eventually(t, "the new proxy creates its Lease", creation.hasCaught)
		s.move(t)
		creation.release()
		newcomer.connect(t, true)
		s.tryAfterJoining(t, newcomer)
	})
}

// silenceAssignments keeps every watch of the assignments silent for the rest of the test.
func silenceAssignments(t *testing.T, upstream *relay) {
	upstream.hold(t.Context(), watchesOf(assignments))
	upstream.stall(t.Context(), watchesOf(assignments))
}

// tryAfterJoining makes an operator of stable write to the unit that has left. The verdict fails the test if that commits.
func (s *scene) tryAfterJoining(t *testing.T, o *operator) {
	t.Helper()
	o.proxy.WaitReady(t)
	for _, k := range s.unit.written() {
		if err := o.patch(t.Context(), k); !isRefusal(err) {
			t.Errorf("%s patched %s, which has left its shard, and got %v", o.name, k, err)
		}
	}
}
