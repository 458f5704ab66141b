package chaos

import (
	"errors"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
)

// longSettle is well above the second that a handover takes whatever settle is.
const longSettle = 4 * time.Second

// Canary tries to write all along. Something keeps one child from it, and the fence must open, and the roots appear,
// no sooner than settle after that ends. The verdict adds that the child had reached the cache by then.
func TestFenceOpensSettleAfterTheLastChild(t *testing.T) {
	t.Parallel()
	play(t, "nothing is in the way", longSettle, func(t *testing.T, s *scene) {
		acknowledgement := s.stable.upstream.hold(t.Context(), writesTo("leases"))
		s.startMove(t)
		s.expectSettle(t, 0, acknowledgement.release)
	})

	play(t, "the watch of children lags", longSettle, func(t *testing.T, s *scene) {
		lag := s.canary.upstream.lag(t.Context(), longWatchesOf(configMaps))
		harness.Check(t, s.stable.put(t.Context(), s.unit, s.unit.scratch(), 0))
		s.move(t)
		s.expectSettle(t, longEnough, lag.release)
	})

	// A client that has resumed a watch before is no one-off, so it is waited for beyond overdueAfter.
	play(t, "the operator is slow to read", longSettle, func(t *testing.T, s *scene) {
		s.canary.resumeWatches(t)
		unread := s.canary.network.stall(t.Context(), watchesOf(secrets))
		s.move(t)
		s.expectSettle(t, overdueAfter+longEnough, unread.release)
	})
}

// resumeWatches gives the operator another unit, for whose receipts it must resume its watches.
func (o *operator) resumeWatches(t *testing.T) {
	t.Helper()
	w := o.world
	other := w.addUnit(t, &unit{namespace: w.addNamespace(t, "other"), name: "db"})
	w.awaitShard(t, other, harness.Stable)
	w.route(t, harness.NamespacesTo(o.shard, other.namespace))
	o.awaitCached(t, other.lead())
}

// expectSettle has canary write until it may, and removes an obstacle after a while.
func (s *scene) expectSettle(t *testing.T, after time.Duration, remove func()) {
	t.Helper()
	removed := time.Now().Add(after)
	defer time.AfterFunc(after, remove).Reset(0)
	s.canary.awaitWrite(t, s.unit.config())
	written := time.Now()
	if waited := written.Sub(removed); waited < longSettle {
		t.Errorf("canary's first write was accepted %v after its last child could be shown, and settle is %v", waited.Round(time.Millisecond), longSettle)
	}
	// On a slow machine a handover alone can take as long. The cache is later than the proxy, hence the half.
	lead, dashboard := s.canary.awaitCached(t, s.unit.lead()), s.canary.awaitCached(t, s.unit.roots()[1])
	for _, child := range []key{s.unit.secret(), s.unit.config(), s.unit.scratch()} {
		if _, exists := s.record.object(child); !exists {
			continue
		}
		if settled := s.canary.awaitCached(t, child).Add(longSettle / 2); written.Before(settled) || lead.Before(settled) {
			t.Errorf("canary got %s at %v, the lead at %v, and wrote at %v; settle is %v", child, settled.Add(-longSettle/2), lead, written, longSettle)
		}
	}
	if dashboard.Before(lead) {
		t.Errorf("canary got the other root %v before the lead", lead.Sub(dashboard))
	}
}

// awaitCached returns the time at which an object first reached the operator's cache.
func (o *operator) awaitCached(t *testing.T, k key) (at time.Time) {
	t.Helper()
	harness.Eventually(t, o.name+" is shown "+k.String(), func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if len(o.received[k]) == 0 {
			return errors.New("it has not been")
		}
		at = o.received[k][0].at
		return nil
	})
	return at
}
