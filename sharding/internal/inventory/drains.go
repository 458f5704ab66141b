package inventory

import "shardgate.dev/shardgate/rules"

// Drains is the view of [Assignments] that knows which draining ones the proxies have let go of.
// That is known of one version only, since a rewritten assignment must be acknowledged again.
type Drains struct{ of *Assignments }

// List returns the draining assignments that some proxy may still write under, and those that have been released.
func (d Drains) List() (pending, released []*rules.ShardAssignment) {
	d.of.mu.RLock()
	defer d.of.mu.RUnlock()
	for ref, isReleased := range d.of.drains {
		if isReleased {
			released = append(released, d.of.byRoot[ref])
		} else {
			pending = append(pending, d.of.byRoot[ref])
		}
	}
	return pending, released
}

// Release records that every proxy has let go of an assignment from List, unless it has changed since.
func (d Drains) Release(assignment *rules.ShardAssignment) {
	ref := assignment.Spec.Root
	d.of.mu.Lock()
	changed := d.of.byRoot[ref] == assignment && !d.of.drains[ref]
	if changed {
		d.of.drains[ref] = true
	}
	d.of.mu.Unlock()
	if changed {
		d.of.markDirty(PriorityHandover, ref)
	}
}

// Released says whether Release has been called for this version of an assignment.
func (d Drains) Released(assignment *rules.ShardAssignment) bool {
	d.of.mu.RLock()
	defer d.of.mu.RUnlock()
	return d.of.byRoot[assignment.Spec.Root] == assignment && d.of.drains[assignment.Spec.Root]
}
