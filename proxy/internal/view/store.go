package view

import (
	"slices"
	"sync"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// A view that has no connection and blocks no writes is idle. It is kept only to spare its client a relist.
const maxIdleViews, maxIdleViewsPerQuery = 128, 2

// store holds a proxy's views.
type store struct {
	versions *versionLog

	// mu guards the fields below, the life cycle fields of every view, and Activity. One lock covers all views
	// because a watch takes over the deliveries of the one that it replaces. A handover that looked at
	// the views halfway through that step could wait for neither, and open a fence too early.
	mu     sync.Mutex
	views  []*view // oldest first
	closed bool
}

// add registers a new view. It must be called before the view's first object is read, so that the view misses no change.
// If the links have changed since the view's graph was taken, the view expires instead.
func (s *store) add(v *view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.enteredAt = time.Now()
	if v.graph != v.graph.Graph() {
		v.phase, v.generation = expired, noGeneration
		return
	}
	v.phase, v.generation = opening, s.versions.currentGeneration()
	s.views = append(s.views, v)
}

// discard removes a view whose client has not been sent a complete list.
func (s *store) discard(v *view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(v)
}

// removeLocked forgets a view, and lets the handovers that wait for it go on.
func (s *store) removeLocked(v *view) {
	if v.wasWatched {
		s.versions.recordDropped(v)
	}
	v.enter(expired)
	v.stopBlocking()
	v.changed = nil
	s.views = slices.DeleteFunc(s.views, func(other *view) bool { return other == v })
}

// trimLocked removes the oldest idle views that are over the limit for all queries, or over that for q.
func (s *store) trimLocked(q query) {
	all, ofQuery := 0, 0
	for _, v := range slices.Backward(slices.Clone(s.views)) {
		if v.blocksWrites || v.phase != listed && v.phase != disconnected {
			continue
		}
		if all++; v.query == q {
			ofQuery++
		}
		if all > maxIdleViews || v.query == q && ofQuery > maxIdleViewsPerQuery {
			s.removeLocked(v)
		}
	}
}

// takeInbox hands a view's stream the work that has arrived since it last asked.
func (s *store) takeInbox(v *view) (taken inbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v.phase == expired { // Its deliveries are kept for the watch that replaces it.
		return inbox{}
	}
	if len(v.changed) > 0 {
		taken.changed, v.changed = v.changed, map[assignments.Ref]struct{}{}
	}
	taken.deliveries, v.deliveries = v.deliveries, nil
	taken.recheckSynced, v.recheckSynced = v.recheckSynced, false
	return taken
}

func (s *store) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, v := range s.views {
		v.enter(v.phase) // This stops its timers.
	}
}
