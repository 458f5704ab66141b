package assignments

import (
	"context"
	"time"
	"unique"
)

// regroupWithin is the time that the controller needs to rewrite the assignments of a unit one by one, unless it fails.
const regroupWithin = time.Second

// unit holds those roots of one unit that this shard has. It is complete when it has as many as their assignments say.
type unit struct {
	members   map[Ref]*root
	changed   broadcast // is signalled when a member joins, leaves or changes its stage
	regrouped time.Time // when a member last joined or left
}

// broadcast is a channel that wakes all its receivers. signal closes and replaces it, under the Tracker's lock.
type broadcast chan struct{}

func (b *broadcast) signal() {
	close(*b)
	*b = make(broadcast)
}

func (t *Tracker) unitOf(r *root) *unit {
	if r.unit == nil || !r.givenTo(t.shard) {
		return nil
	}
	return t.units[r.unit.Digest]
}

func (t *Tracker) joinUnit(r *root) {
	if r.unit == nil || !r.givenTo(t.shard) {
		return
	}
	u := t.units[r.unit.Digest]
	if u == nil {
		u = &unit{members: map[Ref]*root{}, changed: make(broadcast)}
		t.units[r.unit.Digest] = u
	}
	u.members[r.ref] = r
	u.regrouped = time.Now()
	u.changed.signal()
}

func (t *Tracker) leaveUnit(r *root) {
	u := t.unitOf(r)
	if u == nil {
		return
	}
	delete(u.members, r.ref)
	u.regrouped = time.Now()
	u.changed.signal()
	if len(u.members) == 0 {
		delete(t.units, r.unit.Digest)
	}
}

// unitReached says whether the shard has all of r's unit, with every root at the given stage of its gain or past it.
func (t *Tracker) unitReached(r *root, least stage) bool {
	u := t.unitOf(r)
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
func (t *Tracker) isOpen(r *root) bool {
	if t.relisting || r.stage < settled || !t.unitReached(r, settled) {
		return false
	}
	lead := t.leadOf(r)
	return r.stage >= rootShown || lead != nil && lead.stage >= rootShown
}

// mayShow says whether r can be shown: a write to it would be accepted, and it is its unit's lead or the lead has been read.
func (t *Tracker) mayShow(r *root) bool {
	lead := t.leadOf(r)
	return t.writable() && t.unitReached(r, settled) && (lead == nil || lead == r || lead.stage >= rootRead)
}

// leadOf returns the lead of r's unit. It returns nil if r is a unit by itself, or if this shard does not have the lead.
func (t *Tracker) leadOf(r *root) *root {
	if u := t.unitOf(r); u != nil {
		return u.members[unique.Make(r.unit.Lead)]
	}
	return nil
}

// AwaitUnit waits briefly for the unit of a shown root to be complete again, if a root has just joined or left it.
// Otherwise the first writes to a root would be refused whenever another root that refers to it is created.
func (t *Tracker) AwaitUnit(ctx context.Context, ref Ref) {
	t.mu.RLock()
	var regrouped time.Time
	r := t.roots[ref]
	if r != nil && r.stage >= rootShown && !t.unitReached(r, settled) {
		regrouped = t.unitOf(r).regrouped
	}
	t.mu.RUnlock()
	if time.Since(regrouped) < regroupWithin {
		ctx, cancel := context.WithDeadline(ctx, regrouped.Add(regroupWithin))
		defer cancel()
		t.await(ctx, r, func() bool { return t.unitReached(r, settled) })
	}
}

// await waits until a condition holds or ctx ends. The condition runs under the read lock,
// and may depend only on r's unit and on writable.
func (t *Tracker) await(ctx context.Context, r *root, holds func() bool) {
	for ctx.Err() == nil {
		t.mu.RLock()
		done, writableChanged := holds(), t.writableChanged
		var unitChanged broadcast
		if u := t.unitOf(r); u != nil {
			unitChanged = u.changed
		}
		t.mu.RUnlock()
		if done {
			return
		}
		select {
		case <-unitChanged:
		case <-writableChanged:
		case <-ctx.Done():
		}
	}
}
