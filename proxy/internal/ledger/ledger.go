// Package ledger follows the assignments for one shard. It knows which roots the shard has, takes each
// through its side of a handover, and counts the writes in flight that a drain must wait for.
package ledger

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

// Audience is the views of the shard's clients.
type Audience interface {
	// Changed has every view look again at the objects that link to ref. It does not block.
	Changed(ref Ref)
	// Moved says that what is visible changed with the assignments at this resourceVersion.
	Moved(version uint64)
	// Told waits until the clients have been told of all changes to ref so far.
	Told(ctx context.Context, ref Ref, who Listeners)
	// CaughtUp waits until no watch lags behind the moment of the call. It returns when one of
	// ref's objects last came or went meanwhile, if any did.
	CaughtUp(ctx context.Context, ref Ref) time.Time
	// UntilCut returns a context that ends with ctx, or when a watch that has objects of ref loses its connection.
	UntilCut(ctx context.Context, ref Ref) context.Context
	// Rebuilt waits for every watch that cannot be resumed to be replaced.
	Rebuilt(ctx context.Context)
	// Rebuilding says whether Rebuilt would have to wait.
	Rebuilding() bool
}

// Listeners says which views Told waits for.
type Listeners int

const (
	// Connected is the watches that are open.
	Connected Listeners = iota
	// OfRoots is the views of root kinds. One between two connections gets a short while.
	OfRoots
	// Everyone includes each watch between two connections, until it returns or is given up.
	Everyone
)

// Ledger is one proxy's copy of the assignments.
type Ledger struct {
	shard    string
	audience Audience
	relink   func(rules.Links)
	log      *slog.Logger
	news     chan struct{}

	transitions sync.WaitGroup
	alive       context.Context // bounds the transitions, which outlive the call that starts them
	stop        context.CancelFunc

	mu      sync.RWMutex // guards all below, and every root and unit
	config  *rules.Configuration
	roots   map[Ref]*root
	units   map[string]*unit // by digest; only the roots that this shard has
	pending map[Ref]*root    // the shard's roots that are draining or not yet open
	reached uint64
	loaded  bool

	synced     bool      // the assignments were read after the proxy last joined
	validUntil time.Time // when the fences shut unless the Lease is renewed
	epoch      int       // counts the changes of links
	blindSince int       // the epoch since which clients may hold what an earlier process or other links told them, or 0

	tickets  map[*Ticket]struct{}
	inFlight int         // the tickets that drains wait for
	writes   map[Ref]int // and how many of them each root has
}

// New returns an empty ledger. It calls relink with the first links and with each change of them.
func New(shard string, audience Audience, relink func(rules.Links), log *slog.Logger) *Ledger {
	alive, stop := context.WithCancel(context.Background())
	return &Ledger{
		shard: shard, audience: audience, relink: relink, log: log, news: make(chan struct{}, 1), alive: alive, stop: stop,
		roots: map[Ref]*root{}, units: map[string]*unit{}, pending: map[Ref]*root{},
		tickets: map[*Ticket]struct{}{}, writes: map[Ref]int{},
	}
}

// Close ends the handovers that are under way.
func (l *Ledger) Close() {
	l.stop()
	l.transitions.Wait()
}

// Shard names the shard that the ledger serves.
func (l *Ledger) Shard() string { return l.shard }

// News fires when the report may have changed.
func (l *Ledger) News() <-chan struct{} { return l.news }

// Announce fires News.
func (l *Ledger) Announce() {
	select {
	case l.news <- struct{}{}:
	default:
	}
}

// Standing is where one root stands with this shard.
type Standing struct {
	// Assigned is false for a root that the controller has not judged, or has found deleted.
	Assigned bool
	UID      string
	// Shard has the root, or had it last. It is empty for a held or unknown one.
	Shard    string
	Draining bool
	// Ours is true if Shard is this shard and is not draining.
	Ours bool
	// Open is true if the root's whole unit has been shown and has settled.
	Open bool
	// RootWaits and ChildrenWait hold watches back, so that a move reaches them in order.
	RootWaits, ChildrenWait bool
	// Unit is nil for a root that stands alone.
	Unit *rules.Unit
}

// Standing looks a root up.
func (l *Ledger) Standing(ref Ref) Standing {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.standing(ref)
}

func (l *Ledger) standing(ref Ref) Standing {
	r := l.roots[ref]
	if r == nil {
		return Standing{}
	}
	return Standing{
		Assigned: !r.deleted, UID: r.uid, Shard: r.shard.Value(), Draining: r.draining, Unit: r.unit,
		Ours:         r.shard.Value() == l.shard && !r.draining,
		Open:         l.isOpen(r),
		RootWaits:    r.stage == awaitingUnit,
		ChildrenWait: r.stage.holdsChildren(),
	}
}

func (l *Ledger) isOpen(r *root) bool {
	return r.stage == open && l.blindSince == 0 && l.unitReached(r, open)
}
