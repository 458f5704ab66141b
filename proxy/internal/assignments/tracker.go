// Package assignments follows the assignments for one shard. It knows which roots the shard has, takes each
// through its side of a handover, and counts the writes in flight that a drain must wait for.
package assignments

import (
	"context"
	"log/slog"
	"sync"
	"time"
	"unique"

	"shardgate.dev/shardgate/rules"
)

// Ref is the interned name of a root, or of an owner that links pass through.
type Ref = unique.Handle[rules.RootReference]

// Tracker is one proxy's copy of the assignments.
type Tracker struct {
	shard    string
	audience Audience
	relink   func(rules.Links)
	log      *slog.Logger
	news     chan struct{}
	retries  retries

	transitions sync.WaitGroup
	alive       context.Context // bounds the transitions, which outlive the call that starts them
	stop        context.CancelFunc

	mu      sync.RWMutex // guards all below, and every root and unit
	config  *rules.Configuration
	roots   map[Ref]*root
	units   map[string]*unit // by digest; only the roots that this shard has
	pending map[Ref]*root    // the shard's roots that are draining, or that the operator has not read yet
	reached uint64
	loaded  bool

	synced     bool      // the assignments were read after the proxy last joined
	validUntil time.Time // when the fences shut unless the Lease is renewed
	epoch      int       // counts the changes of links and of the default shard
	// rebuild guards the roots that were open when the clients last had to list everything again. It may be nil.
	rebuild *Guard
	blind   bool   // clients may still hold what an earlier process, or other links, told them
	changed beacon // signals a change to what writable says

	tickets  map[*Request]struct{}
	inFlight int         // the tickets that drains wait for
	writes   map[Ref]int // and how many of them each root has
}

// New returns an empty ledger. It calls relink with the first links and with each change of them.
func New(shard string, audience Audience, relink func(rules.Links), log *slog.Logger) *Tracker {
	alive, stop := context.WithCancel(context.Background())
	return &Tracker{
		shard: shard, audience: audience, relink: relink, log: log, news: make(chan struct{}, 1), alive: alive, stop: stop,
		roots: map[Ref]*root{}, units: map[string]*unit{}, pending: map[Ref]*root{},
		tickets: map[*Request]struct{}{}, writes: map[Ref]int{}, changed: make(beacon), retries: retries{due: map[retry]retryWindow{}},
	}
}

// Close ends the handovers that are under way.
func (l *Tracker) Close() {
	l.stop()
	l.transitions.Wait()
}

// Shard names the shard that the ledger serves.
func (l *Tracker) Shard() string { return l.shard }

// ReportChanged fires when the report may have changed.
func (l *Tracker) ReportChanged() <-chan struct{} { return l.news }

// NotifyReportChanged fires ReportChanged.
func (l *Tracker) NotifyReportChanged() {
	select {
	case l.news <- struct{}{}:
	default:
	}
}

// RootState is where one root stands with this shard.
type RootState struct {
	// Assigned is false for a root that the controller has not judged, or has found deleted.
	Assigned bool
	UID      string
	// Shard has the root, or had it last. It is empty for a held or unknown one.
	Shard    string
	Draining bool
	// Ours is true if Shard is this shard and is not draining.
	Ours bool
	// Open is true if the fence is: the children of the root's whole unit have been read and have settled.
	Open bool
	// RootWaits hides a root that is ours until its fence opens.
	RootWaits bool
	// ChildrenWait keeps the children of a lost root in the watches until the root has gone from them.
	ChildrenWait bool
	// Guard is nil for a root that the operator has never seen half of.
	Guard *Guard
	// Unit is nil for a root that stands alone.
	Unit *rules.Unit
}

// RootState looks a root up.
func (l *Tracker) RootState(ref Ref) RootState {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.standing(ref)
}

func (l *Tracker) standing(ref Ref) RootState {
	r := l.roots[ref]
	if r == nil {
		return RootState{}
	}
	return RootState{
		Assigned: !r.deleted, UID: r.uid, Shard: r.shard.Value(), Draining: r.draining, Unit: r.unit,
		Ours:         r.shard.Value() == l.shard && !r.draining,
		Open:         l.isOpen(r),
		RootWaits:    r.stage == showingChildren || r.stage == settled,
		ChildrenWait: r.stage == hidingRoot,
		Guard:        r.guard,
	}
}
