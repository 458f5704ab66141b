package view

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// accepted says that the API server has answered a view's first request, so its client is entitled to be waited for.
func (r *Registry) accepted(v *view) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.counts = v.phase != void
}

// finishPage keeps a list's view for the next page, or for the watch that may follow.
func (r *Registry) finishPage(v *view, version uint64, nextPage string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if nextPage == "" {
		r.issue(v.query, version, issue{revision: v.revision, listed: true})
		r.noteListed(v)
	}
	if v.phase == void {
		return
	}
	if v.nextPage = nextPage; nextPage == "" {
		v.mu.Lock()
		v.state.position = version
		v.state.mark()
		v.mu.Unlock()
	}
	r.shelve(v)
}

func (r *Registry) shelve(v *view) {
	v.enter(listed)
	r.later(v, listCountsFor, func() {
		v.release()
		r.trim(v.query)
	})
	r.later(v, listKeptFor, func() { r.remove(v) })
}

// takePage returns the view that a continue token belongs to, if it is still there.
func (r *Registry) takePage(q query, token string) *view {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range slices.Backward(r.views) {
		if v.phase == listed && v.query == q && v.nextPage == token {
			v.enter(listing)
			return v
		}
	}
	return nil
}

// connect makes a view an open watch. It fails if the view has expired meanwhile.
func (r *Registry) connect(v *view, peer, accept string, interrupt context.CancelCauseFunc) bool {
	r.mu.Lock()
	alive := v.phase != void
	if alive {
		r.noteWatching(v)
		v.enter(connected)
		v.accept = accept
		v.watched, v.counts, v.whole, v.overdue = true, true, false, false
		v.opened, v.peer, v.left, v.interrupt = v.since, peer, make(chan struct{}), interrupt
	}
	r.mu.Unlock()
	r.remember()
	return alive
}

// steady says that a watch has told its client everything, and so can stand in for an earlier one.
func (r *Registry) steady(v *view) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.whole = true
	if old := r.predecessor(v); old != nil && v.phase == connected {
		r.replace(old, v)
	}
}

// predecessor finds a watch of the same query that has no connection, unless v has replaced one already.
// A watch that is expected back in another format is another client's, such as a metadata informer's.
func (r *Registry) predecessor(v *view) *view {
	for _, old := range r.views {
		if v.vacant && old != v && old.query == v.query && old.counts && old.watched && (old.phase == parked || old.phase == void) &&
			(!old.expected || old.accept == "" || old.accept == v.accept) {
			return old
		}
	}
	return nil
}

// replace passes the waiters on, because the client may not have read what the new watch has sent.
func (r *Registry) replace(old, by *view) {
	for _, w := range old.waiters {
		// A client that starts afresh whenever a response ends has read that response, and would never resume.
		w.receipt, w.sent = w.receipt && !w.sent, false
	}
	by.vacant, by.waiters, old.waiters = false, append(by.waiters, old.waiters...), nil
	by.poke()
	if old.release(); old.phase == void {
		r.remove(old)
	}
	r.trim(old.query)
}

// disconnect ends a watch's connection. unanswered are the waiters that it had taken.
func (r *Registry) disconnect(v *view, end ending, resumable bool, unanswered []*waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(v.left)
	v.waiters, v.end, v.closed = append(v.waiters, unanswered...), end, time.Now()
	v.expected = v.expected && end != cut
	if v.overdue { // It expired while its stream was stuck in a write.
		v.excuseWaiters()
	}
	r.inherit(v)
	switch {
	case v.phase == void && !v.counts:
		v.release()
		return
	case v.phase == void:
	case resumable:
		v.giveUpAt = time.Now().Add(parkedFor)
		r.park(v)
	default:
		r.invalidate(v)
	}
	if end != cut && v.phase == parked { // Its client is about to resume it.
		return
	}
	for _, next := range r.views {
		if next.vacant && next.query == v.query && time.Since(next.opened) < overlap {
			next.wantsSteady = true
			next.poke()
		}
	}
}

// inherit has a watch that ends before it is steady take over the wait of the one that it came to replace,
// so that their client needs one replacement and not two.
func (r *Registry) inherit(v *view) {
	if old := r.predecessor(v); old != nil && old.since.Before(v.opened) {
		r.replace(old, v)
	}
	v.vacant = false
}

func (r *Registry) park(v *view) {
	v.enter(parked)
	r.later(v, time.Until(v.giveUpAt), func() { r.giveUp(v) })
	r.watchForOverdue(v, v.closed)
}

// abandon puts back a view for which no watch could be opened. A client that met a passing failure
// is waited for anew. One that is refused for good must not keep fences shut by trying.
func (r *Registry) abandon(v *view, resumable, passing bool) {
	defer r.remember()
	r.mu.Lock()
	defer r.mu.Unlock()
	v.expected = passing && resumable
	switch {
	case v.phase == void:
	case !resumable:
		r.invalidate(v)
	case passing:
		v.watched, v.overdue, v.opened, v.giveUpAt = true, false, v.since, time.Now().Add(parkedFor)
		r.inherit(v)
		r.park(v)
	case v.watched:
		r.park(v)
	default:
		r.shelve(v)
	}
}

// takeInbox hands a watch the changes and the waiters that have come since it last asked.
func (r *Registry) takeInbox(v *view) (dirty map[assignments.Ref]struct{}, waiters []*waiter, wantsSteady bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v.phase == void { // Its waiters are for the watch that replaces it.
		return nil, nil, false
	}
	if len(v.dirty) > 0 {
		dirty, v.dirty = v.dirty, map[assignments.Ref]struct{}{}
	}
	waiters, wantsSteady = v.waiters, v.wantsSteady
	v.waiters, v.wantsSteady = nil, false
	return dirty, waiters, wantsSteady
}
