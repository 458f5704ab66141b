package chaos

import (
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
)

// A watch that stays away may have been closed for good, so the fence opens without it. But nothing that came
// with the unit may be deleted until the watch is back, however often canary tries.
func TestGuardHoldsUntilTheWholeUnitIsRead(t *testing.T) {
	t.Parallel()
	play(t, "a watch is between two connections", time.Second, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		lost := time.Now()
		s.canary.network.cut(watchesOf(secrets))
		harness.Eventually(t, "the operator tries to watch again", reconnection.hasCaught)
		s.move(t)
		s.expectFenceAfterPatience(t, lost)
		s.expectGuard(t, s.unit.config(), reconnection.release)
	})

	play(t, "a watch is not back after the proxy's restart", time.Second, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		s.canary.proxy.Stop(t)
		lost := time.Now()
		s.canary.proxy.Start(t)
		s.canary.proxy.WaitReady(t)
		s.move(t)
		s.expectFenceAfterPatience(t, lost)
		s.expectGuard(t, s.unit.config(), reconnection.release)
	})

	play(t, "a cut connection loses the children", longSettle, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		s.canary.network.stall(t.Context(), watchesOf(secrets))
		lost := time.Now()
		s.move(t)
		s.canary.awaitCached(t, s.unit.config())
		pause.For(t.Context(), longSettle/8)
		s.canary.network.cut(watchesOf(secrets))
		s.expectFenceAfterPatience(t, lost)
		s.expectGuard(t, s.unit.config(), reconnection.release)
	})

	play(t, "the operator is slow to read the root", time.Second, func(t *testing.T, s *scene) {
		unread := s.canary.network.stall(t.Context(), watchesOf(databases))
		s.move(t)
		s.canary.awaitWrite(t, s.unit.config())
		s.expectGuard(t, s.unit.config(), unread.release)
	})

	play(t, "the watch of a new root lags behind its children", time.Second, func(t *testing.T, s *scene) {
		s.move(t)
		restored := &unit{namespace: s.unit.namespace, name: "restored"}
		s.cluster.Create(t, s.labelled(restored.config(), restored.lead()))
		s.canary.awaitCached(t, restored.config())
		lag := s.canary.upstream.lag(t.Context(), longWatchesOf(databases))
		s.createRoot(t, restored, restored.lead())
		s.awaitShard(t, restored, harness.Canary)
		s.expectGuard(t, restored.config(), lag.release)
	})
}

func (s *scene) expectFenceAfterPatience(t *testing.T, watchLost time.Time) {
	t.Helper()
	s.canary.awaitWrite(t, s.unit.config())
	if waited := time.Since(watchLost); waited < overdueAfter {
		t.Errorf("canary's first write was accepted %v after it lost a watch, which has %v to come back", waited.Round(time.Millisecond), overdueAfter)
	}
}

// expectGuard has canary try to delete a child again and again, which must work only once an obstacle is removed.
func (s *scene) expectGuard(t *testing.T, k key, remove func()) {
	t.Helper()
	child, _ := s.record.object(k)
	attempts := 0
	for began := time.Now(); attempts < 3 || time.Since(began) < longEnough; attempts++ {
		if err := s.canary.delete(t.Context(), child); !isRefusal(err) {
			t.Fatalf("attempt %d to delete %s, while canary lacks a part of the unit, got %v", attempts+1, k, err)
		}
		pause.For(t.Context(), 100*time.Millisecond)
	}
	remove()
	harness.Eventually(t, "canary may delete "+k.String(), func() error { return s.canary.delete(t.Context(), child) })
}
