package inventory

import (
	"maps"
	"slices"
	"sync"
	"unique"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
)

// Assignments holds the newest known version of each ShardAssignment, whether the watch or a write brought it.
type Assignments struct {
	shardRules string
	handlers   *Handlers
	markDirty  markDirty
	// labels are those that the controller gives every assignment.
	labels map[string]string

	mu     sync.RWMutex // guards the fields below
	byRoot map[rules.RootReference]*rules.ShardAssignment
	// drains has the roots whose assignment is draining, and says for each whether every proxy has let go of that version.
	drains map[rules.RootReference]bool
	// lost has what assignments said when someone else deleted them.
	lost map[rules.RootReference]rules.ShardAssignmentSpec
	// watched is the resourceVersion that the watch has passed. highest is the highest that any request has shown.
	watched, highest uint64
	perShard         Counts[string]
	perKind          Counts[rules.GroupKind]
	// newest is the highest resourceVersion among the assignments that each shard has had.
	newest map[string]uint64
}

// markDirty is [Units.MarkDirty]. A store must not hold its own lock when it calls it.
type markDirty func(Priority, ...rules.RootReference)

func newAssignments(shardRules string, handlers *Handlers, mark markDirty) *Assignments {
	return &Assignments{
		shardRules: shardRules, handlers: handlers, markDirty: mark, labels: map[string]string{rules.RulesLabel: shardRules},
		byRoot: map[rules.RootReference]*rules.ShardAssignment{}, drains: map[rules.RootReference]bool{},
		lost:     map[rules.RootReference]rules.ShardAssignmentSpec{},
		perShard: Counts[string]{}, perKind: Counts[rules.GroupKind]{}, newest: map[string]uint64{},
	}
}

func versionOf(assignment *rules.ShardAssignment) uint64 {
	return resourceversion.Parse(assignment.ResourceVersion)
}

// Get returns the assignment of a root, or nil. It must not be changed.
func (a *Assignments) Get(ref rules.RootReference) *rules.ShardAssignment {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.byRoot[ref]
}

// Lost returns what a root's assignment said when someone else deleted it, if it has not been put back.
func (a *Assignments) Lost(ref rules.RootReference) (spec rules.ShardAssignmentSpec, lost bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	spec, lost = a.lost[ref]
	return spec, lost
}

// ForgetLost gives up on putting back the assignment of a root that is gone.
func (a *Assignments) ForgetLost(ref rules.RootReference) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.lost, ref)
}

// Shards returns the shards that have an assignment, each with the highest resourceVersion among those it has had.
func (a *Assignments) Shards() map[string]uint64 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	shards := maps.Clone(a.newest)
	maps.DeleteFunc(shards, func(shard string, _ uint64) bool { return shard == "" || a.perShard[shard] == 0 })
	return shards
}

func (a *Assignments) roots() []rules.RootReference {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Collect(maps.Keys(a.byRoot))
}

func (a *Assignments) ofKind(kind rules.GroupKind) int32 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.perKind[kind]
}

func (a *Assignments) highestVersion() uint64 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return max(a.watched, a.highest)
}

// Put takes in a version from the watch.
func (a *Assignments) Put(assignment *rules.ShardAssignment) {
	a.mu.Lock()
	a.watched = max(a.watched, versionOf(assignment))
	changed := a.put(assignment)
	a.mu.Unlock()
	if changed {
		a.markDirty(PriorityNormal, assignment.Spec.Root)
	}
}

// Delete takes in a deletion from the watch.
func (a *Assignments) Delete(assignment *rules.ShardAssignment) {
	a.mu.Lock()
	a.watched = max(a.watched, versionOf(assignment))
	changed := a.wellNamed(assignment) && a.delete(assignment.Spec.Root, versionOf(assignment))
	a.mu.Unlock()
	if changed {
		a.markDirty(PriorityUnassigned, assignment.Spec.Root)
	}
}

