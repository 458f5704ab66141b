package rollout

import (
	"context"
	"testing"
	"testing/synctest"
)

// A large fleet is polled less often than a confirmation lasts, so a rollout that waited for the poll would never act.
func TestTheEndOfAConfirmationAsksForAPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passes := 0
		c := &confirmations{confirm: func(context.Context, string) error { return nil }, byRules: map[string]*confirmation{}}
		c.ended = func(rulesName string) {
			if !c.latest(rulesName).Ended.IsZero() {
				passes++
			}
		}
		c.start(t.Context(), "dbs")
		synctest.Wait()
		if passes != 1 {
			t.Errorf("%d passes were asked for with the confirmation at hand, want 1", passes)
		}
	})
}
