package assignments

import (
	"context"
	"time"

	"shardgate.dev/shardgate/internal/pause"
)

// stage is how far a root has come in its handover, as this proxy sees it.
//
//	elsewhere
//	    | The root is assigned to this shard.
//	    v
//	showingChildren --> settled --> rootShown --> rootRead --> delivered
//	    |                  |            |            |             |
//	    +------------------+------------+------------+-------------+
//	    | The assignment drains, or names another shard or none.
//	    v
//	hidingRoot --> hidingChildren --> elsewhere
//
// Tracker.gain runs the middle row and Tracker.lose the last, each in a goroutine. A new grant cancels either
// and starts again at showingChildren. Some changes skip stages:
//   - A root goes straight to delivered if it is in the proxy's first list, or if its kind has just become a root kind.
//   - A root that is deleted in this shard goes straight to elsewhere, because its children stay visible as orphans.
//   - A root whose assignment is deleted is forgotten at once, whatever its stage.
//
// An operator must never have a root without its children, because it would create them again. So the children
// come first and go last. Without their root they can only provoke clean-up, which the fence and the guard refuse.
//
// The stages of a gain are in order and above the others, so that they can be compared.
type stage uint8

const (
	elsewhere       stage = iota // The shard does not have the root.
	hidingRoot                   // The fence is shut. The children stay until the watches have been sent the root's removal.
	hidingChildren               // The watches are being sent the removal of the children.
	showingChildren              // The children are visible, the root is hidden, and the fence is shut.
	settled                      // The children have been read and have settled. The root waits for the rest of its unit.
	rootShown                    // The root is visible and the fence is open.
	rootRead                     // The watches of roots have given their receipts, or are overdue.
	delivered                    // The overdue watches are back too, or the proxy has given up on them.
)

const (
	// hidingTimeout is how long a slow watcher can hold up each of the two stages of a loss.
	// It is safe to go on without the watcher, because the fence already refuses its writes.
	hidingTimeout = 5 * time.Second
	// maxCacheLag is the time that an event gets to go from a client's reader, which is all that a receipt proves, to its cache.
	// Only then does the guard take a retry for a new decision. If settle is shorter, that is used instead.
	maxCacheLag = time.Second
)

func (r *root) interrupt() {
	if r.cancel != nil {
		r.cancel()
		r.cancel = nil
	}
}

// beginTransition cancels the root's running gain or loss, and runs another in a goroutine. The lock must be held.
func (t *Tracker) beginTransition(r *root, first stage, transition func(context.Context, *root, Assignment)) {
	r.interrupt()
	ctx, cancel := context.WithCancel(t.lifetime)
	r.cancel = cancel
	t.setStage(r, first)
	assignment := r.Assignment
	t.transitions.Go(func() {
		defer cancel()
		transition(ctx, r, assignment)
	})
}

// setStage stores a root's stage, and tells the views if that shows or hides something. The lock must be held.
func (t *Tracker) setStage(r *root, next stage) {
	if (next == hidingRoot) != (r.stage == hidingRoot) || (next >= rootShown) != (r.stage >= rootShown) {
		t.views.Changed(r.ref)
	}
	if r.memberOf != nil {
		r.memberOf.noteStage(r, next)
	}
	r.stage = next
	if r.shard.Value() == t.shard && (r.draining || next != elsewhere && next < rootRead) {
		t.pending[r.ref] = r
	} else {
		delete(t.pending, r.ref)
	}
}

// advance moves a root to its next stage. It returns false, and does nothing, if the transition has been cancelled.
func (t *Tracker) advance(ctx context.Context, r *root, next stage) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	t.setStage(r, next)
	if next == rootShown {
		t.views.RecordMove(t.reached) // A list from before this moment lacks the root.
	}
	if next == rootShown || next == rootRead || next == elsewhere {
		t.NotifyReportChanged()
	}
	return true
}

// beginGain starts to gain a root. The root gets a guard unless it is new and has no children yet.
// No shard has hidden any part of such a root, so no operator can have seen half of it.
func (t *Tracker) beginGain(r *root, isNew bool) {
	var guard *Guard
	if !isNew || t.relisting || t.views.HasChildren(r.ref) { // While the clients relist, the views do not know the children.
		guard = newGuard()
	}
	r.guard = guard
	t.beginTransition(r, showingChildren, func(ctx context.Context, r *root, granted Assignment) { t.gain(ctx, r, granted, guard) })
}

// gain takes a root from showingChildren to delivered. guard is nil for a new root with no children.
func (t *Tracker) gain(ctx context.Context, r *root, granted Assignment, guard *Guard) {
	var children, roots Delivery = noDelivery{}, noDelivery{}
	if guard != nil {
		children = t.showChildren(ctx, granted.ref)
	}
	t.advance(ctx, r, settled)

	t.await(ctx, r, func() bool { return t.mayShow(r) })
	if guard != nil {
		guard.noteOpened()
	}
	if t.advance(ctx, r, rootShown) {
		t.log.Info("gained a root", "root", granted.ref.Value().String())
	}
	if guard != nil || granted.unit != nil { // The other roots of a unit wait for the receipt of its lead.
		roots = t.views.Deliver(ctx, granted.ref, Roots)
	}
	roots.AwaitUnlessOverdue()
	t.advance(ctx, r, rootRead)

	roots.AwaitAll()
	children.AwaitAll()
	t.advance(ctx, r, delivered)
	if guard != nil {
		t.await(ctx, r, func() bool { return r.unitReached(delivered) })
		t.noteDeliveredAfterLag(ctx, guard)
	}
}

// showChildren waits until the clients have read the children, and then for settle.
// The Delivery that it returns can be used to wait for the overdue watches too.
func (t *Tracker) showChildren(ctx context.Context, ref Ref) Delivery {
	t.views.Deliver(ctx, ref, KnownChildren).AwaitUnlessOverdue()
	read := time.Now()
	// Checking whether a watch lags can take a second or two, so that runs during settle.
	all := t.views.Deliver(ctx, ref, AllChildren)
	if hadUnread := all.AwaitUnlessOverdue(); hadUnread {
		read = time.Now()
	}
	pause.For(ctx, time.Until(read.Add(t.Configuration().Settle.Duration)))
	return all
}

// noteDeliveredAfterLag tells a guard that its unit has been delivered, once that has had time to reach the clients' caches.
func (t *Tracker) noteDeliveredAfterLag(ctx context.Context, guard *Guard) {
	if pause.For(ctx, min(t.Configuration().Settle.Duration, maxCacheLag)) {
		guard.noteDelivered()
	}
}

// lose takes a root from hidingRoot to elsewhere.
func (t *Tracker) lose(ctx context.Context, r *root, lost Assignment) {
	hide := func() {
		bounded, cancel := context.WithTimeout(ctx, hidingTimeout)
		defer cancel()
		t.views.AwaitSent(bounded, lost.ref)
	}
	hide()
	t.advance(ctx, r, hidingChildren)
	hide()
	if t.advance(ctx, r, elsewhere) {
		t.log.Info("lost a root", "root", lost.ref.Value().String())
	}
}
