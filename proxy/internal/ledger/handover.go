package ledger

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/follow"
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
	// The last shard's final writes may still be on their way down a lagging watch.
	lateArrival := make(chan time.Time, 1)
	if granted.grant > 1 {
		l.transitions.Go(func() { lateArrival <- l.audience.CaughtUp(ctx, granted.ref) })
	} else {
		lateArrival <- time.Time{}
	}

	l.await(ctx, r, func() bool { return l.mayShow(r) })
	l.advance(ctx, r, showingRoot)
	l.audience.Told(ctx, granted.ref, OfRoots)
	l.advance(ctx, r, rootShown)
	l.await(ctx, r, func() bool { return l.unitReached(r, rootShown) })
	l.advance(ctx, r, showingChildren)
	l.audience.Told(ctx, granted.ref, Everyone)
	shown := latest(time.Now(), <-lateArrival)

	l.mu.RLock()
	opensAt := latest(shown.Add(l.config.Settle.Duration), r.lostAt.Add(quarantine))
	l.mu.RUnlock()
	follow.Pause(ctx, time.Until(opensAt))
	if l.advance(ctx, r, open) {
		l.log.Info("gained a root", "root", granted.ref.Value().String())
	}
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
