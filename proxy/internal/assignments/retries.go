package assignments

import (
	"maps"
	"sync"
	"time"
)

// retryGrace is how long after a retry was due the operator is taken to have decided against the write.
const retryGrace = 5 * time.Second

// retries holds the writes that a guard has refused and that the operator will probably try again. Until it has, the
// unit's health says nothing about the new version, because the refused write may be the one that breaks the unit.
type retries struct {
	mu  sync.Mutex // guards due, and is taken after the Tracker's lock
	due map[retry]retryWindow
}

type retry struct {
	root   Ref
	object Object
}

type retryWindow struct{ firstRefused, ends time.Time }

// NoteRefused records that a guard has refused a write to an object of root, and would refuse a retry for refusesFor.
// A single refusal whose retry would be accepted at once delays nothing, and is not reported.
func (t *Tracker) NoteRefused(root Ref, object Object, refusesFor time.Duration) {
	t.retries.mu.Lock()
	defer t.retries.mu.Unlock()
	now, key := time.Now(), retry{root, object}
	window, known := t.retries.due[key]
	if !known && refusesFor == 0 {
		return
	}
	if !known {
		window.firstRefused = now
		t.NotifyReportChanged()
	}
	// With a back-off that doubles, the next retry takes about as long as all earlier ones together. This allows twice that.
	window.ends = now.Add(max(2*now.Sub(window.firstRefused), refusesFor) + retryGrace)
	t.retries.due[key] = window
}

// NoteAllowed records that a guard has allowed a write to an object, so no retry is due any more.
func (t *Tracker) NoteAllowed(root Ref, object Object) {
	t.retries.mu.Lock()
	defer t.retries.mu.Unlock()
	delete(t.retries.due, retry{root, object})
}

// awaitingRetry returns the assignment names of the roots for which a retry is still due. The Tracker's lock must be held.
func (t *Tracker) awaitingRetry() (names []string) {
	t.retries.mu.Lock()
	defer t.retries.mu.Unlock()
	maps.DeleteFunc(t.retries.due, func(key retry, window retryWindow) bool {
		r := t.roots[key.root]
		return r == nil || r.stage < settled || time.Now().After(window.ends)
	})
	for key := range t.retries.due {
		names = append(names, t.roots[key.root].name)
	}
	return names
}
