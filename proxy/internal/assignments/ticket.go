package assignments

import (
	"slices"
	"time"
)

// Ticket is a write in flight, or an open stream. No drain of its roots is acknowledged before it ends.
type Ticket struct {
	Snapshot
	assignments *Tracker
	roots       []Ref
	closeStream func()
	awaited     bool
}

// Snapshot is the ledger at the moment that a ticket was taken, which is what its write is judged by.
type Snapshot struct {
	Shard, DefaultShard string
	Standings           map[Ref]Standing
	// Lapsed is set when the controller may have given the proxy up, or the proxy is stopping.
	Lapsed bool
	// Relinking is set when the links are about to change, or did while the write was being looked at.
	Relinking bool
	// Blind is set while clients rebuild their caches after a restart or a change of links.
	Blind bool
}

// Standing looks up one of the ticket's roots.
func (s Snapshot) Standing(ref Ref) Standing { return s.Standings[ref] }

// Begin takes a ticket for a write to objects of the given roots, whose links were read in epoch.
// closeStream, if any, is called when the shard loses one of them.
func (l *Tracker) Begin(epoch int, roots []Ref, closeStream func()) *Ticket {
	return l.take(epoch, roots, closeStream, true)
}

// Observe takes a ticket that no drain waits for, because it changes no unit.
func (l *Tracker) Observe(epoch int, roots []Ref, closeStream func()) *Ticket {
	return l.take(epoch, roots, closeStream, false)
}

func (l *Tracker) take(epoch int, roots []Ref, closeStream func(), awaited bool) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &Ticket{assignments: l, roots: roots, closeStream: closeStream, awaited: awaited, Snapshot: Snapshot{
		Shard: l.shard, DefaultShard: l.config.DefaultShard, Standings: make(map[Ref]Standing, len(roots)),
		Lapsed:    !l.serving(),
		Relinking: l.config.Draining || epoch != l.epoch,
		Blind:     l.blind,
	}}
	l.tickets[t] = struct{}{}
	for _, ref := range roots {
		t.Standings[ref] = l.standing(ref)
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
func (t *Ticket) End() {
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
		l.Announce()
	}
}

// EndAt keeps the ticket of a write whose outcome is unknown until it can no longer commit.
func (t *Ticket) EndAt(when time.Time) { time.AfterFunc(time.Until(when), t.End) }

func (t *Ticket) covers(ref Ref) bool { return slices.Contains(t.roots, ref) }

func (l *Tracker) closeStreams(affected func(*Ticket) bool) {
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
