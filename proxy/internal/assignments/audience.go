package assignments

import "context"

// Audience is the views of the shard's clients.
type Audience interface {
	// Changed has every view look again at the objects that link to ref. It does not block.
	Changed(ref Ref)
	// Moved says that what is visible changed with the assignments at this resourceVersion.
	Moved(version uint64)
	// HasChildren says whether any view knows of a child of ref, be it hidden or not.
	HasChildren(ref Ref) bool
	// Told waits until the open watches have been sent all changes to ref so far.
	Told(ctx context.Context, ref Ref)
	// Deliver asks the watches for a receipt of one part of what belongs to ref. The result is bound by ctx.
	Deliver(ctx context.Context, ref Ref, part Part) Delivery
	// Rebuild asks for every watch that cannot be resumed to be replaced, and for a receipt of the replacement.
	Rebuild(ctx context.Context) Delivery
	// Rebuilding says whether there is such a watch.
	Rebuilding() bool
}

// Part says what a receipt must cover.
type Part int

const (
	// KnownChildren is the children that the watches have brought from the API server so far.
	KnownChildren Part = iota
	// AllChildren includes those that a lagging watch has yet to bring, such as the last shard's final write.
	AllChildren
	// Roots is the root itself.
	Roots
)

// Delivery is the receipts that have been asked for. A client gives one by resuming a watch that the proxy
// has ended, which proves that it has read all that came before the end.
type Delivery interface {
	// AwaitPrompt waits for the receipts, but not for an overdue watch, whose client may never come back.
	// It says whether any client had something left to read.
	AwaitPrompt() (hadMore bool)
	// AwaitAll also waits for the overdue watches, until they are back or have been given up.
	AwaitAll()
}

// nothing is the delivery of nothing.
type nothing struct{}

func (nothing) AwaitPrompt() bool { return false }
func (nothing) AwaitAll()         {}
