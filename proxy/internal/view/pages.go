package view

import "slices"

// lists takes the view of a list from one page to the next. It works under the store's lock.
type lists struct {
	store    *store
	versions *versionLog
	expiry   *expiry
	activity *Activity
}

// accepted makes handovers wait for a view. It is called only once the API server has accepted
// the list, so that a client with no permission cannot keep a fence shut.
func (l *lists) accepted(v *view) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	v.blocksWrites = v.phase != expired
}

// finishPage keeps a view for the next page or, if continueToken is empty, for the watch that may follow.
func (l *lists) finishPage(v *view, version uint64, continueToken string) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if continueToken == "" {
		l.versions.recordServed(v.query, version, servedBy{generation: v.generation, list: true})
		l.activity.noteListedLocked(v)
	}
	if v.phase == expired {
		return
	}
	if v.continueToken = continueToken; continueToken == "" {
		v.startAt(version)
	}
	l.expiry.keepListedLocked(v)
}

// takePage returns the view that a continue token belongs to, or nil if that is gone.
func (l *lists) takePage(q query, continueToken string) *view {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	for _, v := range slices.Backward(l.store.views) {
		if v.phase == listed && v.query == q && v.continueToken == continueToken {
			v.enter(opening)
			return v
		}
	}
	return nil
}
