// Package view serves gets, lists and watches, and keeps each client's picture exact while units move.
// A view holds keys and links, never objects: what a move must inject is fetched when it is needed.
package view

import (
	"context"
	"sync"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// phase is where a view is in its life.
//
//	listing <-> listed -> connected <-> parked
//	                          \            /
//	                           +-> void <-+
type phase uint8

const (
	listing   phase = iota // a page is being sent, or a watch is being opened
	listed                 // waiting for the next page, or for the watch that follows
	connected              // a watch is open
	parked                 // a watch between two connections
	void                   // a watch that cannot be resumed, so the client must start again
)

// view is what one client has been told about one list or watch.
type view struct {
	query    query
	rootKind rules.GroupKind // zero unless the objects are roots
	single   bool            // the query selects one name
	ofRoot   string          // the name of the only root whose children the label selector lets through, if any
	graph    *visibility.Graph
	wake     chan struct{}

	mu    sync.Mutex // guards state and samples, and is never held during I/O
	state *state     // nil in a view inherited from an earlier process
	// samples has a bookmark of this watch's kind for each format, which outlives the connection that brought it.
	samples map[format][]byte

	// The registry's lock guards the rest.
	phase phase
	// counts is set while a fence may not open before this view has been shown the unit.
	counts bool
	// watched is set once the view has had a watch.
	watched bool
	// vacant is set on a watch that has found no earlier one to replace.
	vacant bool
	// whole is set once the open watch has told its client everything.
	whole bool
	// expected is set while the client is sure to come back: it has resumed before, and has not hung up since.
	expected bool
	// overdue is set on a watch that has been away for a while and is not expected. It may have been a one-off.
	overdue  bool
	giveUpAt time.Time // while parked
	// wantsSteady asks the watch to look for one again.
	wantsSteady bool
	since       time.Time // of the phase
	opened      time.Time // when the last connection began
	closed      time.Time // when the last connection ended, if there has been one
	revision    int       // of the registry, when the view began
	nextPage    string
	end         ending
	peer        string                       // the client's address on the last connection
	accept      string                       // the format that it asked for there
	dirty       map[assignments.Ref]struct{} // changed since the view last looked
	waiters     []*waiter
	timers      []*time.Timer
	left        chan struct{}           // closed when the watch's connection ends
	interrupt   context.CancelCauseFunc // ends that connection
}

func (v *view) poke() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

func (v *view) isOfRoots() bool { return v.rootKind != (rules.GroupKind{}) }

func (v *view) subject(e *entry) visibility.Subject {
	return visibility.Subject{Root: v.isOfRoots(), UID: e.uid(), Links: e.links}
}

// concerns says whether objects of a root are in the view, or are likely to turn up in it.
func (v *view) concerns(ref assignments.Ref) bool {
	root := ref.Value()
	// Of a watch that only an earlier process has served, it is not known whose object it names.
	if (!v.single || v.state == nil) && (root.Namespace == "" || v.query.covers(root.Namespace)) && (v.ofRoot == "" || v.ofRoot == root.Name) {
		return true
	}
	return v.has(ref)
}

func (v *view) has(ref assignments.Ref) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state != nil && len(v.state.byRef[ref]) > 0
}

func (v *view) excuseWaiters() {
	for _, w := range v.waiters {
		w.excuse()
	}
}

// release lets handovers go on without the view.
func (v *view) release() {
	v.counts = false
	for _, w := range v.waiters {
		w.finish()
	}
	v.waiters = nil
}

func (v *view) enter(next phase) {
	for _, timer := range v.timers {
		timer.Stop()
	}
	v.phase, v.since, v.timers = next, time.Now(), nil
}
