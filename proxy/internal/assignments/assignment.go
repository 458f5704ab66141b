package assignments

import (
	"context"
	"slices"
	"time"
	"unique"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
)

// Assignment holds the fields of a ShardAssignment that a proxy needs.
type Assignment struct {
	ref               Ref
	name, uid         string
	shard             unique.Handle[string]
	unit              *rules.Unit
	grant             int64
	version           uint64
	draining, deleted bool
}

// Reduce converts a ShardAssignment to an Assignment, so that the whole object need not be kept.
func Reduce(stored *rules.ShardAssignment) Assignment {
	spec := &stored.Spec
	return Assignment{
		ref: unique.Make(spec.Root), name: stored.Name, uid: string(spec.UID), shard: unique.Make(spec.Shard), unit: spec.Unit,
		grant: spec.Grant, version: resourceversion.Parse(stored.ResourceVersion), draining: spec.Draining, deleted: spec.Deleted != nil,
	}
}

func (a *Assignment) givenTo(shard string) bool {
	return a.shard.Value() == shard && !a.draining && !a.deleted
}

// samePlacement says whether a and b give the same root to the same shard, in the same grant and state.
func (a *Assignment) samePlacement(b *Assignment) bool {
	return a.uid == b.uid && a.shard == b.shard && a.grant == b.grant && a.draining == b.draining && a.deleted == b.deleted
}

// root is a root's latest assignment, and how far its handover has come in this proxy.
type root struct {
	Assignment
	stage    stage
	joined   uint32             // its number among the roots that have joined memberOf
	memberOf *unit              // nil if the root is a unit by itself, or this shard does not have it
	cancel   context.CancelFunc // cancels the gain or loss that is running, if any
	guard    *Guard
	lost     time.Time // when the root last left this shard, or zero if it has not since this process began
}

// Replace replaces all assignments with those of a consistent list that has the given resourceVersion.
func (t *Tracker) Replace(all []Assignment, version uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	listed := make(map[Ref]struct{}, len(all))
	for _, assignment := range all {
		listed[assignment.ref] = struct{}{}
		t.update(assignment, version)
	}
	for ref := range t.roots {
		if _, found := listed[ref]; !found {
			t.remove(ref, version)
		}
	}
	if !t.loaded {
		t.loaded = true
		t.views.RecordMove(version)
	}
	t.reached = version
	t.NotifyReportChanged()
}

// Apply applies the next event of the watch on assignments.
func (t *Tracker) Apply(assignment Assignment, deleted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if deleted {
		t.remove(assignment.ref, assignment.version)
	} else {
		t.update(assignment, assignment.version)
	}
	t.reached = assignment.version
	// The start of a drain is not reported, because writing that report would delay the one that acknowledges the drain.
	if r := t.roots[assignment.ref]; assignment.shard.Value() == t.shard && (r == nil || r.stage != hidingRoot) {
		t.NotifyReportChanged()
	}
}

func unassigned(ref Ref) Assignment {
	return Assignment{ref: ref, shard: unique.Make(""), deleted: true}
}

func (t *Tracker) remove(ref Ref, version uint64) {
	t.update(unassigned(ref), version)
	t.roots[ref].interrupt()
	delete(t.roots, ref)
	delete(t.pending, ref)
}

// update stores a root's next assignment, and starts the gain or loss that it calls for. The lock must be held.
func (t *Tracker) update(next Assignment, version uint64) {
	r := t.roots[next.ref]
	if r == nil {
		r = &root{Assignment: unassigned(next.ref)}
		t.roots[next.ref] = r
	}
	previous := r.Assignment
	t.leaveUnit(r, &next)
	r.Assignment = next
	defer t.joinUnit(r) // It must not count for its unit at the stage that its previous grant had reached.
	if previous.samePlacement(&next) {
		return
	}
	t.dismissForLoss(&previous, &next)
	switch had, has := previous.givenTo(t.shard), next.givenTo(t.shard); {
	case has && !t.loaded:
		r.guard = t.relistGuard
		t.setStage(r, delivered) // This process has sent its clients nothing yet.
	case has:
		t.beginGain(r, next.grant == 1 && previous.uid != next.uid)
	case had && next.deleted && !next.draining && next.shard == previous.shard:
		r.interrupt()
		r.guard = nil
		t.setStage(r, elsewhere)
	case had:
		r.guard, r.lost = nil, time.Now()
		t.beginTransition(r, hidingRoot, t.lose)
	default:
		t.setStage(r, r.stage)
	}
	if previous.shard.Value() == t.shard && (next.draining || next.shard != previous.shard) {
		t.closeStreams(func(request *Request) bool { return slices.Contains(request.roots, r.ref) })
	}
	if t.loaded {
		t.views.Changed(r.ref)
		t.views.RecordMove(version)
	}
}
