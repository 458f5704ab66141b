package assignments

import (
	"maps"
	"sync"
	"time"
)

// An operator that has not tried a refused write again this long after it was due is taken to have thought better of it.
const retryGrace = 5 * time.Second

// retries has the writes that a guard has refused and that the operator will probably try again. Until it has, the
// unit's health says nothing about the new version: the change that breaks the unit may be the one that is kept back.
type retries struct {
	mu  sync.Mutex // guards due
	due map[retry]retryWindow
}

type retry struct {
	root   Ref
	object Object
}

type retryWindow struct{ firstRefused, ends time.Time }

// NoteRefused says that a guard has refused a write to an object of root, and will go on doing so for a while.
// A single refusal whose retry is accepted at once delays nothing, and is not reported.
func (l *Tracker) NoteRefused(root Ref, object Object, refusesFor time.Duration) {
	l.retries.mu.Lock()
	defer l.retries.mu.Unlock()
	now, key := time.Now(), retry{root, object}
	window, known := l.retries.due[key]
	if !known && refusesFor == 0 {
		return
	}
	if !known {
		window.firstRefused = now
		l.NotifyReportChanged()
	}
	// A back-off that doubles waits about as long again as it has waited so far. This allows twice that.
	window.ends = now.Add(max(2*now.Sub(window.firstRefused), refusesFor) + retryGrace)
	l.retries.due[key] = window
}

// NoteAllowed says that a guard has let such a write through.
func (l *Tracker) NoteAllowed(root Ref, object Object) {
	l.retries.mu.Lock()
	defer l.retries.mu.Unlock()
	delete(l.retries.due, retry{root, object})
}

// keptBack names the assignments of the open roots that have a retry to come. The ledger's lock must be held.
func (l *Tracker) keptBack() (names []string) {
	l.retries.mu.Lock()
	defer l.retries.mu.Unlock()
	maps.DeleteFunc(l.retries.due, func(key retry, window retryWindow) bool {
		r := l.roots[key.root]
		return r == nil || r.stage < settled || time.Now().After(window.ends)
	})
	for key := range l.retries.due {
		names = append(names, l.roots[key.root].name)
	}
	return names
}
