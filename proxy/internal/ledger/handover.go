package ledger

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/pause"
)

// stage is how far a root has come in or gone out. A new assignment can interrupt any stage.
//
//	elsewhere -> awaitingUnit -> showingRoot -> rootShown -> showingChildren -> open
//	    ^                                                                        |
//	    +----------------------- hidingChildren <- hidingRoot <------------------+
//
// Roots go first both ways: an operator that sees children without their root cleans them up.
type stage uint8

const (
	elsewhere stage = iota
	hidingRoot
	hidingChildren
	awaitingUnit
	showingRoot
	rootShown
	showingChildren
	open
)

func (s stage) holdsChildren() bool {
	return s == hidingRoot || s >= awaitingUnit && s < showingChildren
}

const (
	// An operator may have clean-up deletes queued for a unit that it has just lost.
	quarantine = 5 * time.Second
	// The fence is what stops writes, so a slow watcher may hold up each half of a loss only this long.
	hidingPatience = 5 * time.Second
)

func (r *root) interrupt() {
	if r.cancel != nil {
		r.cancel()
		r.cancel = nil
	}
}

func (l *Ledger) begin(r *root, first stage, transition func(context.Context, *root, Assignment)) {
	r.interrupt()
	ctx, cancel := context.WithCancel(l.alive)
	r.cancel = cancel
	l.setStage(r, first)
	assignment := r.Assignment
	l.transitions.Go(func() { transition(ctx, r, assignment) })
}

func (l *Ledger) setStage(r *root, next stage) {
	if next.holdsChildren() != r.stage.holdsChildren() || r.stage == awaitingUnit {
		l.audience.Changed(r.ref)
	}
	r.stage = next
	if r.shard.Value() == l.shard && (r.draining || next != open && next != elsewhere) {
		l.pending[r.ref] = r
	} else {
		delete(l.pending, r.ref)
	}
	if u := l.unitOf(r); u != nil {
		u.signal()
	}
}

// advance moves a root on, unless its transition has been interrupted.
func (l *Ledger) advance(ctx context.Context, r *root, next stage) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	l.setStage(r, next)
	if next == hidingChildren || next == elsewhere {
		r.lostAt = time.Now()
	}
	if next == open || next == elsewhere {
		r.interrupt()
		l.Announce()
	}
	return true
}

func (l *Ledger) gain(ctx context.Context, r *root, granted Assignment) {
	lateArrival := l.catchUp(ctx, granted.ref)
	l.await(ctx, r, func() bool { return l.mayShow(r) })
	intact := l.audience.UntilCut(ctx, granted.ref)
	l.advance(ctx, r, showingRoot)
	l.audience.Told(ctx, granted.ref, OfRoots)
	l.advance(ctx, r, rootShown)
	l.await(ctx, r, func() bool { return l.unitReached(r, rootShown) })
	l.advance(ctx, r, showingChildren)
	// What was sent on a connection that is then cut may never have arrived.
	for !l.settle(intact, r, granted.ref, lateArrival) && ctx.Err() == nil {
		intact, lateArrival = l.audience.UntilCut(ctx, granted.ref), l.catchUp(ctx, granted.ref)
	}
	if l.advance(ctx, r, open) {
		l.log.Info("gained a root", "root", granted.ref.Value().String())
	}
}

// catchUp yields when the last object arrived that was still on its way down a lagging watch: the last
// shard's final write, or a new root whose children were there first.
func (l *Ledger) catchUp(ctx context.Context, ref Ref) <-chan time.Time {
	lateArrival := make(chan time.Time, 1)
	l.transitions.Go(func() { lateArrival <- l.audience.CaughtUp(ctx, ref) })
	return lateArrival
}

// settle waits until every client has been told of a root and has had time to take it in. It fails if ctx ends first.
func (l *Ledger) settle(ctx context.Context, r *root, ref Ref, lateArrival <-chan time.Time) bool {
	l.audience.Told(ctx, ref, Everyone)
	shown := latest(time.Now(), <-lateArrival)
	l.mu.RLock()
	opensAt := latest(shown.Add(l.config.Settle.Duration), r.lostAt.Add(quarantine))
	l.mu.RUnlock()
	return pause.For(ctx, time.Until(opensAt))
}

func (l *Ledger) lose(ctx context.Context, r *root, lost Assignment) {
	hide := func() {
		patient, cancel := context.WithTimeout(ctx, hidingPatience)
		defer cancel()
		l.audience.Told(patient, lost.ref, Connected)
	}
	hide()
	l.advance(ctx, r, hidingChildren)
	hide()
	if l.advance(ctx, r, elsewhere) {
		l.log.Info("lost a root", "root", lost.ref.Value().String())
	}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