// Replace takes in a consistent list with its resourceVersion. If the list lacks writes that are known to have been
// made, etcd has been restored: Replace then changes nothing and returns [resourceversion.ErrRestored].
func (a *Assignments) Replace(listed []*rules.ShardAssignment, version uint64) error {
	a.mu.Lock()
	if version < a.watched || slices.ContainsFunc(listed, func(assignment *rules.ShardAssignment) bool {
		known := a.byRoot[assignment.Spec.Root]
		return known != nil && known.Name == assignment.Name && versionOf(assignment) < versionOf(known) && versionOf(known) <= version
	}) {
		a.mu.Unlock()
		return resourceversion.ErrRestored
	}
	var changed, deleted []rules.RootReference
	unlisted := maps.Clone(a.byRoot)
	for _, assignment := range listed {
		delete(unlisted, assignment.Spec.Root)
		if a.put(assignment) {
			changed = append(changed, assignment.Spec.Root)
		}
	}
	for ref := range unlisted {
		if a.delete(ref, version) {
			deleted = append(deleted, ref)
		}
	}
	a.watched = version
	a.mu.Unlock()
	a.markDirty(PriorityNormal, changed...)
	a.markDirty(PriorityUnassigned, deleted...)
	return nil
}

// Wrote takes in the answer to a write, unless the watch has passed it: the assignment may have been deleted since.
func (a *Assignments) Wrote(assignment *rules.ShardAssignment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if versionOf(assignment) > a.watched {
		a.put(assignment)
	}
}

// Reached takes in a resourceVersion that a consistent read has shown.
func (a *Assignments) Reached(version uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.highest = max(a.highest, version)
}

// wellNamed is false for an assignment that was made by hand under another name, which is ignored.
func (a *Assignments) wellNamed(assignment *rules.ShardAssignment) bool {
	return assignment.Name == rules.AssignmentName(a.shardRules, assignment.Spec.Root)
}

// put stores a version, unless it or a later one is known.
func (a *Assignments) put(assignment *rules.ShardAssignment) (changed bool) {
	ref, shard, version := assignment.Spec.Root, assignment.Spec.Shard, versionOf(assignment)
	if known := a.byRoot[ref]; known != nil && versionOf(known) >= version || !a.wellNamed(assignment) {
		return false
	}
	a.remove(ref)
	delete(a.lost, ref)
	a.compact(assignment)
	a.byRoot[assignment.Spec.Root] = assignment
	a.highest, a.newest[shard] = max(a.highest, version), max(a.newest[shard], version)
	a.perShard.add(shard, 1)
	a.perKind.add(ref.GroupKind, 1)
	if assignment.Spec.Draining {
		a.drains[ref] = false
		a.handlers.DrainStarted()
	}
	return true
}

// compact lets an assignment share what it has in common with most others.
func (a *Assignments) compact(assignment *rules.ShardAssignment) {
	if maps.Equal(assignment.Labels, a.labels) {
		assignment.Labels = a.labels
	}
	spec := &assignment.Spec
	for _, text := range []*string{&assignment.APIVersion, &assignment.Kind, &spec.Root.Group, &spec.Root.Kind, &spec.Root.Namespace, &spec.Shard, &spec.Rule, &spec.Reason} {
		*text = unique.Make(*text).Value()
	}
}

// delete records that a root had no assignment at a resourceVersion, unless a later one is known.
func (a *Assignments) delete(ref rules.RootReference, version uint64) (changed bool) {
	known := a.byRoot[ref]
	if known == nil || versionOf(known) > version {
		return false
	}
	if known.Spec.Deleted == nil {
		a.lost[ref] = known.Spec
	}
	a.remove(ref)
	return true
}

func (a *Assignments) remove(ref rules.RootReference) {
	if known := a.byRoot[ref]; known != nil {
		a.perShard.add(known.Spec.Shard, -1)
		a.perKind.add(ref.GroupKind, -1)
		delete(a.byRoot, ref)
		delete(a.drains, ref)
	}
}
