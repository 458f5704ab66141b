package assignments

import (
	"time"
)

// Request is a write in flight, or an open stream such as an exec. Unless it comes from BeginUnawaited,
// the proxy acknowledges no drain of its roots until it has ended.
type Request struct {
	Snapshot
	tracker     *Tracker
	roots       []Ref
	closeStream func()
	awaited     bool // Drains wait for this request.
}

// Snapshot is the Tracker's state at the moment that a Request began. The fence judges the write by it.
type Snapshot struct {
	Shard, DefaultShard string
	Roots               map[Ref]RootState
	// Lapsed is set when the controller may consider the proxy dead, or the proxy is stopping.
	Lapsed bool
	// Relinking is set when the links or the default shard are about to change, or have changed since the write's epoch.
	Relinking bool
	// Relisting is set while the clients list everything again, after a restart of the proxy or a change of links.
	Relisting bool
}

// RootState returns the state of one of the Request's roots.
func (s Snapshot) RootState(ref Ref) RootState { return s.Roots[ref] }

// BeginWrite registers a write to objects of the given roots, which were resolved in epoch. It takes the
// Snapshot under the same lock, so a drain either shows in the Snapshot or waits for the write.
// closeStream, unless it is nil, is called when the shard loses one of the roots.
func (t *Tracker) BeginWrite(epoch int, roots []Ref, closeStream func()) *Request {
	return t.beginRequest(epoch, roots, closeStream, true)
}

// BeginUnawaited is BeginWrite for a request that changes no unit, and that drains therefore do not wait for.
func (t *Tracker) BeginUnawaited(epoch int, roots []Ref, closeStream func()) *Request {
	return t.beginRequest(epoch, roots, closeStream, false)
}

func (t *Tracker) beginRequest(epoch int, roots []Ref, closeStream func(), awaited bool) *Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	request := &Request{tracker: t, roots: roots, closeStream: closeStream, awaited: awaited, Snapshot: Snapshot{
		Shard: t.shard, DefaultShard: t.config.DefaultShard, Roots: make(map[Ref]RootState, len(roots)),
		Lapsed:    !t.serving(),
		Relinking: t.config.Draining || epoch != t.epoch,
		Relisting: t.relisting,
	}}
	t.requests[request] = struct{}{}
	for _, ref := range roots {
		request.Roots[ref] = t.rootState(ref)
	}
	if awaited {
		t.writesInFlight++
		for _, ref := range roots {
			t.writesByRoot[ref]++
		}
	}
	return request
}

// End records that the write has been answered, or was never sent.
func (r *Request) End() {
	t := r.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.requests, r)
	if !r.awaited {
		return
	}
	t.writesInFlight--
	reportChanged := t.config.Draining || !t.synced
	for _, ref := range r.roots {
		if t.writesByRoot[ref]--; t.writesByRoot[ref] == 0 {
			delete(t.writesByRoot, ref)
			reportChanged = reportChanged || t.pending[ref] != nil && t.pending[ref].draining
		}
	}
	if reportChanged {
		t.NotifyReportChanged()
	}
}

// EndAt calls End at the given time. It is for a write whose outcome is unknown, and that could commit until then.
func (r *Request) EndAt(when time.Time) { time.AfterFunc(time.Until(when), r.End) }

func (t *Tracker) closeStreams(affected func(*Request) bool) {
	for request := range t.requests {
		if request.closeStream != nil && affected(request) {
			request.closeStream()
		}
	}
}

// Idle says whether no write is in flight.
func (t *Tracker) Idle() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.writesInFlight == 0
}
