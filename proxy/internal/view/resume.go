package view

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// How long a resume waits for the end of the client's last connection to be noticed.
const noticeEnd = 250 * time.Millisecond

type issuedVersion struct {
	resource schema.GroupResource
	version  uint64
}

// issue records that a get or a list handed out a resourceVersion.
type issue struct {
	revision int
	listed   bool
}

func (r *Registry) issue(q query, version uint64, record issue) {
	r.issued.Add(issuedVersion{q.resource(), version}, record)
}

func (r *Registry) currentRevision() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revision
}

func (r *Registry) noteLost(v *view) {
	position := r.floor
	if v.state != nil {
		v.mu.Lock()
		position = v.state.position
		v.mu.Unlock()
	}
	r.lost.Add(v.query, max(position, r.lostAt(v.query)))
}

func (r *Registry) lostAt(q query) uint64 {
	stored, _ := r.lost.Get(q)
	position, _ := stored.(uint64)
	return position
}

// resumption is what the registry makes of a watch from a resourceVersion.
type resumption struct {
	// view is the client's own, taken back to what it has seen.
	view *view
	// vouched says, if there is no view, that nothing has moved since the client got the version.
	// That holds as long as the registry stays at this revision.
	vouched  bool
	revision int
}

func (r *Registry) resume(ctx context.Context, q query, version uint64, peer string) resumption {
	found, stillOpen := r.tryResume(q, version, peer)
	if stillOpen == nil {
		return found
	}
	select {
	case <-stillOpen:
	case <-time.After(noticeEnd):
	case <-ctx.Done():
	}
	found, _ = r.tryResume(q, version, peer)
	return found
}

func (r *Registry) tryResume(q query, version uint64, peer string) (found resumption, stillOpen <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var candidates []*view
	doubtful := false
	for _, v := range r.views {
		// Versions of different resources need not compare, so the floor alone cannot rule out an earlier process's client.
		doubtful = doubtful || v.query == q && v.state == nil
		if v.query != q || v.phase == void || v.phase == listing {
			continue
		}
		v.mu.Lock()
		_, _, match := v.state.history.locate(version, v.endingFor(peer))
		movedSince := v.state.history.injectedAt >= version
		v.mu.Unlock()
		switch {
		case match == unrelated:
		case v.phase == connected:
			stillOpen = v.left
			doubtful = doubtful || movedSince
		case match == ambiguous:
			doubtful = true
		default:
			candidates = append(candidates, v)
		}
	}
	if len(candidates) == 0 {
		return resumption{vouched: r.vouches(q, version, doubtful), revision: r.revision}, stillOpen
	}
	return resumption{view: r.claim(candidates, version, peer)}, nil
}

func (v *view) endingFor(peer string) ending {
	if v.end == finished && v.peer == peer {
		return received
	}
	return v.end
}

// likeness says how probable it is that a client which resumes from version had this view.
func (v *view) likeness(version uint64, peer string) (points int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.state.history.endsAt(version) {
		points++
		if v.endingFor(peer) == received {
			points++
		}
	}
	return points
}

// claim takes the likeliest view, and of several the one that has waited the least. Two clients can be at one
// version and have been told different things, so whatever the candidates disagree on is sent again.
func (r *Registry) claim(candidates []*view, version uint64, peer string) *view {
	v := slices.MaxFunc(candidates, func(a, b *view) int {
		return cmp.Or(cmp.Compare(a.likeness(version, peer), b.likeness(version, peer)), a.since.Compare(b.since))
	})
	v.enter(listing)
	v.counts = v.counts || !v.watched // a list has turned out to be an informer's
	v.expected = v.watched
	v.mu.Lock()
	defer v.mu.Unlock()
	v.takeReceipt(version)
	v.state.rewind(version, v.endingFor(peer))
	for _, other := range candidates {
		if other != v && other.counts {
			other.mu.Lock()
			v.state.doubt(other.state)
			other.mu.Unlock()
		}
	}
	return v
}

// vouches says whether a client at version has what the assignments now say it should have had then.
func (r *Registry) vouches(q query, version uint64, doubtful bool) bool {
	stored, _ := r.issued.Get(issuedVersion{q.resource(), version})
	record, issued := stored.(issue)
	switch {
	case issued && record.revision != r.revision:
		return false
	case issued && record.listed:
		return true
	case doubtful || version <= r.lostAt(q): // a watcher that missed a move could be at this version
		return false
	default:
		return issued || version > r.floor
	}
}
