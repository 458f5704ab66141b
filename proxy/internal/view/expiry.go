package view

import (
	"errors"
	"log/slog"
	"slices"
	"time"
)

const (
	// awaitReturnFor is how long handovers wait for a watch that has no connection, unless another replaces it.
	awaitReturnFor = 2 * time.Minute
	// overdueAfter is how long a watch that is not expected back keeps fences shut. After that only the guard waits for it.
	overdueAfter = 5 * time.Second
	// listBlocksFor is how long handovers wait for a list. An informer follows it with a watch sooner than that.
	listBlocksFor = 250 * time.Millisecond
	// listKeptFor is how long a list's view is kept for its next page, or for a watch.
	listKeptFor = 30 * time.Second
)

var errExpired = errors.New("the view has expired")

// expiry decides how long a view without a connection is kept, and how long handovers wait for it.
// Its state is the timers of each view, which the store's lock guards.
type expiry struct {
	store *store
	file  *watchFile
	log   *slog.Logger
}

// inherit adds an expired view for each watch of an earlier process, so that handovers wait until it is replaced.
func (e *expiry) inherit(watches []storedWatch) {
	e.store.mu.Lock()
	defer e.store.mu.Unlock()
	for _, stored := range watches {
		v := &view{query: stored.query, selectedRoot: stored.OfRoot, expectedBack: stored.Expected, wasWatched: true, blocksWrites: true}
		e.store.views = append(e.store.views, v)
		e.expireLocked(v)
	}
}

func (e *expiry) expireAll() {
	e.store.mu.Lock()
	defer e.store.mu.Unlock()
	e.store.versions.nextGeneration()
	for _, v := range slices.Clone(e.store.views) {
		if v.phase == connected {
			v.conn.interrupt(errExpired)
		}
		if v.phase != expired {
			e.expireLocked(v)
		}
	}
}

// keepListedLocked keeps a view for the next page of its list, or for the watch that follows.
func (e *expiry) keepListedLocked(v *view) {
	v.enter(listed)
	e.afterLocked(v, listBlocksFor, func() {
		v.stopBlocking()
		e.store.trimLocked(v.query)
	})
	e.afterLocked(v, listKeptFor, func() { e.store.removeLocked(v) })
}

// keepDisconnectedLocked keeps a view until giveUpAt, so that its client can resume it.
func (e *expiry) keepDisconnectedLocked(v *view) {
	v.enter(disconnected)
	e.afterLocked(v, time.Until(v.giveUpAt), func() { e.giveUpLocked(v) })
	e.scheduleOverdueLocked(v, v.conn.closedAt)
}

// expireLocked makes a view impossible to resume. If it is a watch that blocks writes, it goes on
// doing so until another watch replaces it. Any other view is removed.
func (e *expiry) expireLocked(v *view) {
	if !v.wasWatched || !v.blocksWrites {
		e.store.removeLocked(v)
		return
	}
	e.store.versions.recordDropped(v)
	v.enter(expired)
	v.changed = nil
	e.afterLocked(v, awaitReturnFor, func() { e.giveUpLocked(v) })
	// The client of an inherited view cannot come back before the proxy serves, so RecordMove starts its timer.
	if !v.isInherited() {
		e.scheduleOverdueLocked(v, time.Now())
	}
}

// scheduleOverdueLocked lets fences open without a view that stays away, unless it is expected back.
func (e *expiry) scheduleOverdueLocked(v *view, awaySince time.Time) {
	e.afterLocked(v, time.Until(awaySince.Add(overdueAfter)), func() {
		if v.blocksWrites {
			e.log.Info("handovers wait until the operator has opened this watch again", "resource", v.query.resource().String(),
				"namespace", v.query.Namespace, "keepsFencesShut", v.expectedBack)
		}
		if v.overdue = !v.expectedBack; v.overdue {
			v.markDeliveriesOverdue()
		}
	})
}

func (e *expiry) giveUpLocked(v *view) {
	if v.blocksWrites {
		e.log.Info("a watch has not come back, and no longer counts", "resource", v.query.resource().String(), "namespace", v.query.Namespace)
	}
	e.store.removeLocked(v)
}

// afterLocked calls do after a delay, with the store's lock held, unless the view has changed its phase by then.
func (e *expiry) afterLocked(v *view, delay time.Duration, do func()) {
	if e.store.closed {
		return
	}
	enteredAt := v.enteredAt
	v.timers = append(v.timers, time.AfterFunc(delay, func() {
		e.store.mu.Lock()
		current := v.enteredAt.Equal(enteredAt) && !e.store.closed
		if current {
			do()
		}
		wasWatched := v.wasWatched
		e.store.mu.Unlock()
		if current && wasWatched {
			e.file.save()
		}
	}))
}
