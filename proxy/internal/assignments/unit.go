package assignments

import (
	"context"
	"time"
	"unique"
)

// The controller rewrites the assignments of a unit one by one, which takes no longer than this unless it fails.
const regroupWithin = time.Second

// unit is the roots of one digest that this shard has. It is whole when there are Size of them.
type unit struct {
	members   map[Ref]*root
	changed   beacon    // signals a change to a member or to its stage
	regrouped time.Time // when a member last came or went
}

// beacon wakes all who wait for it. It is closed and replaced under the ledger's lock.
type beacon chan struct{}

func (b *beacon) signal() {
	close(*b)
	*b = make(beacon)
}

func (l *Tracker) unitOf(r *root) *unit {
	if r.unit == nil || !r.givenTo(l.shard) {
		return nil
	}
	return l.units[r.unit.Digest]
}

func (l *Tracker) joinUnit(r *root) {
	if r.unit == nil || !r.givenTo(l.shard) {
		return
	}
	u := l.units[r.unit.Digest]
	if u == nil {
		u = &unit{members: map[Ref]*root{}, changed: make(beacon)}
		l.units[r.unit.Digest] = u
	}
	u.members[r.ref] = r
	u.regrouped = time.Now()
	u.changed.signal()
}

func (l *Tracker) leaveUnit(r *root) {
	u := l.unitOf(r)
	if u == nil {
		return
	}
	delete(u.members, r.ref)
	u.regrouped = time.Now()
	u.changed.signal()
	if len(u.members) == 0 {
		delete(l.units, r.unit.Digest)
	}
}

// unitReached says whether the shard has all of r's unit, with every root at the given stage of its gain or past it.
func (l *Tracker) unitReached(r *root, least stage) bool {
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

// isOpen says whether r's fence is open. The fences of a unit open together, when its first root is shown.
func (l *Tracker) isOpen(r *root) bool {
	if l.blind || r.stage < settled || !l.unitReached(r, settled) {
		return false
	}
	lead := l.leadOf(r)
	return r.stage >= rootShown || lead != nil && lead.stage >= rootShown
}

// mayShow says whether a write to r would be accepted, and r is its unit's lead or the lead has been read.
func (l *Tracker) mayShow(r *root) bool {
	lead := l.leadOf(r)
	return l.writable() && l.unitReached(r, settled) && (lead == nil || lead == r || lead.stage >= rootRead)
}

// leadOf returns nil for a root that stands alone, or whose lead this shard does not have.
func (l *Tracker) leadOf(r *root) *root {
	if u := l.unitOf(r); u != nil {
		return u.members[unique.Make(r.unit.Lead)]
	}
	return nil
}

// AwaitUnit gives the unit of an open root a moment to become whole again, if a root has just joined or left it.
// Otherwise the first writes to a root would be refused whenever a root that refers to it is created beside it.
func (l *Tracker) AwaitUnit(ctx context.Context, ref Ref) {
	l.mu.RLock()
	var regrouped time.Time
	r := l.roots[ref]
	if r != nil && r.stage >= rootShown && !l.unitReached(r, settled) {
		regrouped = l.unitOf(r).regrouped
	}
	l.mu.RUnlock()
	if time.Since(regrouped) < regroupWithin {
		ctx, cancel := context.WithDeadline(ctx, regrouped.Add(regroupWithin))
		defer cancel()
		l.await(ctx, r, func() bool { return l.unitReached(r, settled) })
	}
}

// await waits for a condition on r's unit and on what writable says.
func (l *Tracker) await(ctx context.Context, r *root, holds func() bool) {
	for ctx.Err() == nil {
		l.mu.RLock()
		done, ledgerChanged := holds(), l.changed
		var unitChanged beacon
		if u := l.unitOf(r); u != nil {
			unitChanged = u.changed
		}
		l.mu.RUnlock()
		if done {
			return
		}
		select {
		case <-unitChanged:
		case <-ledgerChanged:
		case <-ctx.Done():
		}
	}
}
