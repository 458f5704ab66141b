package assignments

import (
	"context"
	"unique"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
)

// Assignment is what the ledger keeps of a ShardAssignment.
type Assignment struct {
	ref               Ref
	name, uid         string
	shard             unique.Handle[string]
	unit              *rules.Unit
	grant             int64
	version           uint64
	draining, deleted bool
}

// Reduce drops all that a proxy does not need of an assignment.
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

func (a *Assignment) standsAs(b *Assignment) bool {
	return a.uid == b.uid && a.shard == b.shard && a.grant == b.grant && a.draining == b.draining && a.deleted == b.deleted
}

type root struct {
	Assignment
	stage  stage
	cancel context.CancelFunc // ends the transition that is running
	guard  *Guard
}

// Replace takes a consistent list of all assignments.
func (l *Tracker) Replace(all []Assignment, version uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := make(map[Ref]struct{}, len(all))
	for _, assignment := range all {
		listed[assignment.ref] = struct{}{}
		l.update(assignment, version)
	}
	for ref := range l.roots {
		if _, found := listed[ref]; !found {
			l.remove(ref, version)
		}
	}
	if !l.loaded {
		l.loaded = true
		l.audience.Moved(version)
	}
	l.reached = version
	l.NotifyReportChanged()
}

// Apply takes the next event of the watch on assignments.
func (l *Tracker) Apply(assignment Assignment, deleted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if deleted {
		l.remove(assignment.ref, assignment.version)
	} else {
		l.update(assignment, assignment.version)
	}
	l.reached = assignment.version
	// A report that a drain has begun would only hold up the one that it has ended.
	if r := l.roots[assignment.ref]; assignment.shard.Value() == l.shard && (r == nil || r.stage != hidingRoot) {
		l.NotifyReportChanged()
	}
}

func unassigned(ref Ref) Assignment {
	return Assignment{ref: ref, shard: unique.Make(""), deleted: true}
}

func (l *Tracker) remove(ref Ref, version uint64) {
	l.update(unassigned(ref), version)
	l.roots[ref].interrupt()
	delete(l.roots, ref)
	delete(l.pending, ref)
}

func (l *Tracker) update(next Assignment, version uint64) {
	r := l.roots[next.ref]
	if r == nil {
		r = &root{Assignment: unassigned(next.ref)}
		l.roots[next.ref] = r
	}
	previous := r.Assignment
	l.leaveUnit(r)
	r.Assignment = next
	l.joinUnit(r)
	if previous.standsAs(&next) {
		return
	}
	switch had, has := previous.givenTo(l.shard), next.givenTo(l.shard); {
	case has && !l.loaded:
		r.guard = l.rebuild
		l.setStage(r, delivered) // no client of this process has been told anything yet
	case has:
		l.beginGain(r, next.grant == 1 && previous.uid != next.uid)
	case had && next.deleted && !next.draining && next.shard == previous.shard:
		r.interrupt()
		r.guard = nil
		l.setStage(r, elsewhere)
	case had:
		r.guard = nil
		l.begin(r, hidingRoot, l.lose)
	default:
		l.setStage(r, r.stage)
	}
	if previous.shard.Value() == l.shard && (next.draining || next.shard != previous.shard) {
		l.closeStreams(func(t *Request) bool { return t.covers(r.ref) })
	}
	if l.loaded {
		l.audience.Changed(r.ref)
		l.audience.Moved(version)
	}
}
