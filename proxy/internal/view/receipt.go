package view

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// errNeedsReceipt ends a watch to get a receipt. Sending an event does not prove that the client has read it. So the proxy ends the
// response cleanly, as the API server does every few minutes. A client that then resumes from the last event has read them all.
var errNeedsReceipt = errors.New("a handover needs a receipt")

// batchReceiptsFor is how long a receipt waits for other handovers on the same watch, so that the handovers of a large move share a few.
const batchReceiptsFor = time.Second

// receipts is what one connection knows about the receipts that it still has to get.
type receipts struct {
	// unread has the roots and owners of the objects that have been sent on this connection. An earlier connection
	// leaves nothing unread, because a resume says what the client has, and whatever is in doubt is sent again.
	unread sets.Set[assignments.Ref]
	// firstReady is when a delivery first needed nothing but the receipt.
	firstReady time.Time
}

func (s *stream) noteUnread(chain []assignments.Ref) {
	if s.receipts.unread == nil {
		s.receipts.unread = sets.New[assignments.Ref]()
	}
	s.receipts.unread.Insert(chain...)
}

// needsReceipt says whether a delivery requires a receipt for something that this connection has sent. It is never
// true before an event has been sent. That matters, because a reflector lists again after a short watch with no event.
func (s *stream) needsReceipt(d *delivery) bool {
	return d.receipt && (s.receipts.unread.Has(d.ref) || d.ref == allRoots && len(s.receipts.unread) > 0)
}

// endForReceipt returns errNeedsReceipt when it is time to end the response. It runs after finishDeliveries,
// so each remaining delivery is either still owed something or waits only for the receipt.
func (s *stream) endForReceipt() error {
	ready := slices.DeleteFunc(slices.Clone(s.deliveries), s.owes)
	if len(ready) == 0 {
		s.receipts.firstReady = time.Time{}
		return nil
	}
	if s.receipts.firstReady.IsZero() {
		s.receipts.firstReady = time.Now()
	}
	endBy := s.receipts.firstReady.Add(batchReceiptsFor)
	if s.lagChecks.inFlight > 0 { // A lag check ends with its connection, so frequent receipts could starve it.
		endBy = endBy.Add(lagCheckLength)
	}
	if len(ready) < len(s.deliveries) && !s.hasPassed(endBy) {
		return nil
	}
	for _, d := range ready {
		d.awaitsResume = true
	}
	return errNeedsReceipt
}
