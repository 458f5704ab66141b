package inventory

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Kind is the objects of a root kind that is in force, or that a new spec asks for. One goroutine fills it.
type Kind struct {
	rules.GroupKind
	roots   *Roots
	objects map[types.NamespacedName]version
	status  KindStatus

	// needs is what Keep derives now, and rereading is what Reread is deriving, if anything. See needs.go.
	needs, rereading *needs
	// stored counts the objects by what they were read for, and arriving those that Keep has read and that are not stored yet.
	stored, arriving Counts[*needs]
	unreadChanged    chan struct{}
}

// version is an Object without its name.
type version struct {
	resourceVersion string
	content         *rules.Content
	derived
}

func nameOf(ref rules.RootReference) types.NamespacedName {
	return types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
}

func (k *Kind) refOf(name types.NamespacedName) rules.RootReference {
	return rules.RootReference{GroupKind: k.GroupKind, Namespace: name.Namespace, Name: name.Name}
}

// appendObjects needs the lock.
func (k *Kind) appendObjects(objects []Object) []Object {
	objects = slices.Grow(objects, len(k.objects))
	for name, v := range k.objects {
		objects = append(objects, Object{Ref: k.refOf(name), ResourceVersion: v.resourceVersion, Content: v.content, derived: v.derived})
	}
	return objects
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

// Object is one version of an object of a root kind: either whole, as the JSON of its Content, or what was derived from it.
type Object struct {
	Ref             rules.RootReference
	ResourceVersion string
	Content         *rules.Content

	derived derived
}

// AddKind starts an empty kind. Every root kind of a policy must have been added before that policy is activated.
func (r *Roots) AddKind(kind rules.GroupKind) *Kind {
	r.mu.Lock()
	defer r.mu.Unlock()
	added := &Kind{
		GroupKind: kind, roots: r, objects: map[types.NamespacedName]version{},
		stored: Counts[*needs]{}, arriving: Counts[*needs]{}, unreadChanged: make(chan struct{}, 1),
	}
	if r.kept != nil {
		added.needs = r.kept.of(kind)
	}
	r.kinds[kind] = added
	return added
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
		for name, object := range known.objects {
			versions[known.refOf(name)] = resourceversion.Parse(object.resourceVersion)
		}
	}
	return versions
}

// Keep reduces an object of the kind to what is stored of it. The next Put, Delete or Replace must have all the objects that
// have been kept since the last, unless they are dropped.
func (k *Kind) Keep(object *unstructured.Unstructured) (kept Object, err error) {
	k.roots.mu.Lock()
	needs := k.needs
	k.arriving.add(needs, 1)
	k.roots.mu.Unlock()

	kept = Object{Ref: units.RefOf(k.GroupKind, object), ResourceVersion: object.GetResourceVersion()}
	if needs == nil {
		kept.Content, err = units.Pack(object)
		return kept, err
	}
	kept.Content = &rules.Content{}
	kept.derived = needs.derive(k.GroupKind, object, kept.Content, derived{})
	return kept, nil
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
	unlisted := sets.KeySet(k.objects)
	var changed []Object
	for _, object := range listed {
		if k.objects[nameOf(object.Ref)].resourceVersion != object.ResourceVersion {
			changed = append(changed, object)
		}
		unlisted.Delete(nameOf(object.Ref))
	}
	k.roots.mu.RUnlock()
	var deleted []rules.RootReference
	for name := range unlisted {
		deleted = append(deleted, k.refOf(name))
	}
	for _, root := range k.store(changed, deleted, true) {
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
		k.put(nameOf(object.Ref), version{object.ResourceVersion, object.Content, object.derived})
	}
	clear(k.arriving)
	for _, root := range roots {
		r.update(root)
	}
	for _, ref := range deleted {
		k.forget(nameOf(ref))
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

func (k *Kind) put(name types.NamespacedName, object version) {
	k.stored.add(object.needs, 1)
	k.forget(name)
	k.objects[name] = object
	if !object.needs.covers(k.needs) {
		k.wake()
	}
}

func (k *Kind) forget(name types.NamespacedName) {
	object, found := k.objects[name]
	if !found {
		return
	}
	delete(k.objects, name)
	if k.stored.add(object.needs, -1); k.stored[object.needs] == 0 && object.needs != k.needs {
		k.roots.handlers.Progressed() // A spec may have been waiting for the last of these.
	}
}

// reader returns nil if the kind is not in force.
func (k *Kind) reader() *units.Reader {
	if r := k.roots; r.kinds[k.GroupKind] == k && r.policy != nil && r.policy.IsRoot(k.GroupKind) {
		return r.reader
	}
	return nil
}
