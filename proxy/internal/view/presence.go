package view

import (
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

// A client that lists the roots and never watches them counts as present for this long after each list.
const listedLately = time.Minute

// Describe adds what the lists and watches of roots tell of the operator.
func (r *Registry) Describe(operator *proxylease.Operator) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views {
		if place, ofRoots := v.place(); ofRoots && v.isWatching() && !slices.Contains(operator.Watching, place) {
			operator.Watching = append(operator.Watching, place)
		}
	}
	maps.DeleteFunc(r.polled, func(_ proxylease.Watch, at time.Time) bool { return time.Since(at) > listedLately })
	operator.Listing = slices.Collect(maps.Keys(r.polled))
	operator.Breaks += r.breaks
}

// place says which roots a view covers. It says false for a view of children, or of one root by name.
func (v *view) place() (proxylease.Watch, bool) {
	return proxylease.Watch{GroupKind: v.rootKind, Namespace: v.query.Namespace}, v.isOfRoots() && !v.single
}

func (v *view) isWatching() bool {
	return v.phase == connected || v.phase != void && time.Since(v.closed) < proxylease.ReconnectsWithin
}

// noteListed records a complete list.
func (r *Registry) noteListed(v *view) {
	if place, ofRoots := v.place(); ofRoots {
		if _, known := r.polled[place]; !known {
			r.announce()
		}
		r.polled[place] = time.Now()
	}
}

// noteWatching is called just before a view is connected. It counts a break if the watch comes back late,
// or if it starts afresh in the place of an earlier one, as it does when the operator has restarted.
func (r *Registry) noteWatching(v *view) {
	place, ofRoots := v.place()
	if !ofRoots || v.isWatching() {
		return
	}
	delete(r.polled, place)
	if !v.closed.IsZero() || slices.ContainsFunc(r.views, func(old *view) bool {
		return old.query == v.query && old.phase != connected && !old.closed.IsZero()
	}) {
		r.breaks++
	}
	r.announce()
}
