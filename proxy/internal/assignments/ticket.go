package assignments

import (
	"slices"
	"time"
)

// Request is a write in flight, or an open stream. No drain of its roots is acknowledged before it ends.
type Request struct {
	Snapshot
	assignments *Tracker
	roots       []Ref
	closeStream func()
	awaited     bool
}

// Snapshot is the ledger at the moment that a ticket was taken, which is what its write is judged by.
type Snapshot struct {
	Shard, DefaultShard string
	Roots               map[Ref]RootState
	// Lapsed is set when the controller may have given the proxy up, or the proxy is stopping.
	Lapsed bool
	// Relinking is set when the links are about to change, or did while the write was being looked at.
	Relinking bool
	// Relisting is set while clients rebuild their caches after a restart or a change of links.
	Relisting bool
}

// RootState looks up one of the ticket's roots.
func (s Snapshot) RootState(ref Ref) RootState { return s.Roots[ref] }

// BeginWrite takes a ticket for a write to objects of the given roots, whose links were read in epoch.
// closeStream, if any, is called when the shard loses one of them.
func (l *Tracker) BeginWrite(epoch int, roots []Ref, closeStream func()) *Request {
	return l.take(epoch, roots, closeStream, true)
}

// BeginUnawaited takes a ticket that no drain waits for, because it changes no unit.
func (l *Tracker) BeginUnawaited(epoch int, roots []Ref, closeStream func()) *Request {
	return l.take(epoch, roots, closeStream, false)
}

func (l *Tracker) take(epoch int, roots []Ref, closeStream func(), awaited bool) *Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &Request{assignments: l, roots: roots, closeStream: closeStream, awaited: awaited, Snapshot: Snapshot{
		Shard: l.shard, DefaultShard: l.config.DefaultShard, Roots: make(map[Ref]RootState, len(roots)),
		Lapsed:    !l.serving(),
		Relinking: l.config.Draining || epoch != l.epoch,
		Relisting: l.blind,
	}}
	l.tickets[t] = struct{}{}
	for _, ref := range roots {
		t.Roots[ref] = l.standing(ref)
	}
	if awaited {
		l.inFlight++
		for _, ref := range roots {
			l.writes[ref]++
		}
	}
	return t
}

// End says that the write has been answered, or was never sent.
func (t *Request) End() {
	l := t.assignments
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tickets, t)
	if !t.awaited {
		return
	}
	l.inFlight--
	news := l.config.Draining || !l.synced
	for _, ref := range t.roots {
		if l.writes[ref]--; l.writes[ref] == 0 {
			delete(l.writes, ref)
			news = news || l.pending[ref] != nil && l.pending[ref].draining
		}
	}
	if news {
		l.NotifyReportChanged()
	}
}

// EndAt keeps the ticket of a write whose outcome is unknown until it can no longer commit.
func (t *Request) EndAt(when time.Time) { time.AfterFunc(time.Until(when), t.End) }

func (t *Request) covers(ref Ref) bool { return slices.Contains(t.roots, ref) }

func (l *Tracker) closeStreams(affected func(*Request) bool) {
	for t := range l.tickets {
		if t.closeStream != nil && affected(t) {
			t.closeStream()
		}
	}
}

// Idle says whether no write is in flight.
func (l *Tracker) Idle() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.inFlight == 0
}
