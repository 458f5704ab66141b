package ledger

import "context"

// unit is the roots of one digest that this shard has. It is whole when there are Size of them.
type unit struct {
	members map[Ref]*root
	changed chan struct{} // closed and replaced whenever a member or its stage changes
}

func (l *Ledger) unitOf(r *root) *unit {
	if r.unit == nil || !r.givenTo(l.shard) {
		return nil
	}
	return l.units[r.unit.Digest]
}

func (u *unit) signal() {
	close(u.changed)
	u.changed = make(chan struct{})
}

func (l *Ledger) joinUnit(r *root) {
	if r.unit == nil || !r.givenTo(l.shard) {
		return
	}
	u := l.units[r.unit.Digest]
	if u == nil {
		u = &unit{members: map[Ref]*root{}, changed: make(chan struct{})}
		l.units[r.unit.Digest] = u
	}
	u.members[r.ref] = r
	u.signal()
}

func (l *Ledger) leaveUnit(r *root) {
	u := l.unitOf(r)
	if u == nil {
		return
	}
	delete(u.members, r.ref)
	u.signal()
	if len(u.members) == 0 {
		delete(l.units, r.unit.Digest)
	}
}

// unitReached says whether the shard has all of r's unit, with every root at the given stage of its gain or past it.
func (l *Ledger) unitReached(r *root, least stage) bool {
	u := l.unitOf(r)
	if u == nil {
		return true
	}
	if len(u.members) != int(r.unit.Size) {
		return false
	}
	for _, member := range u.members {
		if member.stage < least {
			return false
		}
	}
	return true
}

// mayShow says whether r's unit is whole, and r is its lead or the lead has been shown.
func (l *Ledger) mayShow(r *root) bool {
	if !l.unitReached(r, awaitingUnit) {
		return false
	}
	if u := l.unitOf(r); u != nil {
		for _, member := range u.members {
			if member != r && member.ref.Value() == r.unit.Lead {
				return member.stage >= rootShown
			}
		}
	}
	return true
}

// await waits for a condition on r's unit, which must hold for a root that stands alone.
func (l *Ledger) await(ctx context.Context, r *root, holds func() bool) {
	for ctx.Err() == nil {
		l.mu.RLock()
		u := l.unitOf(r)
		if u == nil || holds() {
			l.mu.RUnlock()
			return
		}
		changed := u.changed
		l.mu.RUnlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
