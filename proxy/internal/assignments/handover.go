package assignments

import (
	"context"
	"time"

	"shardgate.dev/shardgate/internal/pause"
)

// stage is how far a root has come in or gone out. A new assignment can interrupt any stage.
//
//	elsewhere -> showingChildren -> settled -> rootShown -> rootRead -> delivered
//	    ^                                                                   |
//	    +--------------------- hidingChildren <- hidingRoot <---------------+
//
// An operator should never have a root without its children, because it would make them anew. So the children
// come first and go last. Without their root they can only provoke clean-up, which the fence and the guard refuse.
type stage uint8

const (
	elsewhere       stage = iota
	hidingRoot            // the children stay until the watches have been told that the root is gone
	hidingChildren        // the watches are being told that the children are gone
	showingChildren       // the children are visible, the root is hidden, and the fence is shut
	settled               // the root waits for the rest of its unit
	rootShown             // the root is visible and the fence is open
	rootRead              // the watches of roots have given their receipts, or are overdue
	delivered             // the overdue watches are back too, or have been given up
)

const (
	// The fence is what stops writes, so a slow watcher may hold up each half of a loss only this long.
	hidingPatience = 5 * time.Second
	// A receipt says that a client's reader has an event. Its cache gets this long, or settle if that is shorter,
	// before the guard takes a retry for a new decision.
	maxCacheLag = time.Second
)

func (r *root) interrupt() {
	if r.cancel != nil {
		r.cancel()
		r.cancel = nil
	}
}

func (l *Tracker) begin(r *root, first stage, transition func(context.Context, *root, Assignment)) {
	r.interrupt()
	ctx, cancel := context.WithCancel(l.alive)
	r.cancel = cancel
	l.setStage(r, first)
	assignment := r.Assignment
	l.transitions.Go(func() {
		defer cancel()
		transition(ctx, r, assignment)
	})
}

func (l *Tracker) setStage(r *root, next stage) {
	if (next == hidingRoot) != (r.stage == hidingRoot) || (next >= rootShown) != (r.stage >= rootShown) {
		l.audience.Changed(r.ref)
	}
	r.stage = next
	if r.shard.Value() == l.shard && (r.draining || next != elsewhere && next < rootRead) {
		l.pending[r.ref] = r
	} else {
		delete(l.pending, r.ref)
	}
	if u := l.unitOf(r); u != nil {
		u.changed.signal()
	}
}

// advance moves a root on, unless its transition has been interrupted.
func (l *Tracker) advance(ctx context.Context, r *root, next stage) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	l.setStage(r, next)
	if next == rootShown {
		l.audience.Moved(l.reached) // A list from before this moment lacks the root.
	}
	if next == rootShown || next == rootRead || next == elsewhere {
		l.NotifyReportChanged()
	}
	return true
}

// beginGain starts to take a root in. Every root gets a guard but one that is new and has no children yet:
// no shard has hidden anything of it, so no operator can have seen half of it.
func (l *Tracker) beginGain(r *root, isNew bool) {
	var guard *Guard
	if !isNew || l.blind || l.audience.HasChildren(r.ref) { // While the clients relist, the views do not know the children.
		guard = newGuard()
	}
	r.guard = guard
	l.begin(r, showingChildren, func(ctx context.Context, r *root, granted Assignment) { l.gain(ctx, r, granted, guard) })
}

func (l *Tracker) gain(ctx context.Context, r *root, granted Assignment, guard *Guard) {
	var children, roots Delivery = nothing{}, nothing{}
	if guard != nil {
		children = l.showChildren(ctx, granted.ref)
	}
	l.advance(ctx, r, settled)

	l.await(ctx, r, func() bool { return l.mayShow(r) })
	if guard != nil {
		guard.noteOpened()
	}
	if l.advance(ctx, r, rootShown) {
		l.log.Info("gained a root", "root", granted.ref.Value().String())
	}
	if guard != nil || granted.unit != nil { // The other roots of a unit wait for the receipt of its lead.
		roots = l.audience.Deliver(ctx, granted.ref, Roots)
	}
	roots.AwaitPrompt()
	l.advance(ctx, r, rootRead)

	roots.AwaitAll()
	children.AwaitAll()
	l.advance(ctx, r, delivered)
	if guard != nil {
		l.await(ctx, r, func() bool { return l.unitReached(r, delivered) })
		l.relax(ctx, guard)
	}
}

// showChildren returns settle after the clients have read the children. The result still waits for overdue watches.
func (l *Tracker) showChildren(ctx context.Context, ref Ref) Delivery {
	l.audience.Deliver(ctx, ref, KnownChildren).AwaitPrompt()
	read := time.Now()
	// To find out whether a watch lags can take a second or two, so it is done while the first receipts settle.
	all := l.audience.Deliver(ctx, ref, AllChildren)
	if hadMore := all.AwaitPrompt(); hadMore {
		read = time.Now()
	}
	pause.For(ctx, time.Until(read.Add(l.Configuration().Settle.Duration)))
	return all
}

// relax tells a guard that the clients have all they are to get, once that has had time to reach their caches.
func (l *Tracker) relax(ctx context.Context, guard *Guard) {
	if pause.For(ctx, min(l.Configuration().Settle.Duration, maxCacheLag)) {
		guard.noteDelivered()
	}
}

func (l *Tracker) lose(ctx context.Context, r *root, lost Assignment) {
	hide := func() {
		patient, cancel := context.WithTimeout(ctx, hidingPatience)
		defer cancel()
		l.audience.Told(patient, lost.ref)
	}
	hide()
	l.advance(ctx, r, hidingChildren)
	hide()
	if l.advance(ctx, r, elsewhere) {
		l.log.Info("lost a root", "root", lost.ref.Value().String())
	}
}
