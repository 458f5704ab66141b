package assignments

// HoldsWhole says whether the operator has read all of a root's unit, and the shard still has it. Only then can its
// webhook judge one of the unit's objects. The grant differs if the unit has left and come back between two calls.
func (t *Tracker) HoldsWhole(ref Ref) (grant int64, whole bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.roots[ref]
	if r == nil {
		return 0, false
	}
	return r.grant, t.serving() && !t.relisting && r.stage >= rootRead && t.unitReached(r, rootRead)
}

// DrainAwaitsWrite says whether the shard is losing a root, and cannot acknowledge that until a write has been answered.
func (t *Tracker) DrainAwaitsWrite(ref Ref) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.roots[ref]
	return r != nil && r.draining && t.writesByRoot[ref] > 0
}
