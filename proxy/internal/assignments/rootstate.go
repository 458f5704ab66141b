package assignments

import (
	"time"

	"shardgate.dev/shardgate/rules"
)

// RootState is the state of one root, as this proxy sees it.
type RootState struct {
	// Assigned is false for a root that the controller has not assigned yet, or has found deleted.
	Assigned bool
	UID      string
	// Shard is the shard that has the root, or had it last. It is empty for a held or unknown root.
	Shard    string
	Draining bool
	// Ours is true if Shard is this proxy's shard and the assignment is not draining.
	Ours bool
	// Open is true if the fence is open: the children of the root's whole unit have been read and have settled.
	Open bool
	// RootWaits is true while a gained root must stay hidden, because its children or its lead come first.
	RootWaits bool
	// ChildrenWait is true while the children of a lost root must stay in the watches, because the root goes first.
	ChildrenWait bool
	// Lost is when the root last left this shard. It is zero if this process has not seen it leave.
	Lost time.Time
	// Guard is nil for a root of which the operator cannot have seen half a view.
	Guard *Guard
	// Unit is nil for a root that is a unit by itself.
	Unit *rules.Unit
}

// RootState returns the state of a root. It is the zero value for a root that has no assignment.
func (t *Tracker) RootState(ref Ref) RootState {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rootState(ref)
}

// RootsWhere returns the state of each root that has an assignment and passes a test. It looks at every root.
func (t *Tracker) RootsWhere(passes func(rules.RootReference) bool) map[Ref]RootState {
	t.mu.RLock()
	defer t.mu.RUnlock()
	found := map[Ref]RootState{}
	for ref := range t.roots {
		if passes(ref.Value()) {
			found[ref] = t.rootState(ref)
		}
	}
	return found
}

func (t *Tracker) rootState(ref Ref) RootState {
	r := t.roots[ref]
	if r == nil {
		return RootState{}
	}
	return RootState{
		Assigned: !r.deleted, UID: r.uid, Shard: r.shard.Value(), Draining: r.draining, Unit: r.unit,
		Ours:         r.shard.Value() == t.shard && !r.draining,
		Open:         t.isOpen(r),
		RootWaits:    r.stage == showingChildren || r.stage == settled,
		ChildrenWait: r.stage == hidingRoot,
		Guard:        r.guard,
		Lost:         r.lost,
	}
}
