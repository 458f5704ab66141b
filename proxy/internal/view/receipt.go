package view

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// That an event was sent does not say that the client has read it. So the proxy ends the response cleanly, as the
// API server does every few minutes. A client that then resumes from the last event has read them all.
var errWantsReceipt = errors.New("a handover needs a receipt")

// A receipt waits this long for other handovers on the same watch, so that a large move shares a few.
const gatherFor = time.Second

// receipts is what one connection knows of the receipts that are due.
type receipts struct {
	// unread has the roots and owners of the objects that have been sent on this connection. An earlier connection
	// leaves nothing unread: a resume says what the client has, and whatever is in doubt is sent again.
	unread sets.Set[assignments.Ref]
	// firstReady is when a waiter first lacked nothing but the receipt.
	firstReady time.Time
}

func (s *stream) noteUnread(chain []assignments.Ref) {
	if s.receipts.unread == nil {
		s.receipts.unread = sets.New[assignments.Ref]()
	}
	s.receipts.unread.Insert(chain...)
}

// wantsReceipt is never true before an event has been sent. That matters, because a reflector lists again
// after a short watch that had none.
func (s *stream) wantsReceipt(w *waiter) bool {
	return w.receipt && (s.receipts.unread.Has(w.ref) || w.ref == everything && len(s.receipts.unread) > 0)
}

// pursueReceipt returns errWantsReceipt when it is time to end the response. The waiters have been answered,
// so each that is left is still owed something, or else waits for the receipt.
func (s *stream) pursueReceipt() error {
	ready := slices.DeleteFunc(slices.Clone(s.waiting), s.owes)
	if len(ready) == 0 {
		s.receipts.firstReady = time.Time{}
		return nil
	}
	if s.receipts.firstReady.IsZero() {
		s.receipts.firstReady = time.Now()
	}
	endBy := s.receipts.firstReady.Add(gatherFor)
	if s.probes.inFlight > 0 { // A probe dies with its connection, so a stream of receipts could starve it.
		endBy = endBy.Add(probeLength)
	}
	if len(ready) < len(s.waiting) && !s.hasPassed(endBy) {
		return nil
	}
	for _, w := range ready {
		w.sent = true
	}
	return errWantsReceipt
}

// receiptVersion picks the version of the bookmark that ends a response. A move does not advance the position,
// so a client that was cut off before the move would resume from the position too. In that case the bookmark has
// a slightly older version, which only a client that has read to the end can name. To resume too early is harmless.
func (r *Registry) receiptVersion(v *view) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.mu.Lock()
	position, forgotten, ambiguous := v.state.position, v.state.history.forgotten, v.state.history.hasEventAfter(v.state.position)
	v.mu.Unlock()
	if !ambiguous {
		return position
	}
	taken := sets.New[uint64]()
	for _, other := range r.views {
		if other.query != v.query || other.phase == void {
			continue
		}
		other.mu.Lock()
		behind := other.state.position < position
		for _, event := range other.state.history.events {
			taken.Insert(event.version)
		}
		other.mu.Unlock()
		if behind && (other.phase == connected || other.phase == listing) { // Its client could yet be given the older version, and be taken for ours.
			return position
		}
	}
	for version := position - 1; version > forgotten && version < position; version-- {
		if !taken.Has(version) {
			return version
		}
	}
	return position
}

// takeReceipt lets go the waiters that a resume from version gives their receipt. Both locks must be held.
func (v *view) takeReceipt(version uint64) {
	readToTheEnd := v.end != cut && v.state.history.endsAt(version)
	v.waiters = slices.DeleteFunc(v.waiters, func(w *waiter) bool {
		received := w.sent && readToTheEnd
		if w.sent = false; received {
			w.finish()
		}
		return received
	})
}
