package chaos

import (
	"errors"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
)

// longSettle is well above the second that a handover takes whatever settle is.
const longSettle = 4 * time.Second

// Canary tries to write all along. Something keeps one object from it, and the fence must open no sooner than
// settle after that ends. The verdict adds that the object had reached the cache by then.
func TestFenceOpensSettleAfterTheLastObject(t *testing.T) {
	t.Parallel()
	play(t, "nothing is in the way", longSettle, func(t *testing.T, s *scene) {
		acknowledgement := s.stable.upstream.hold(t.Context(), writesTo("leases"))
		s.startMove(t)
		s.expectSettle(t, s.unit.lead(), 0, acknowledgement.release)
	})

	play(t, "the watch of children lags", longSettle, func(t *testing.T, s *scene) {
		lag := s.canary.upstream.stall(t.Context(), watchesOf(configMaps))
		harness.Check(t, s.stable.put(t.Context(), s.unit, s.unit.scratch(), 0))
		s.move(t)
		s.expectSettle(t, s.unit.lead(), longEnough, lag.release)
	})

	play(t, "the watch of a new root lags", longSettle, func(t *testing.T, s *scene) {
		s.move(t)
		lag := s.canary.upstream.stall(t.Context(), watchesOf(clusters))
		restored := s.addUnit(t, &unit{namespace: s.unit.namespace, name: "restored"})
		s.awaitShard(t, restored, harness.Canary)
		s.expectSettle(t, restored.secret(), longSettle+time.Second, lag.release)
	})

	play(t, "a watch is between two connections", longSettle, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		s.canary.network.cut(watchesOf(secrets))
		harness.Eventually(t, "the operator tries to watch again", reconnection.hasCaught)
		s.move(t)
		s.expectSettle(t, s.unit.lead(), longEnough, reconnection.release)
	})

	play(t, "a watch is not back after the proxy's restart", longSettle, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		s.canary.proxy.Stop(t)
		s.canary.proxy.Start(t)
		s.canary.proxy.WaitReady(t)
		s.move(t)
		s.expectSettle(t, s.unit.lead(), longEnough, reconnection.release)
	})

	play(t, "a cut connection loses the children", longSettle, func(t *testing.T, s *scene) {
		reconnection := s.canary.network.hold(t.Context(), watchesOf(secrets))
		s.canary.network.stall(t.Context(), watchesOf(secrets))
		s.move(t)
		harness.Eventually(t, "canary is shown the other children", func() error {
			if _, has := s.canary.has(s.unit.config()); !has {
				return errors.New("it lacks the ConfigMap")
			}
			return nil
		})
		pause.For(t.Context(), longSettle/8)
		s.canary.network.cut(watchesOf(secrets))
		s.expectSettle(t, s.unit.lead(), longSettle+time.Second, reconnection.release)
	})
}

// expectSettle has canary write until it may, and removes an obstacle after a while.
func (s *scene) expectSettle(t *testing.T, target key, after time.Duration, remove func()) {
	t.Helper()
	removed := time.Now().Add(after)
	defer time.AfterFunc(after, remove).Reset(0)
	s.canary.awaitWrite(t, target)
	if waited := time.Since(removed); waited < longSettle {
		t.Errorf("canary's first write was accepted %v after its last object could be shown, and settle is %v", waited.Round(time.Millisecond), longSettle)
	}
	// On a slow machine a handover alone can take as long. The cache is later than the proxy, hence the half.
	s.canary.mu.Lock()
	defer s.canary.mu.Unlock()
	if waited := time.Since(s.canary.newsAt); waited < longSettle/2 {
		t.Errorf("canary's first write was accepted %v after its cache got the last object, and settle is %v", waited.Round(time.Millisecond), longSettle)
	}
}
