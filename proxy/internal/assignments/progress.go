package assignments

// Progress is how much of a root's unit the operator has. Its webhook can judge the unit's objects only with enough of it.
type Progress struct {
	// Grant differs if the unit has left and come back between two calls of Tracker.Progress.
	Grant int64
	// Open means that the operator has read the unit's children, and may write the unit.
	Open bool
	// Read means that it has also read all of the unit's roots.
	Read bool
}

// Progress returns the zero value for a root that the shard does not have, or while the proxy cannot know.
func (t *Tracker) Progress(ref Ref) Progress {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.roots[ref]
	if r == nil || !t.serving() || !t.isOpen(r) {
		return Progress{}
	}
	return Progress{Grant: r.grant, Open: true, Read: r.stage >= rootRead && r.unitReached(rootRead)}
}
