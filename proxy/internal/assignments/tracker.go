// Package assignments follows the ShardAssignments for one proxy. It knows which roots the shard has, runs
// the proxy's side of each handover, and counts the writes in flight that a drain must wait for.
//
// Start with the diagram of the stages in handover.go. Tracker.update, in assignment.go, starts a gain or a loss.
// Reads ask for a root's RootState, writes call BeginWrite, and Report tells the controller how far the proxy has come.
package assignments

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// Ref is the interned name of a root, or of an owner between a child and its root.
type Ref = ownership.Ref

// Tracker is one proxy's copy of the assignments, with the handovers and the writes that are in progress.
type Tracker struct {
	shard         string
	views         Views
	restarter     Restarter
	relink        func(rules.Links)
	log           *slog.Logger
	reportChanged chan struct{}
	retries       retries

	transitions sync.WaitGroup  // the goroutines that run gains and losses
	lifetime    context.Context // ends the transitions, which outlive the calls that start them
	stop        context.CancelFunc

	// mu guards the fields below, and every root and unit. One lock covers them all because
	// a write must be checked and counted in one step. It is held while views and relink are called.
	mu      sync.RWMutex
	config  *rules.Configuration
	roots   map[Ref]*root
	units   map[string]*unit // by digest, with only the roots that this shard has
	pending map[Ref]*root    // the shard's roots that are draining, or that the operator has not read yet
	reached uint64           // the resourceVersion up to which the assignments have been applied
	loaded  bool             // The first list of assignments has been applied.

	refusedInOutage bool               // see NoteOutage
	specHandover    rules.HandoverMode // from the spec, and so perhaps unknown to the controller

	synced     bool      // The assignments have been read since the proxy Lease was last created.
	validUntil time.Time // when the fences shut, unless the proxy Lease is renewed
	epoch      int       // counts the changes of the links and of the default shard
	// relistGuard guards the roots that were shown when the clients last had to list everything again. It may be nil.
	relistGuard *Guard
	// relisting is set while clients may still hold what they were sent by an earlier process, or under other links.
	relisting bool
	// writableChanged is signalled when the result of writable may have changed.
	writableChanged broadcast

	requests       map[*Request]struct{}
	writesInFlight int         // counts the requests that drains wait for
	writesByRoot   map[Ref]int // counts the same requests for each root
}

// New returns a Tracker with no assignments. The Tracker calls relink with the first links and with each change of them.
func New(shard string, views Views, relink func(rules.Links), log *slog.Logger) *Tracker {
	lifetime, stop := context.WithCancel(context.Background())
	return &Tracker{
		shard: shard, views: views, restarter: noRestarter{}, relink: relink, log: log,
		reportChanged: make(chan struct{}, 1), retries: retries{due: map[retry]retryWindow{}},
		lifetime: lifetime, stop: stop,
		roots: map[Ref]*root{}, units: map[string]*unit{}, pending: map[Ref]*root{},
		writableChanged: make(broadcast), requests: map[*Request]struct{}{}, writesByRoot: map[Ref]int{},
	}
}

// Close cancels the gains and losses that are running, and waits for them to return.
func (t *Tracker) Close() {
	t.stop()
	t.transitions.Wait()
}

// Shard returns the name of the proxy's shard.
func (t *Tracker) Shard() string { return t.shard }

// ReportChanged returns a channel that receives a value when the proxy's report may have changed.
func (t *Tracker) ReportChanged() <-chan struct{} { return t.reportChanged }

// NotifyReportChanged sends on the channel of ReportChanged. It takes no lock and does not block.
func (t *Tracker) NotifyReportChanged() {
	select {
	case t.reportChanged <- struct{}{}:
	default:
	}
}
