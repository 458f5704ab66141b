// Package view serves gets, lists and watches, and keeps each client's picture exact while units move.
// A view holds keys and links, never objects: what a move must inject is fetched when it is needed.
package view

import (
	"context"
	"sync"
	"time"

	"shardgate.dev/shardgate/proxy/internal/directory"
	"shardgate.dev/shardgate/proxy/internal/ledger"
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
	graph    *directory.Graph
	wake     chan struct{}

	mu    sync.Mutex // guards state, and is never held during I/O
	state *state     // nil in a view inherited from an earlier process

	// The registry's lock guards the rest.
	phase phase
	// counts is set while a fence may not open before this view has been shown the unit.
	counts bool
	// watched is set once the view has had a watch.
	watched bool
	// vacant is set on a watch that has found no earlier one to replace.
	vacant bool
	// whole is set once the open watch has told its client everything.
	whole    bool
	giveUpAt time.Time // while parked
	// wantsSteady asks the watch to look for one again.
	wantsSteady bool
	since       time.Time // of the phase
	opened      time.Time // when the last connection began
	closed      time.Time // when the last connection ended, if there has been one
	revision    int       // of the registry, when the view began
	nextPage    string
	end         ending
	peer        string                  // the client's address on the last connection
	dirty       map[ledger.Ref]struct{} // changed since the view last looked
	waiters     []*waiter
	timers      []*time.Timer
	left        chan struct{}           // closed when the watch's connection ends
	interrupt   context.CancelCauseFunc // ends that connection
}

// waiter is a handover that waits for one view to owe nothing about one root.
type waiter struct {
	ctx     context.Context // a waiter whose context has ended can be dropped
	ref     ledger.Ref
	catchUp bool
	done    chan time.Time // gets the time of the last late arrival, if any
}

func (v *view) poke() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

func (v *view) isOfRoots() bool { return v.rootKind != (rules.GroupKind{}) }

func (v *view) subject(e *entry) directory.Subject {
	return directory.Subject{Root: v.isOfRoots(), UID: e.uid(), Links: e.links}
}

// concerns says whether objects of a root are in the view, or are likely to turn up in it.
func (v *view) concerns(ref ledger.Ref) bool {
	if v.phase == void {
		return true
	}
	if namespace := ref.Value().Namespace; !v.single && (namespace == "" || v.query.covers(namespace)) {
		return true
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.state.byRef[ref]) > 0
}

// release lets handovers go on without the view.
func (v *view) release() {
	v.counts = false
	for _, w := range v.waiters {
		w.done <- time.Time{}
	}
	v.waiters = nil
}

func (v *view) enter(next phase) {
	for _, timer := range v.timers {
		timer.Stop()
	}
	v.phase, v.since, v.timers = next, time.Now(), nil
}
