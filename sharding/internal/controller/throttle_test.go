package controller

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAThrottleGathersChangesUnlessOneIsUrgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queued := 0
		throttle := &Throttle{Enqueue: func() { queued++ }}
		throttle.Pause(time.Second)
		throttle.Soon()
		throttle.Soon()
		if remaining := throttle.Remaining(); queued != 1 || remaining != time.Second {
			t.Errorf("two changes were queued %d times, and wait %v", queued, remaining)
		}
		if throttle.Now(); queued != 2 || throttle.Remaining() != 0 {
			t.Error("an urgent change waits")
		}
		if throttle.Soon(); queued != 3 || throttle.Remaining() == 0 {
			t.Error("a change during a reconcile is lost, or does not wait")
		}
		if time.Sleep(time.Second); throttle.Remaining() != 0 {
			t.Error("the pause does not end")
		}
	})
}
