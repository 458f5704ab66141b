package view

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

const (
	// Handovers wait this long for a watch between two connections, unless it is replaced.
	parkedFor = 2 * time.Minute
	// After this long a watch that is not expected back stops keeping fences shut. Only the guard still waits for it.
	overdueAfter = 5 * time.Second
	// A list is waited for only for the moment that an informer takes to follow it up.
	listCountsFor = 250 * time.Millisecond
	listKeptFor   = 30 * time.Second
	// Views that nothing waits for are kept only to spare a client a relist.
	maxSpares, maxSparesPerQuery = 128, 2
	// A client can open its next watch before the end of its last one is noticed.
	overlap = time.Second
)

var errExpired = errors.New("the view has expired")

// Objects is the part of the registry that the fence reads.
type Objects = Registry

// Registry holds a proxy's views. It is the ledger's audience.
type Registry struct {
	Handovers *Registry
	Objects   *Objects
	Activity  *Registry

	memory   *memory
	announce func()
	log      *slog.Logger

	mu    sync.Mutex // guards all below, and part of each view
	views []*view    // oldest first
	// revision counts the changes to what is visible, and floor is the resourceVersion of the last one.
	revision int
	floor    uint64
	issued   *lru.Cache // issuedVersion to issue
	lost     *lru.Cache // query to the position of the last view that was given up
	closed   bool
	polled   map[proxylease.Watch]time.Time // when roots were last listed with no watch to follow
	breaks   int                            // see member.Operator
}

// NewRegistry returns a registry that remembers its watches in the file at path,
// and counts those of an earlier process as between two connections. It calls announce when they change.
func NewRegistry(path string, announce func(), log *slog.Logger) (*Registry, error) {
	memory, inherited, err := openMemory(path)
	if err != nil {
		return nil, err
	}
	r := &Registry{memory: memory, announce: announce, log: log, issued: lru.New(4096), lost: lru.New(4096), polled: map[proxylease.Watch]time.Time{}}
	r.Handovers, r.Objects, r.Activity = r, r, r
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stored := range inherited {
		v := &view{query: stored.query, ofRoot: stored.OfRoot, expected: stored.Expected, watched: true, counts: true}
		r.views = append(r.views, v)
		r.invalidate(v)
	}
	return r, nil
}

// Close stops the registry. The file keeps the watches that were open, for the next process.
func (r *Registry) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, v := range r.views {
		v.enter(v.phase)
	}
}

// ExpireAll expires every view. The directory must already have the new links.
func (r *Registry) ExpireAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revision++
	for _, v := range slices.Clone(r.views) {
		if v.phase == connected {
			v.interrupt(errExpired)
		}
		if v.phase != void {
			r.invalidate(v)
		}
	}
}

// begin registers a new view before its first object is read, so that it misses no change.
func (r *Registry) begin(c *apirequest.Info, q query, rootKind rules.GroupKind, graph *visibility.Graph) *view {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := &view{
		query: q, rootKind: rootKind, single: c.Name != "", ofRoot: graph.SelectedRoot(q.Labels), graph: graph,
		wake: make(chan struct{}, 1), state: newState(), samples: map[format][]byte{},
		phase: listing, vacant: true, since: time.Now(), revision: r.revision, dirty: map[assignments.Ref]struct{}{},
	}
	if graph != graph.Graph() { // the links changed a moment ago
		v.phase, v.revision = void, -1
		return v
	}
	r.views = append(r.views, v)
	return v
}

// later calls do, with the lock held, if the view is still in the same phase after the delay.
func (r *Registry) later(v *view, delay time.Duration, do func()) {
	since := v.since
	if r.closed {
		return
	}
	v.timers = append(v.timers, time.AfterFunc(delay, func() {
		r.mu.Lock()
		current := v.since.Equal(since) && !r.closed
		if current {
			do()
		}
		watched := v.watched
		r.mu.Unlock()
		if current && watched {
			r.remember()
		}
	}))
}

// invalidate makes a view useless. If its client is a watcher, it counts until it is replaced.
func (r *Registry) invalidate(v *view) {
	if !v.watched || !v.counts {
		r.remove(v)
		return
	}
	r.noteLost(v)
	v.enter(void)
	v.dirty = nil
	r.later(v, parkedFor, func() { r.giveUp(v) })
	if v.state != nil { // The client of an inherited view cannot come back before the proxy serves.
		r.watchForOverdue(v, time.Now())
	}
}

// watchForOverdue lets fences open without a view if it stays away, and nothing says that it will be back.
func (r *Registry) watchForOverdue(v *view, awaySince time.Time) {
	r.later(v, time.Until(awaySince.Add(overdueAfter)), func() {
		if v.counts {
			r.log.Info("handovers wait until the operator has opened this watch again", "resource", v.query.resource().String(),
				"namespace", v.query.Namespace, "keepsFencesShut", v.expected)
		}
		if v.overdue = !v.expected; v.overdue {
			v.excuseWaiters()
		}
	})
}

func (r *Registry) giveUp(v *view) {
	if v.counts {
		r.log.Info("a watch has not come back, and no longer counts", "resource", v.query.resource().String(), "namespace", v.query.Namespace)
	}
	r.remove(v)
}

func (r *Registry) remove(v *view) {
	if v.watched {
		r.noteLost(v)
	}
	v.enter(void)
	v.release()
	v.dirty = nil
	r.views = slices.DeleteFunc(r.views, func(other *view) bool { return other == v })
}

// discard forgets a view whose client has not been given a whole picture.
func (r *Registry) discard(v *view) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(v)
}

// trim drops the oldest spare views.
func (r *Registry) trim(q query) {
	all, alike := 0, 0
	for _, v := range slices.Backward(slices.Clone(r.views)) {
		if v.counts || v.phase != listed && v.phase != parked {
			continue
		}
		if all++; v.query == q {
			alike++
		}
		if all > maxSpares || v.query == q && alike > maxSparesPerQuery {
			r.remove(v)
		}
	}
}
