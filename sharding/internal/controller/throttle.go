package controller

import (
	"sync/atomic"
	"time"
)

// Throttle spaces out the reconciles of one request, so that a burst of changes costs one request to the API server.
// A work queue cannot do that, since adding a request cancels its delay.
type Throttle struct {
	// Enqueue adds the request to its queue.
	Enqueue func()

	queued, urgent atomic.Bool
	// notBefore is used only by the worker that has the request.
	notBefore time.Time
}

// Soon asks for a reconcile once the pause is over.
func (t *Throttle) Soon() {
	if !t.queued.Swap(true) {
		t.Enqueue()
	}
}

// Now asks for a reconcile that cuts the pause short.
func (t *Throttle) Now() {
	t.urgent.Store(true)
	t.Enqueue()
}

// Remaining is called at the start of each reconcile. Unless it returns 0, the reconciler must requeue after that time.
func (t *Throttle) Remaining() time.Duration {
	if remaining := time.Until(t.notBefore); !t.urgent.Swap(false) && remaining > 0 {
		return remaining
	}
	t.queued.Store(false)
	return 0
}

// Pause is called at the end of a reconcile, to put off the next.
func (t *Throttle) Pause(d time.Duration) { t.notBefore = time.Now().Add(d) }
