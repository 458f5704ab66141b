package chaos

import (
	"context"
	"errors"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
)

// A write is held up between the proxy and the API server while its unit moves. It must commit before the grant.
func TestDrainWaitsForWritesInFlight(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		// meanwhile is the fault that happens once the write has left the proxy.
		meanwhile func(t *testing.T, stable *operator, hangUp func())
		// waitedOut is for a write whose answer cannot reach the proxy, so that the move takes 45 s.
		waitedOut bool
	}{
		{name: "the answer is late", meanwhile: func(*testing.T, *operator, func()) {}},
		{name: "the operator hangs up", meanwhile: func(_ *testing.T, _ *operator, hangUp func()) { hangUp() }},
		{name: "the connection is cut", waitedOut: true, meanwhile: func(_ *testing.T, stable *operator, _ func()) { stable.upstream.sever() }},
		{name: "the proxy is killed and replaced", waitedOut: true, meanwhile: func(t *testing.T, stable *operator, _ func()) {
			stable.proxy.Kill()
			stable.proxy.Start(t)
			stable.proxy.WaitReady(t)
		}},
	} {
		play(t, c.name, time.Second, func(t *testing.T, s *scene) {
			held := s.stable.upstream.hold(t.Context(), writesTo(secrets))
			ctx, hangUp := context.WithCancel(t.Context())
			t.Cleanup(hangUp)
			background(t, func() { _ = s.stable.patch(ctx, s.unit.secret()) }) // The record says what came of it.
			harness.Eventually(t, "the write has left the proxy", held.hasCaught)
			c.meanwhile(t, s.stable, hangUp)

			s.startMove(t)
			pause.For(t.Context(), longEnough)
			held.release()
			harness.Eventually(t, "the write commits", func() error {
				if secret, _ := s.record.object(s.unit.secret()); secret.stamp == "" {
					return errors.New("the Secret has no stamp")
				}
				return nil
			})
			if !c.waitedOut {
				s.canary.awaitWrite(t, s.unit.secret())
			}
		})
	}
}
