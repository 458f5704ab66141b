package assignments

import "context"

// Views is the lists and watches of the shard's clients, as a handover uses them. view.Handovers implements it.
// The Tracker calls the methods that do not block with its lock held, so they must not call the Tracker.
type Views interface {
	// Changed makes every view look again at the objects that link to ref. It does not block.
	Changed(ref Ref)
	// RecordMove records that the shard's visible objects changed, as of this resourceVersion of the assignments.
	RecordMove(version uint64)
	// HasChildren says whether any view knows of a child of ref, hidden or not.
	HasChildren(ref Ref) bool
	// AwaitSent waits until the open watches have been sent all changes to ref so far.
	AwaitSent(ctx context.Context, ref Ref)
	// Deliver asks the watches for a receipt of one part of ref's objects. Waits on the result end with ctx.
	Deliver(ctx context.Context, ref Ref, part Part) Delivery
	// RequestRelist asks for a receipt from the replacement of every watch that cannot be resumed.
	RequestRelist(ctx context.Context) Delivery
	// NeedsRelist says whether some watch cannot be resumed and has not been replaced yet.
	NeedsRelist() bool
}

// Part says which of a root's objects a receipt must cover.
type Part int

const (
	// KnownChildren is the children that the watches have received from the API server so far.
	KnownChildren Part = iota
	// AllChildren adds those that a lagging watch has yet to receive, such as the previous shard's last write.
	AllChildren
	// Roots is the root itself.
	Roots
)

// Delivery waits for the receipts that have been asked for. To get a receipt the proxy ends a watch.
// A client that resumes from the last event has proved that it read all the events before it.
type Delivery interface {
	// AwaitUnlessOverdue waits for the receipts, except those of overdue watches, whose clients may never come back.
	// It says whether any client had events left to read.
	AwaitUnlessOverdue() (hadUnread bool)
	// AwaitAll also waits for the overdue watches, until they come back or the proxy gives up on them.
	AwaitAll()
}

// noDelivery is a Delivery with nothing to wait for.
type noDelivery struct{}

func (noDelivery) AwaitUnlessOverdue() bool { return false }
func (noDelivery) AwaitAll()                {}
