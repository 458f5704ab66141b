package fleet

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/handover"
	"shardgate.dev/shardgate/sharding/internal/units"
)

type priority int

const (
	ordinary priority = iota
	// finishing is for units that nobody may write until their handover ends.
	finishing
	// urgent is for roots that nobody sees until they are assigned.
	urgent
)

// patience is how often something is retried, over about 2.5 s in all, before it counts as more than a watch's lag.
const patience = 9

// touch has a root's unit judged again.
func (f *fleet) touch(ref rules.RootReference, p priority) {
	f.dirty.Insert(ref)
	f.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(p))}, ref)
}

func (f *fleet) touchLater(ref rules.RootReference, when priorityqueue.AddOpts) {
	f.dirty.Insert(ref)
	f.queue.AddWithOpts(when, ref)
}

func (f *fleet) touchAll() {
	f.epoch++
	for root := range f.graph.All() {
		f.unjudged.Insert(root.Ref)
	}
	for ref := range f.ledger.assignments {
		f.unjudged.Insert(ref)
	}
	for ref := range f.tally.ofRoot {
		f.unjudged.Insert(ref)
	}
	f.touchUnjudged()
}

// touchUnjudged counts in the roots that workers have, because they are being judged by what was in force before.
func (f *fleet) touchUnjudged() {
	for ref := range f.busy {
		f.unjudged.Insert(ref)
	}
	for ref := range f.unjudged {
		f.touch(ref, ordinary)
	}
}

// judging says whether some unit has yet to be judged by what is in force.
func (f *fleet) judging() bool { return !f.open || len(f.unjudged) > 0 }

// job is the next step for one unit or, with no members, for a root that is gone.
type job struct {
	ref     rules.RootReference
	roots   []rules.RootReference
	members []units.Member
	unit    units.Unit
	writes  []write
	epoch   uint64
	// wait, if not zero, is when the next step is due.
	wait time.Duration
}

func (f *fleet) work(ctx context.Context) {
	for {
		ref, _, shutDown := f.queue.GetWithPriority()
		if shutDown || ctx.Err() != nil {
			return
		}
		f.mu.Lock()
		job := f.begin(ref)
		f.mu.Unlock()
		if job != nil {
			err := f.perform(ctx, job.writes)
			f.mu.Lock()
			f.finish(job, err)
			f.mu.Unlock()
		}
		f.queue.Done(ref)
	}
}

// begin decides a root's job, or returns nil if whatever it must wait for will queue it again.
func (f *fleet) begin(ref rules.RootReference) *job {
	if !f.open || f.closing || !f.dirty.Has(ref) || f.waitsFor(ref, ref) {
		return nil
	}
	j := &job{ref: ref, roots: []rules.RootReference{ref}, members: f.graph.Unit(ref, f.ledger.get), epoch: f.epoch}
	if slices.ContainsFunc(j.members, func(member units.Member) bool { return f.waitsFor(ref, member.Ref) }) {
		return nil
	}
	if len(j.members) == 0 {
		f.planRetirement(j)
	} else if !f.planUnit(j) {
		return nil
	}
	for _, root := range j.roots {
		f.dirty.Delete(root)
		f.busy[root] = nil
	}
	return j
}

func (f *fleet) waitsFor(ref, other rules.RootReference) bool {
	waiting, busy := f.busy[other]
	if busy {
		f.busy[other] = append(waiting, ref)
	}
	return busy
}

func (f *fleet) circumstances() handover.Circumstances {
	return handover.Circumstances{
		Now: time.Now(), Released: f.ledger.released, Accepts: f.force.policy.Accepts,
		Lacks: func(shard string) string { return f.live[shard].Lacks(shard) },
	}
}

