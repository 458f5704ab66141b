package view

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// phase is where a view is in its life. Each arrow is labelled with the method that makes the change.
//
//	     store.add
//	         |
//	         v      connect               disconnect
//	      opening ---------> connected --------------> disconnected
//	       |   ^  ^                                          |
//	       |   |  +------------------ resume ----------------+
//	       |   |
//	finishPage takePage or resume
//	       |   |
//	       v   |
//	      listed
//
// If a resumed watch cannot be opened, openFailed leads from opening back to disconnected. It leads to listed
// instead if the view has only been a list and the failure is not transient.
//
// The last phase is expired. A view enters it from:
//   - any phase, when the links change;
//   - opening, when a list fails, or when a watch that resumed no view cannot be opened;
//   - connected, when the watch ends during its initial events, or with an error event from the API server;
//   - listed and disconnected, when their time is up, or when there are too many idle views.
//
// A view that is inherited from an earlier process starts as expired. The client of an expired watch may still
// act on its stale cache, so if handovers wait for that watch (blocksWrites), it stays in the store and keeps fences from
// opening until another watch replaces it, or for awaitReturnFor. Any other expired view is removed at once.
type phase uint8

const (
	opening      phase = iota // A page of a list is being sent, or a watch is being opened.
	listed                    // The view waits for the next page, or for the watch that follows the list.
	connected                 // A watch is open.
	disconnected              // A watch is between two connections, and can be resumed.
	expired                   // The view cannot be resumed, so its client must list again.
)

// view records what one client has been sent for one list or watch.
type view struct {
	query          query
	rootKind       rules.GroupKind // zero unless the objects are roots
	selectsOneName bool
	selectedRoot   string // the name of the only root whose children match the label selector, if there is one
	graph          *visibility.Graph
	wake           chan struct{} // wakes the stream's goroutine that handles moves

	// cannotList is set once the API server has refused to list what the view watches.
	cannotList atomic.Bool

	// mu guards state and bookmarkTemplates, and is never held during I/O. While the view is connected
	// only its stream changes state, so the stream can read it under its own lock instead.
	mu    sync.Mutex
	state *state // nil in a view that is inherited from an earlier process
	// bookmarkTemplates has a bookmark of this watch's kind for each format, kept for later connections.
	bookmarkTemplates map[format][]byte

	// The remaining fields are the view's life cycle, which the store's lock guards.
	phase      phase
	enteredAt  time.Time     // when the phase began
	timers     []*time.Timer // are stopped when the phase ends
	generation int           // of the versionLog, when the view was added
	// blocksWrites is set while writes to a newly gained unit wait until this view has delivered it.
	blocksWrites bool
	// wasWatched is set once the view has had a watch, and so is more than a list.
	wasWatched bool
	// mayReplace is set until the view has replaced an earlier watch, or has lost its first connection.
	mayReplace bool
	// synced is set once the open watch has sent its client everything.
	synced bool
	// expectedBack is set while the client is sure to come back: it has resumed before, and has not hung up since.
	expectedBack bool
	// overdue is set on a watch that has been away for a while and is not expected back. It may have been a one-off.
	overdue       bool
	giveUpAt      time.Time // when a disconnected view is removed
	continueToken string    // for the next page of a listed view
	conn          connection
	inbox
}

// connection describes a view's current connection, or else its last one.
type connection struct {
	peer      string // the client's address
	accept    string // the client's Accept header
	openedAt  time.Time
	done      chan struct{}           // is closed when the connection ends
	interrupt context.CancelCauseFunc // ends the connection

	// These two describe the last connection that has ended, even while another is open.
	closedAt time.Time // zero if there has been none
	end      connectionEnd
}

// inbox is the work that waits for a view's stream.
type inbox struct {
	changed    map[assignments.Ref]struct{} // the roots and owners whose objects must be looked at again
	deliveries []*delivery
	// recheckSynced asks the stream to call markSynced again, because there may now be a watch to replace.
	recheckSynced bool
}

func (v *view) isInherited() bool { return v.state == nil }

// startAt records that the client has been sent a complete list with this resourceVersion.
func (v *view) startAt(version uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.position = version
	v.state.recordPosition()
}

// forgetObjects empties a view whose client has been sent nothing, so that it can be read again.
func (v *view) forgetObjects() {
	v.mu.Lock()
	defer v.mu.Unlock()
	*v.state = *newState()
}

func (v *view) wakeStream() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

func (v *view) isOfRoots() bool { return v.rootKind != (rules.GroupKind{}) }

func (v *view) subject(e *entry) visibility.Subject {
	return visibility.Subject{Root: v.isOfRoots(), UID: e.uid(), Links: e.links()}
}

// mayContain says whether the view has objects of a root, or is likely to get some.
func (v *view) mayContain(ref assignments.Ref) bool {
	root := ref.Value()
	// An inherited view that selects one name has no entry to say which root that object belongs to.
	anyName := !v.selectsOneName || v.isInherited()
	inNamespace := root.Namespace == "" || v.query.covers(root.Namespace)
	selected := v.selectedRoot == "" || v.selectedRoot == root.Name
	return anyName && inNamespace && selected || v.hasObjectsOf(ref)
}

func (v *view) hasObjectsOf(ref assignments.Ref) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return !v.isInherited() && v.state.byRef.has(ref)
}

func (v *view) markDeliveriesOverdue() {
	for _, d := range v.deliveries {
		d.markOverdue()
	}
}

// stopBlocking lets handovers go on without the view. The store's lock must be held.
func (v *view) stopBlocking() {
	v.blocksWrites = false
	for _, d := range v.deliveries {
		d.finish()
	}
	v.deliveries = nil
}

// enter starts a phase, and stops the timers of the last one. The store's lock must be held.
func (v *view) enter(next phase) {
	for _, timer := range v.timers {
		timer.Stop()
	}
	v.phase, v.enteredAt, v.timers = next, time.Now(), nil
}
