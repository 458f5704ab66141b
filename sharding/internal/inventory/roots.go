package inventory

import (
	"log/slog"
	"slices"
	"sync"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Roots holds the objects of each root kind, and the graph of what the active rules read in them.
type Roots struct {
	assignments *Assignments
	handlers    *Handlers
	markDirty   markDirty
	log         *slog.Logger

	mu    sync.RWMutex // guards the fields below, and those of each Kind
	kinds map[rules.GroupKind]*Kind
	// kept is nil if roots are kept whole.
	kept *wanted
	// policy and reader are nil until rules are in force. They are replaced only by rules that read roots differently.
	policy *rules.Policy
	reader *units.Reader
	graph  *units.Graph
	// unread has the roots that reader has yet to read, while reread runs.
	unread rootSet
	// owned has the roots that have owners to follow. untraced has those whose owners have not been followed yet,
	// and whose units may therefore lack members. wanted has the roots for the next TakeLookups.
	owned, untraced, wanted rootSet
}

func newRoots(assignments *Assignments, handlers *Handlers, mark markDirty, log *slog.Logger) *Roots {
	return &Roots{
		assignments: assignments, handlers: handlers, markDirty: mark, log: log,
		kinds: map[rules.GroupKind]*Kind{}, graph: units.NewGraph(), owned: rootSet{}, untraced: rootSet{}, wanted: rootSet{},
	}
}

// All returns every root of a kind that is in force.
func (r *Roots) All() (all []rules.RootReference) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for root := range r.graph.All() {
		all = append(all, root.Ref)
	}
	return all
}

// Unit returns the members of a root's unit, the lead first, or nil if there is no such root.
func (r *Roots) Unit(ref rules.RootReference) []units.Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.graph.Unit(ref, r.assignments.Get)
}

// Has says whether a root exists.
func (r *Roots) Has(ref rules.RootReference) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.graph.Get(ref) != nil
}

func (r *Roots) inNamespace(namespace string) (refs []rules.RootReference) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for root := range r.graph.InNamespace(namespace) {
		refs = append(refs, root.Ref)
	}
	return refs
}

func (r *Roots) healthy(refs []rules.RootReference) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return !slices.ContainsFunc(refs, func(ref rules.RootReference) bool {
		root := r.graph.Get(ref)
		return root != nil && !root.Healthy
	})
}

// complete says whether the graph has every root that may share a unit with an assigned one.
func (r *Roots) complete() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.untraced) == 0 && !slices.ContainsFunc(r.policy.Operator.Roots, func(root rules.Root) bool {
		status := r.kinds[root.GroupKind].status
		return !status.Loaded && (status.Err == nil || r.assignments.ofKind(root.GroupKind) > 0)
	})
}

// reread builds the graph again, for a policy that describes the operator differently. ReadFor must hold for the policy, and no
// unit may be claimed meanwhile.
func (r *Roots) reread(policy *rules.Policy) {
	reader := units.NewReader(policy)
	var objects []Object
	r.mu.Lock()
	r.policy, r.reader, r.unread = policy, reader, rootSet{}
	for root := range r.graph.All() {
		if !policy.IsRoot(root.Ref.GroupKind) {
			r.remove(root.Ref)
		}
	}
	for _, kind := range policy.Operator.Roots {
		objects = r.kinds[kind.GroupKind].appendObjects(objects)
	}
	for _, object := range objects {
		r.unread.Insert(object.Ref)
	}
	r.mu.Unlock()

	roots := r.read(reader, objects)

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, root := range roots {
		if r.unread.Has(root.Ref) { // Otherwise the watch has brought a later version, or a deletion.
			r.update(root)
		}
	}
	r.unread = nil
}

// read may evaluate expressions, so the lock must not be held. The roots must not be changed.
func (r *Roots) read(reader *units.Reader, objects []Object) (roots []*units.Root) {
	for _, object := range objects {
		if root, err := object.read(reader); err != nil {
			r.log.Error("cannot read a root", "root", object.Ref.String(), "error", err)
		} else {
			roots = append(roots, root)
		}
	}
	return roots
}

// update stores a root that has just been read, with what lookups have found out about its earlier version.
func (r *Roots) update(root *units.Root) {
	if earlier := r.graph.Get(root.Ref); earlier != nil && earlier.UID == root.UID && earlier.LookedUp() {
		root = new(*root)
		root.Finding = earlier.Finding
		if sameReader := !r.unread.Has(root.Ref); sameReader {
			root.FindingError = earlier.FindingError
			if slices.Equal(earlier.Owners, root.Owners) {
				root.Traced = earlier.Traced
			}
		}
	}
	r.unread.Delete(root.Ref)
	r.put(root)
}

func (r *Roots) put(root *units.Root) {
	r.graph.Put(root)
	r.owned.Delete(root.Ref)
	r.untraced.Delete(root.Ref)
	if len(root.Owners) > 0 {
		r.owned.Insert(root.Ref)
	}
	if root.Untraced() {
		r.untraced.Insert(root.Ref)
		r.wanted.Insert(root.Ref)
		r.handlers.LookupWanted()
	}
}

func (r *Roots) remove(ref rules.RootReference) {
	r.graph.Remove(ref)
	r.unread.Delete(ref)
	r.owned.Delete(ref)
	r.untraced.Delete(ref)
}
