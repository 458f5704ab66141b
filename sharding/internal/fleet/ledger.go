package fleet

import (
	"context"
	"maps"
	"slices"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// ledger holds the newest known version of each assignment, whether a watch or a write brought it.
type ledger struct {
	assignments map[rules.RootReference]*rules.ShardAssignment
	// reached is the resourceVersion that the watch has passed.
	reached uint64
	// stored is the highest resourceVersion that a write or a read outside the watch has shown.
	stored uint64
	drains map[rules.RootReference]*drain
	// listings counts the listings of Leases that have begun.
	listings uint64
	// lost has what assignments said when someone else deleted them.
	lost    map[rules.RootReference]rules.ShardAssignmentSpec
	ofShard counter[string]
	ofKind  counter[rules.GroupKind]
	// newest is the highest resourceVersion among the assignments that each shard has had.
	newest map[string]uint64
}

// drain is one version of a draining assignment.
type drain struct {
	assignment *rules.ShardAssignment
	// Only a listing with a higher number than after began when this version was stored.
	after    uint64
	released bool
}

// counter has no zero entries.
type counter[K comparable] map[K]int32

func (c counter[K]) add(key K, delta int32) {
	if c[key] += delta; c[key] == 0 {
		delete(c, key)
	}
}

func newLedger() *ledger {
	return &ledger{
		assignments: map[rules.RootReference]*rules.ShardAssignment{}, drains: map[rules.RootReference]*drain{},
		lost: map[rules.RootReference]rules.ShardAssignmentSpec{}, ofShard: counter[string]{}, ofKind: counter[rules.GroupKind]{},
		newest: map[string]uint64{},
	}
}

func (l *ledger) get(ref rules.RootReference) *rules.ShardAssignment { return l.assignments[ref] }

// issued is a resourceVersion that the API server is known to have reached.
func (l *ledger) issued() uint64 { return max(l.reached, l.stored) }

func version(assignment *rules.ShardAssignment) uint64 {
	return resourceversion.Parse(assignment.ResourceVersion)
}

// put says whether the version was news.
func (l *ledger) put(assignment *rules.ShardAssignment) bool {
	ref := assignment.Spec.Root
	if known := l.get(ref); known != nil && version(known) >= version(assignment) {
		return false
	}
	l.forget(ref)
	delete(l.lost, ref)
	l.assignments[ref], l.stored = assignment, max(l.stored, version(assignment))
	l.ofShard.add(assignment.Spec.Shard, 1)
	l.ofKind.add(ref.GroupKind, 1)
	l.newest[assignment.Spec.Shard] = max(l.newest[assignment.Spec.Shard], version(assignment))
	if assignment.Spec.Draining {
		l.drains[ref] = &drain{assignment: assignment, after: l.listings}
	}
	return true
}

// wrote takes the answer to a write, unless the watch has passed it: the assignment may be gone again.
func (l *ledger) wrote(assignment *rules.ShardAssignment) {
	if version(assignment) > l.reached {
		l.put(assignment)
	}
}

// deleted takes the news that a root had no assignment at a version, and says whether that was news.
func (l *ledger) deleted(ref rules.RootReference, at uint64) bool {
	known := l.get(ref)
	if known == nil || version(known) > at {
		return false
	}
	if known.Spec.Deleted == nil {
		l.lost[ref] = known.Spec
	}
	l.forget(ref)
	return true
}

func (l *ledger) forget(ref rules.RootReference) {
	if known := l.get(ref); known != nil {
		l.ofShard.add(known.Spec.Shard, -1)
		l.ofKind.add(ref.GroupKind, -1)
		delete(l.assignments, ref)
		delete(l.drains, ref)
	}
}

func (l *ledger) released(assignment *rules.ShardAssignment) bool {
	drain := l.drains[assignment.Spec.Root]
	return drain != nil && drain.assignment == assignment && drain.released
}

// occupied returns the shards that have an assignment.
func (l *ledger) occupied() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.ofShard)), func(shard string) bool { return shard == "" })
}

func (f *fleet) followAssignments(ctx context.Context) {
	// One that was made by hand under another name is nobody's.
	ours := func(assignment *rules.ShardAssignment) bool {
		return assignment.Name == rules.AssignmentName(f.name, assignment.Spec.Root)
	}
	put := func(assignment *rules.ShardAssignment) {
		f.ledger.reached = max(f.ledger.reached, version(assignment))
		if ours(assignment) && f.ledger.put(assignment) {
			f.touch(assignment.Spec.Root, ordinary)
			if assignment.Spec.Draining {
				f.pollNow.send()
			}
		}
	}
	deleted := func(ref rules.RootReference, at uint64) {
		if f.ledger.deleted(ref, at) {
			f.touch(ref, urgent)
		}
	}
	cluster.Feed[*rules.ShardAssignment, *rules.ShardAssignment]{
		Source: f.cluster.Assignments(f.name),
		Keep:   cluster.Whole[*rules.ShardAssignment],
		Health: f.outcome(followAssignments),
		Put:    locked(f, put),
		Delete: locked(f, func(assignment *rules.ShardAssignment) {
			f.ledger.reached = max(f.ledger.reached, version(assignment))
			if ours(assignment) {
				deleted(assignment.Spec.Root, version(assignment))
			}
		}),
		Replace: func(all []*rules.ShardAssignment, at uint64) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.ledger.wentBack(all, at) {
				f.restored("the ShardAssignments")
				return
			}
			unlisted := maps.Clone(f.ledger.assignments)
			for _, assignment := range all {
				delete(unlisted, assignment.Spec.Root)
				put(assignment)
			}
			for ref := range unlisted {
				deleted(ref, at)
			}
			f.ledger.reached = at
			f.loaded(followAssignments)
		},
	}.Run(ctx)
}
