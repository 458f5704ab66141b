package view

import (
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

// listedLately is how long after a list of roots its client counts as active, if it never watches them.
const listedLately = time.Minute

// Activity reports whether the operator lists and watches its roots. The controller moves
// units only to a shard whose operator does, and a rollout counts health only while it does.
type Activity struct {
	store         *store
	reportChanged func()

	// The store's lock guards these, so that a report never has a watch without the break that came before it.
	listedAt map[proxylease.Watch]time.Time // when roots were last listed with no watch to follow
	breaks   int                            // as in proxylease.Operator
}

// Watches returns where the operator watches root kinds. It includes the watches that handovers wait for to come back.
func (a *Activity) Watches() []proxylease.Watch {
	a.store.mu.Lock()
	defer a.store.mu.Unlock()
	var watches []proxylease.Watch
	for _, v := range a.store.views {
		if roots, ofRoots := v.watchedRoots(); ofRoots && v.wasWatched && v.blocksWrites && !slices.Contains(watches, roots) {
			watches = append(watches, roots)
		}
	}
	return watches
}

// Describe fills in the fields of operator that depend on lists and watches of roots.
func (a *Activity) Describe(operator *proxylease.Operator) {
	a.store.mu.Lock()
	defer a.store.mu.Unlock()
	for _, v := range a.store.views {
		if roots, ofRoots := v.watchedRoots(); ofRoots && v.isWatching() && !slices.Contains(operator.Watching, roots) {
			operator.Watching = append(operator.Watching, roots)
		}
	}
	maps.DeleteFunc(a.listedAt, func(_ proxylease.Watch, at time.Time) bool { return time.Since(at) > listedLately })
	operator.Listing = slices.Collect(maps.Keys(a.listedAt))
	operator.Breaks += a.breaks
}

// watchedRoots returns the kind and namespace of a view's roots. It returns false for a view of children, or of one root by name.
func (v *view) watchedRoots() (proxylease.Watch, bool) {
	return proxylease.Watch{GroupKind: v.rootKind, Namespace: v.query.Namespace}, v.isOfRoots() && !v.selectsOneName
}

// isWatching says whether a view's watch is open, or has ended so recently that its client is probably reconnecting.
func (v *view) isWatching() bool {
	return v.phase == connected || v.phase != expired && time.Since(v.conn.closedAt) < proxylease.ReconnectsWithin
}

// noteListedLocked records that a list has been sent to its end.
func (a *Activity) noteListedLocked(v *view) {
	if roots, ofRoots := v.watchedRoots(); ofRoots {
		if _, known := a.listedAt[roots]; !known {
			a.reportChanged()
		}
		a.listedAt[roots] = time.Now()
	}
}

// noteWatchingLocked is called just before a view is connected. It counts a break if the watch comes back late,
// or if it starts afresh in the place of an earlier one, as it does when the operator has restarted.
func (a *Activity) noteWatchingLocked(v *view) {
	roots, ofRoots := v.watchedRoots()
	if !ofRoots || v.isWatching() {
		return
	}
	delete(a.listedAt, roots)
	if !v.conn.closedAt.IsZero() || slices.ContainsFunc(a.store.views, func(old *view) bool {
		return old.query == v.query && old.phase != connected && !old.conn.closedAt.IsZero()
	}) {
		a.breaks++
	}
	a.reportChanged()
}
