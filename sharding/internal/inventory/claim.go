package inventory

import (
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Claim is one worker's exclusive hold on a unit, with a copy of what the unit is judged from. A work queue keeps two
// workers off one root, but a unit has many roots and they change. Every claim must end in Finish or Abandon.
type Claim struct {
	// Root is the one that was asked for.
	Root rules.RootReference
	// Members has the lead first. It is empty if Root no longer exists.
	Members []units.Member
	Rules   ActiveRules
	// Earlier is the record that Root had, or nil.
	Earlier *Record

	units *Units
	roots []rules.RootReference
	// clock is the value that Units.clock had when the claim was made.
	clock uint64
}

// Claim returns the unit of a dirty root. It returns nil if there is nothing to do, or if the root
// must wait for another worker or for the roots to load. It is then queued again when the wait is over.
func (u *Units) Claim(ref rules.RootReference) *Claim {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, dirty := u.dirty[ref]; !dirty || !u.loaded || u.stopped || u.waitFor(ref, ref) {
		return nil
	}
	claim := &Claim{Root: ref, Members: u.roots.Unit(ref), Rules: u.rules, Earlier: u.records.byRoot[ref].record(), units: u, clock: u.clock}
	for _, member := range claim.Members {
		if u.waitFor(ref, member.Ref) {
			return nil
		}
		claim.roots = append(claim.roots, member.Ref)
	}
	if len(claim.roots) == 0 {
		claim.roots = []rules.RootReference{ref}
	}
	for _, root := range claim.roots {
		u.claimed[root] = nil
	}
	return claim
}

// waitFor says whether other is claimed and, if so, has ref queued when that claim ends.
func (u *Units) waitFor(ref, other rules.RootReference) bool {
	waiting, claimed := u.claimed[other]
	if claimed {
		u.claimed[other] = append(waiting, ref)
	}
	return claimed
}

// Changed says whether other rules have come into force since the claim was made, and whether a root has become dirty again.
func (c *Claim) Changed() (rulesChanged, rootsChanged bool) {
	u := c.units
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.rulesChanged > c.clock, slices.ContainsFunc(c.roots, func(ref rules.RootReference) bool { return u.dirty[ref] > c.clock })
}

// Abandon ends the claim and leaves its roots dirty. The caller must claim Root again.
func (c *Claim) Abandon() {
	c.units.mu.Lock()
	defer c.units.mu.Unlock()
	c.release()
}

// Finish ends the claim, stores the unit's record, which is nil for a root that is gone, and queues the roots that
// waited for the claim. Roots that have left the unit are queued too. A root that has changed since the claim stays
// dirty, and if the rules have changed, every root stays unjudged.
//
// If again is true, Root stays dirty but is not queued: the caller must have it reconciled once more.
func (c *Claim) Finish(record *Record, again bool) {
	u := c.units
	u.mu.Lock()
	defer u.mu.Unlock()
	wasJudged := u.judged()
	for _, parted := range u.records.replace(c.roots, record) {
		u.unjudged.Insert(parted)
		u.mark(parted, PriorityHandover) // Its fence may be shut until its assignment says which unit it is in now.
	}
	for _, ref := range c.roots {
		if u.dirty[ref] <= c.clock && (!again || ref != c.Root) {
			delete(u.dirty, ref)
		}
		if u.rulesChanged <= c.clock {
			u.unjudged.Delete(ref)
		}
	}
	c.release()
	if !wasJudged && u.judged() {
		u.handlers.Progressed()
	}
	u.handlers.StatusChanged()
}

func (c *Claim) release() {
	u := c.units
	for _, ref := range c.roots {
		for _, waiting := range u.claimed[ref] {
			if _, dirty := u.dirty[waiting]; dirty {
				u.handlers.UnitChanged(waiting, PriorityHandover)
			}
		}
		delete(u.claimed, ref)
	}
}
