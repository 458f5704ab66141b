package view

import (
	"context"
	"time"
)

// reconnectOverlap is how long before the proxy notices the end of a watch its client may have opened the next one.
const reconnectOverlap = time.Second

// connections connects and disconnects the views of watches, and lets a new watch replace
// one that has not come back. It works under the store's lock.
type connections struct {
	store    *store
	file     *watchFile
	expiry   *expiry
	activity *Activity
}

// connect makes a view an open watch, and saves its query. It returns false if the view has expired meanwhile.
func (c *connections) connect(v *view, peer, accept string, interrupt context.CancelCauseFunc) bool {
	defer c.file.save()
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if v.phase == expired {
		return false
	}
	c.activity.noteWatchingLocked(v)
	v.enter(connected)
	v.wasWatched, v.blocksWrites = true, true
	v.synced, v.overdue = false, false
	v.conn.peer, v.conn.accept, v.conn.openedAt = peer, accept, v.enteredAt
	v.conn.done, v.conn.interrupt = make(chan struct{}), interrupt
	return true
}

// markSynced records that a watch has sent its client everything, and lets it replace an earlier watch.
func (c *connections) markSynced(v *view) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	v.synced = true
	if old := c.predecessorLocked(v); old != nil && v.phase == connected {
		c.replaceLocked(old, v)
	}
}

// disconnect records the end of a watch's connection. unfinished are the deliveries that its stream still had.
func (c *connections) disconnect(v *view, end connectionEnd, resumable bool, unfinished []*delivery) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	defer close(v.conn.done)
	v.deliveries = append(v.deliveries, unfinished...)
	v.conn.end, v.conn.closedAt = end, time.Now()
	v.expectedBack = v.expectedBack && end != cut
	if v.overdue { // The view expired while its stream was stuck in a write.
		v.markDeliveriesOverdue()
	}
	c.replaceEarlyLocked(v)
	switch {
	case v.phase == expired && !v.blocksWrites:
		v.stopBlocking()
		return
	case v.phase == expired:
	case resumable:
		v.giveUpAt = time.Now().Add(awaitReturnFor)
		c.expiry.keepDisconnectedLocked(v)
	default:
		c.expiry.expireLocked(v)
	}
	if end != cut && v.phase == disconnected { // Its client is about to resume it.
		return
	}
	// The watch that replaces this one may be open already, and have found nothing to replace when it synced.
	for _, next := range c.store.views {
		if next.mayReplace && next.query == v.query && time.Since(next.conn.openedAt) < reconnectOverlap {
			next.recheckSynced = true
			next.wakeStream()
		}
	}
}

// openFailed puts back a view for which the API server opened no watch. After a transient failure the wait
// for its client starts again. After any other it does not, or a forbidden client could keep fences shut by retrying.
func (c *connections) openFailed(v *view, resumable, transient bool) {
	defer c.file.save()
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	v.expectedBack = transient && resumable
	switch {
	case v.phase == expired:
	case !resumable:
		c.expiry.expireLocked(v)
	case transient:
		v.wasWatched, v.overdue = true, false
		v.conn.openedAt, v.giveUpAt = v.enteredAt, time.Now().Add(awaitReturnFor)
		c.replaceEarlyLocked(v)
		c.expiry.keepDisconnectedLocked(v)
	case v.wasWatched:
		c.expiry.keepDisconnectedLocked(v)
	default:
		c.expiry.keepListedLocked(v)
	}
}

// predecessorLocked finds the watch that v replaces: one with the same query and no connection. A watch that is
// expected back in another format is not replaced, because it is another client's, such as a metadata informer's.
func (c *connections) predecessorLocked(v *view) *view {
	if !v.mayReplace {
		return nil
	}
	for _, old := range c.store.views {
		away := old.blocksWrites && old.wasWatched && (old.phase == disconnected || old.phase == expired)
		anotherClient := old.expectedBack && old.conn.accept != "" && old.conn.accept != v.conn.accept
		if old != v && old.query == v.query && away && !anotherClient {
			return old
		}
	}
	return nil
}

// replaceLocked makes handovers wait for next instead of old. The deliveries of old move over and
// are not finished, because the client may not have read what the new watch has sent.
func (c *connections) replaceLocked(old, next *view) {
	for _, d := range old.deliveries {
		// A client that starts a new watch whenever a response ends has read that response, and would never resume.
		d.receipt, d.awaitsResume = d.receipt && !d.awaitsResume, false
	}
	next.deliveries, old.deliveries = append(next.deliveries, old.deliveries...), nil
	next.mayReplace = false
	next.wakeStream()
	if old.stopBlocking(); old.phase == expired {
		c.store.removeLocked(old)
	}
	c.store.trimLocked(old.query)
}

// replaceEarlyLocked lets a watch that ends before it has synced replace its predecessor all the same.
// Otherwise handovers would wait for two watches, although their one client will open only one more.
func (c *connections) replaceEarlyLocked(v *view) {
	if old := c.predecessorLocked(v); old != nil && old.enteredAt.Before(v.conn.openedAt) {
		c.replaceLocked(old, v)
	}
	v.mayReplace = false
}
