package assignments

import (
	"context"
	"time"
	"unique"

	"shardgate.dev/shardgate/internal/ownership"
)

const (
	// regroupWithin is the time that the controller needs between two writes to the assignments of a unit, unless it fails.
	regroupWithin = time.Second
	// maxAwaitUnit is how long a write waits for all of those writes.
	maxAwaitUnit = 10 * time.Second
)

// unit holds those roots that this shard has, and whose assignments carry one digest. It is complete when they are the
// roots that the lead's assignment describes. Nothing here takes a pass over the members, since there can be thousands.
//
// Once the complete unit has reached a stage, that holds for the members it had then, although more roots may join.
// Their operator has all that it had before, so a root that is still arriving need not shut their fences.
type unit struct {
	members   map[Ref]*root
	lead      Ref // according to the latest assignment of a member
	checksum  ownership.Checksum
	joins     uint32 // counts the roots that have ever joined, and so numbers them
	stages    [delivered + 1]milestone
	changed   broadcast // is signalled when a member leaves, when a stage is reached, and when the lead changes its stage
	regrouped time.Time // when a member last joined or left
}

// broadcast is a channel that wakes all its receivers. signal closes and replaces it, under the Tracker's lock.
type broadcast chan struct{}

func (b *broadcast) signal() {
	close(*b)
	*b = make(broadcast)
}

// milestone follows the members of a unit past one stage. It waits for those that the unit had when it was complete,
// and only then for any that have joined since, so that steady joins hold nobody up for ever.
type milestone struct {
	before int // counts the members that have yet to reach the stage
	// The members whose numbers go up to awaited are waited for. outstanding counts those that have yet to reach the stage.
	awaited     uint32
	outstanding int
	// reached is the last value of awaited for which the wait ended.
	reached uint32
}

func (u *unit) complete() bool {
	lead := u.members[u.lead]
	if lead == nil {
		return false
	}
	size := int(lead.unit.Size)
	return len(u.members) == max(size, -size) && (lead.unit.Checksum == "" || lead.unit.Checksum == u.checksum.String())
}

// review ends the waits that are over, and begins the next.
func (u *unit) review() {
	complete, changed := u.complete(), false
	for i := range u.stages {
		m := &u.stages[i]
		earlier := m.reached
		if m.outstanding == 0 {
			m.reached = m.awaited
			if complete {
				m.awaited, m.outstanding = u.joins, m.before
			}
		}
		if complete && m.before == 0 {
			m.reached = u.joins
		}
		changed = changed || m.reached != earlier
	}
	if changed {
		u.changed.signal()
	}
}

// pass stops counting a member as before the stages up to the given one.
func (u *unit) pass(r *root, upTo stage) {
	for s := r.stage + 1; s <= upTo; s++ {
		m := &u.stages[s]
		if m.before--; r.joined <= m.awaited {
			m.outstanding--
		}
	}
}

// noteStage must be called before the stage of a member changes. It only ever rises, since a new grant joins anew.
func (u *unit) noteStage(r *root, next stage) {
	u.pass(r, next)
	if u.review(); r.ref == u.lead {
		u.changed.signal()
	}
}

// joinUnit puts a root in the unit that its assignment names, unless it is there. Its stage must be up to date.
func (t *Tracker) joinUnit(r *root) {
	if r.unit == nil || !r.givenTo(t.shard) {
		return
	}
	u := t.units[r.unit.Digest]
	if u == nil {
		u = &unit{members: map[Ref]*root{}, changed: make(broadcast)}
		t.units[r.unit.Digest] = u
	}
	if r.memberOf == nil {
		u.joins++
		r.memberOf, r.joined = u, u.joins
		u.members[r.ref] = r
		u.checksum.Add(r.uid)
		for s := r.stage + 1; s <= delivered; s++ {
			u.stages[s].before++
		}
		u.regrouped = time.Now()
	}
	if lead := unique.Make(r.unit.Lead); lead != u.lead {
		u.lead = lead
		u.changed.signal()
	}
	u.review()
}

// leaveUnit takes a root out of its unit, unless its next assignment keeps it there as it is.
func (t *Tracker) leaveUnit(r *root, next *Assignment) {
	u := r.memberOf
	if u == nil || r.samePlacement(next) && next.unit != nil && next.unit.Digest == r.unit.Digest {
		return
	}
	r.memberOf = nil
	delete(u.members, r.ref)
	u.checksum.Remove(r.uid)
	u.pass(r, delivered)
	u.regrouped = time.Now()
	// The others can do without a root that has been deleted, or has become a unit by itself. Any other root may still
	// belong with them and be about to be hidden, and their operator would then take it for deleted.
	if parted := next.uid != "" && (next.unit == nil || next.uid != r.uid); !parted {
		for i, m := range u.stages {
			u.stages[i] = milestone{before: m.before}
		}
	}
	u.review()
	u.changed.signal()
	if len(u.members) == 0 {
		delete(t.units, r.unit.Digest)
	}
}

// unitReached says whether the shard has had all of r's unit, with every root at the given stage of its gain or past it.
func (r *root) unitReached(least stage) bool {
	return r.memberOf == nil || r.joined <= r.memberOf.stages[least].reached
}

// lead returns the lead of r's unit. It returns nil if r is a unit by itself, or if this shard does not have the lead.
func (r *root) lead() *root {
	if u := r.memberOf; u != nil {
		return u.members[u.lead]
	}
	return nil
}

// isOpen says whether r's fence is open. The fences of a unit open together, when its first root is shown.
func (t *Tracker) isOpen(r *root) bool {
	if t.relisting || r.stage < settled || !r.unitReached(settled) {
		return false
	}
	lead := r.lead()
	return r.stage >= rootShown || lead != nil && lead.stage >= rootShown
}

// mayShow says whether r can be shown: a write to it would be accepted, and it is its unit's lead or the lead has been read.
func (t *Tracker) mayShow(r *root) bool {
	lead := r.lead()
	return t.writable() && r.unitReached(settled) && (r.memberOf == nil || lead == r || lead != nil && lead.stage >= rootRead)
}

// AwaitUnit waits for the unit of a shown root to be complete again, for as long as the controller goes on rewriting its
// assignments. Otherwise writes to a root would be refused whenever another root that refers to it is created.
func (t *Tracker) AwaitUnit(ctx context.Context, ref Ref) {
	giveUp := time.Now().Add(maxAwaitUnit)
	for ctx.Err() == nil && time.Now().Before(giveUp) {
		t.mu.RLock()
		var regrouped time.Time
		r := t.roots[ref]
		if r != nil && r.stage >= rootShown && !r.unitReached(settled) {
			regrouped = r.memberOf.regrouped
		}
		t.mu.RUnlock()
		if time.Since(regrouped) >= regroupWithin {
			return
		}
		bounded, cancel := context.WithDeadline(ctx, regrouped.Add(regroupWithin))
		t.await(bounded, r, func() bool { return r.unitReached(settled) })
		cancel()
	}
}

// await waits until a condition holds or ctx ends. The condition runs under the read lock,
// and may depend only on writable, on what r's unit has reached, and on the stage of its lead.
func (t *Tracker) await(ctx context.Context, r *root, holds func() bool) {
	for ctx.Err() == nil {
		t.mu.RLock()
		done, writableChanged := holds(), t.writableChanged
		var unitChanged broadcast
		if u := r.memberOf; u != nil {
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