func (f *fleet) planUnit(j *job) (ready bool) {
	ready = true
	for _, member := range j.members {
		if member.Untraced() || member.Unsearched(f.force.policy) && f.ledger.lost[member.Ref].Finding == "" {
			f.ask(member.Ref)
			ready = false
		}
	}
	if !ready {
		// The answer touches only the root that was asked about, which may have left the unit by then.
		f.touchLater(j.ref, priorityqueue.AddOpts{After: time.Second})
		return false
	}
	lead := j.members[0]
	if _, known := f.namespaces[lead.Ref.Namespace]; !known && lead.Ref.Namespace != "" && !lead.Assigned() && f.queue.NumRequeues(j.ref) < patience {
		f.touchLater(j.ref, priorityqueue.AddOpts{RateLimited: true})
		return false
	}

	judge := units.Judge{
		Policy: f.force.policy, Frozen: f.force.frozen, Adopting: f.force.adopting,
		NamespaceLabels: func(namespace string) map[string]string { return f.namespaces[namespace] },
		Watches:         func(shard string, roots []rules.RootReference) bool { return f.live[shard].Watched(roots) },
	}
	if f.hook != nil {
		judge.Override = f.hook.Override(f.name)
	}
	j.unit = judge.Unit(j.members)
	j.roots = j.unit.Roots

	// What someone deleted is put back as it was: its shard may still be writing.
	for _, member := range j.members {
		if spec, lost := f.ledger.lost[member.Ref]; lost {
			spec.Grant++
			j.writes, j.wait = append(j.writes, write{after: &spec}), time.Millisecond
		}
	}
	if len(j.writes) > 0 {
		return true
	}

	step := handover.Next(j.members, &j.unit, f.circumstances())
	if step.Awaited != "" {
		j.unit.Awaited = step.Awaited
	}
	for i, spec := range step.Specs {
		before := j.members[i].Assignment
		if spec == nil || before != nil && equality.Semantic.DeepEqual(&before.Spec, spec) {
			continue
		}
		w := write{before: before, after: spec}
		if before != nil && (before.Spec.Deleted != nil || !j.members[i].Assigned()) {
			w.premise = &premise{uid: j.members[i].UID}
		}
		j.writes = append(j.writes, w)
	}
	return true
}

func (f *fleet) planRetirement(j *job) {
	delete(f.ledger.lost, j.ref)
	before := f.ledger.get(j.ref)
	if before == nil {
		return
	}
	w, reason := write{before: before}, "the root was deleted"
	if !f.force.policy.IsRoot(j.ref.GroupKind) {
		if f.force.published.Draining {
			return // To proxies it is still a root.
		}
		reason = "its kind is no longer a root kind"
	} else if before.Spec.Deleted == nil {
		if k := f.kinds[j.ref.GroupKind]; !k.loaded || k.err != nil {
			j.wait = time.Second
			return
		}
		w.premise = &premise{}
	}
	retention := handover.Retention
	if before.Spec.Shard != "" && !f.force.policy.HasShard(before.Spec.Shard) {
		retention = 0 // A removed shard is not kept for the sake of cleaning up.
	}
	w.after, j.wait = handover.Retire(before, reason, retention, f.circumstances())
	if w.after == nil || !equality.Semantic.DeepEqual(&before.Spec, w.after) {
		j.writes = []write{w}
	}
}

func (f *fleet) finish(j *job, err error) {
	var trouble error
	switch {
	case err != nil:
		// The job is decided again, from whatever is known by then.
		f.touchLater(j.ref, priorityqueue.AddOpts{RateLimited: true})
		if !overtaken(err) || f.queue.NumRequeues(j.ref) > patience {
			trouble = err
		}
	case j.wait > 0:
		f.touchLater(j.ref, priorityqueue.AddOpts{After: j.wait})
		fallthrough
	default:
		f.queue.Forget(j.ref)
	}

	var next *record
	if len(j.members) > 0 {
		for i := range j.members {
			j.members[i].Assignment = f.ledger.get(j.members[i].Ref)
		}
		j.unit.Follow(j.members)
		shard := f.live[j.unit.Shard]
		next = &record{Unit: j.unit, trouble: trouble, unwatched: len(shard.Watches) > 0 && !shard.Watched(j.roots)}
	}
	if earlier := f.tally.ofRoot[j.ref]; trouble != nil && (earlier == nil || earlier.trouble == nil) {
		f.log.Warn("cannot write an assignment", "root", j.ref.String(), "error", trouble)
	}
	for _, parted := range f.tally.replace(j.roots, next) {
		f.unjudged.Insert(parted)
		f.touch(parted, ordinary)
	}

	wasJudging := f.judging()
	for _, root := range j.roots {
		for _, waiting := range f.busy[root] {
			f.touch(waiting, finishing)
		}
		delete(f.busy, root)
		if j.epoch == f.epoch {
			f.unjudged.Delete(root)
		}
	}
	if wasJudging && !f.judging() {
		f.steerNow.send()
	}
	f.steerSoon.send()
}
