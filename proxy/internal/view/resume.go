package view

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// disconnectNoticedWithin is how long a resume waits for the proxy to notice that the client's last connection has ended.
const disconnectNoticedWithin = 250 * time.Millisecond

// resumer finds the view that a watch continues, from the resourceVersion that its client sends.
// It works under the store's lock, so that two clients cannot claim one view.
type resumer struct {
	store    *store
	versions *versionLog
}

// resumption is the answer to a watch that starts from a resourceVersion.
type resumption struct {
	// view is the client's own view, rewound to what the client has seen. It is nil if none was found.
	view *view
	// unaffected says, if there is no view, that nothing has moved since the client got the version.
	// That holds only as long as the versionLog stays at generation.
	unaffected bool
	generation int
}

// resume claims the view of a client that watches q from version. peer is the client's address.
func (r *resumer) resume(ctx context.Context, q query, version uint64, peer string) resumption {
	found, stillOpen := r.tryResume(q, version, peer)
	if stillOpen == nil {
		return found
	}
	select {
	case <-stillOpen:
	case <-time.After(disconnectNoticedWithin):
	case <-ctx.Done():
	}
	found, _ = r.tryResume(q, version, peer)
	return found
}

// tryResume also returns a channel if a matching view is still connected. It is closed when that connection ends.
func (r *resumer) tryResume(q query, version uint64, peer string) (found resumption, stillOpen <-chan struct{}) {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	var candidates []*view
	doubtful := false
	for _, v := range r.store.views {
		// Versions of different resources cannot be compared, so lastMove alone cannot rule out a client of an earlier process.
		doubtful = doubtful || v.query == q && v.isInherited()
		if v.query != q || v.phase == expired || v.phase == opening {
			continue
		}
		v.mu.Lock()
		_, _, match := v.state.history.locate(version, v.endFor(peer))
		movedSince := v.state.history.injectedAt >= version
		v.mu.Unlock()
		switch {
		case match == unrelated:
		case v.phase == connected:
			stillOpen = v.conn.done
			doubtful = doubtful || movedSince
		case match == ambiguous:
			doubtful = true
		default:
			candidates = append(candidates, v)
		}
	}
	if len(candidates) == 0 {
		return resumption{unaffected: r.versions.isUnaffected(q, version, doubtful), generation: r.versions.currentGeneration()}, stillOpen
	}
	return resumption{view: r.claimLocked(candidates, version, peer)}, nil
}

// endFor says how the view's last connection ended, given that the client now calls from peer.
func (v *view) endFor(peer string) connectionEnd {
	if v.conn.end == finished && v.conn.peer == peer {
		return received
	}
	return v.conn.end
}

// matchScore is higher the more likely it is that a client which resumes from version had this view.
func (v *view) matchScore(version uint64, peer string) (points int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.state.history.endsAt(version) {
		points++
		if v.endFor(peer) == received {
			points++
		}
	}
	return points
}

// claimLocked takes the likeliest view and, among equals, the one that has waited the least. Two clients can be at
// one version and have been sent different objects, so whatever the candidates disagree on is sent again.
func (r *resumer) claimLocked(candidates []*view, version uint64, peer string) *view {
	v := slices.MaxFunc(candidates, func(a, b *view) int {
		return cmp.Or(cmp.Compare(a.matchScore(version, peer), b.matchScore(version, peer)), a.enteredAt.Compare(b.enteredAt))
	})
	v.enter(opening)
	v.blocksWrites = v.blocksWrites || !v.wasWatched // The list has turned out to be an informer's.
	v.expectedBack = v.wasWatched
	v.mu.Lock()
	defer v.mu.Unlock()
	v.acceptReceipt(version)
	v.state.rewind(version, v.endFor(peer))
	for _, other := range candidates {
		if other != v && other.blocksWrites {
			other.mu.Lock()
			v.state.markDisagreements(other.state)
			other.mu.Unlock()
		}
	}
	return v
}

// receiptVersion picks the version of the bookmark that ends a response for a receipt. A move does not advance
// the position, so a client that was cut off before the move would resume from the position too. To tell the two apart, the
// bookmark then gets a slightly older version, which only a client that read to the end can know. Resuming too early is harmless.
func (r *resumer) receiptVersion(v *view) uint64 {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	v.mu.Lock()
	position, forgotten, ambiguous := v.state.position, v.state.history.forgotten, v.state.history.hasEventAfter(v.state.position)
	v.mu.Unlock()
	if !ambiguous {
		return position
	}
	taken := sets.New[uint64]()
	for _, other := range r.store.views {
		if other.query != v.query || other.phase == expired {
			continue
		}
		other.mu.Lock()
		behind := other.state.position < position
		for _, event := range other.state.history.events {
			taken.Insert(event.version)
		}
		other.mu.Unlock()
		// The other client could still be sent the older version, and then be mistaken for this one.
		if behind && (other.phase == connected || other.phase == opening) {
			return position
		}
	}
	for version := position - 1; version > forgotten && version < position; version-- {
		if !taken.Has(version) {
			return version
		}
	}
	return position
}

// acceptReceipt finishes the deliveries for which a resume from version is the receipt. The store's lock and the view's must be held.
func (v *view) acceptReceipt(version uint64) {
	readToTheEnd := v.conn.end != cut && v.state.history.endsAt(version)
	v.deliveries = slices.DeleteFunc(v.deliveries, func(d *delivery) bool {
		received := d.awaitsResume && readToTheEnd
		if d.awaitsResume = false; received {
			d.finish()
		}
		return received
	})
}
