package inventory

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Kind is the objects of a root kind that is in force, or that a new spec asks for. One goroutine fills it.
type Kind struct {
	rules.GroupKind
	roots   *Roots
	objects map[rules.RootReference]Object
	status  KindStatus
}

// KindStatus says how the watch of a root kind is going.
type KindStatus struct {
	// Resource is nil while the kind is not installed.
	Resource *kinds.Resource
	// Loaded says that the kind has been listed. Its objects may be out of date while Err is set.
	Loaded bool
	// Answered says that a watch has begun, that the kind has been found missing, or that Err has been set.
	Answered bool
	Err      error
}

// Object is one version of an object of a root kind, before any rules have been applied to it.
type Object struct {
	Ref             rules.RootReference
	ResourceVersion string
	Content         *rules.Content
}

// AddKind starts an empty kind. Every root kind of a policy must have been added before that policy is activated.
func (r *Roots) AddKind(kind rules.GroupKind) *Kind {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kinds[kind] = &Kind{GroupKind: kind, roots: r, objects: map[rules.RootReference]Object{}}
	return r.kinds[kind]
}

// RemoveKind forgets a kind that is not in force.
func (r *Roots) RemoveKind(kind rules.GroupKind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.kinds, kind)
}

// Kinds returns the status of each kind.
func (r *Roots) Kinds() map[rules.GroupKind]KindStatus {
	r.mu.RLock()
	defer r.mu.RUnlock()
	statuses := make(map[rules.GroupKind]KindStatus, len(r.kinds))
	for name, kind := range r.kinds {
		statuses[name] = kind.status
	}
	return statuses
}

// Versions returns the resourceVersion of each known object of a kind.
func (r *Roots) Versions(kind rules.GroupKind) map[rules.RootReference]uint64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	versions := map[rules.RootReference]uint64{}
	if known := r.kinds[kind]; known != nil {
		for ref, object := range known.objects {
			versions[ref] = resourceversion.Parse(object.ResourceVersion)
		}
	}
	return versions
}

// Keep reduces an object of the kind to what is stored of it.
func (k *Kind) Keep(object *unstructured.Unstructured) (Object, error) {
	content, err := units.Pack(object)
	ref := rules.RootReference{GroupKind: k.GroupKind, Namespace: object.GetNamespace(), Name: object.GetName()}
	return Object{Ref: ref, ResourceVersion: object.GetResourceVersion(), Content: content}, err
}

// SetResource records how the kind is served, or with nil that it is not installed.
func (k *Kind) SetResource(resource *kinds.Resource) {
	k.roots.mu.Lock()
	defer k.roots.mu.Unlock()
	if justInstalled := resource != nil && k.status.Resource == nil; justInstalled {
		k.status.Answered = false
	}
	k.status.Resource = resource
}

// SetHealth records a failure of the watch, or with nil that it works.
func (k *Kind) SetHealth(err error) {
	k.roots.mu.Lock()
	defer k.roots.mu.Unlock()
	if err != nil && k.status.Err == nil {
		k.roots.log.Warn("cannot follow a root kind", "group", k.Group, "kind", k.Kind, "error", err)
	}
	if !k.status.Answered {
		k.roots.handlers.Progressed()
	}
	k.status.Answered, k.status.Err = true, err
	k.roots.handlers.StatusChanged()
}

// Put takes in a version from the watch.
func (k *Kind) Put(object Object) {
	for _, root := range k.store([]Object{object}, nil, false) {
		priority := PriorityNormal
		if !(units.Member{Root: root, Assignment: k.roots.assignments.Get(root.Ref)}).Assigned() {
			priority = PriorityUnassigned
		}
		k.roots.markDirty(priority, root.Ref)
	}
}

// Delete takes in a deletion from the watch.
func (k *Kind) Delete(object Object) { k.store(nil, []rules.RootReference{object.Ref}, false) }

// Replace takes in a list. Workers see all of its changes or none, since a part of them may form units that never existed.
func (k *Kind) Replace(listed []Object) {
	k.roots.mu.RLock()
	unlisted := maps.Clone(k.objects)
	k.roots.mu.RUnlock()
	var changed []Object
	for _, object := range listed {
		if unlisted[object.Ref].ResourceVersion != object.ResourceVersion {
			changed = append(changed, object)
		}
		delete(unlisted, object.Ref)
	}
	for _, root := range k.store(changed, slices.Collect(maps.Keys(unlisted)), true) {
		k.roots.markDirty(PriorityNormal, root.Ref)
	}
}

// store applies changes in one step. If the kind is in force, it marks the deleted roots as dirty and returns the others.
func (k *Kind) store(changed []Object, deleted []rules.RootReference, loaded bool) (roots []*units.Root) {
	r := k.roots
	// The objects are read without the lock, and read again if other rules have come into force meanwhile.
	var reader *units.Reader
	for r.mu.Lock(); reader != k.reader(); r.mu.Lock() {
		reader, roots = k.reader(), nil
		r.mu.Unlock()
		if reader != nil {
			roots = r.read(reader, changed)
		}
	}
	for _, object := range changed {
		k.objects[object.Ref] = object
	}
	for _, root := range roots {
		r.update(root)
	}
	for _, ref := range deleted {
		delete(k.objects, ref)
		if reader != nil {
			r.remove(ref)
		}
	}
	k.status.Loaded = k.status.Loaded || loaded
	r.mu.Unlock()
	if reader != nil {
		r.markDirty(PriorityNormal, deleted...)
	}
	return roots
}

// reader returns nil if the kind is not in force.
func (k *Kind) reader() *units.Reader {
	if r := k.roots; r.kinds[k.GroupKind] == k && r.policy != nil && r.policy.IsRoot(k.GroupKind) {
		return r.reader
	}
	return nil
}
