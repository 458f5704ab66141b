package overlay

import (
	"context"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// Written is an object that is in the overlay.
type Written struct {
	Key
	// Original is the real object at the first write, or nil if the client saw none.
	Original *unstructured.Unstructured
	// Current is nil if the object is gone. It has another UID than Original if it was deleted and created again.
	Current *unstructured.Unstructured
}

// Written yields every object in the overlay, in no order.
func (o *Overlay) Written() iter.Seq[Written] {
	return func(yield func(Written) bool) {
		for key, entry := range o.store.all() {
			if !yield(Written{Key: key, Original: decodeKept(entry.original), Current: decodeKept(entry.current)}) {
				return
			}
		}
	}
}

// Get returns an object as the client sees it, or if it has deleted the object, as it was. It returns nil if there is none.
func (o *Overlay) Get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (*unstructured.Unstructured, error) {
	found, err := o.find(ctx, resource, Key{resource.GroupResource(), namespace, name})
	if err != nil {
		return nil, err
	} else if found.shown == nil {
		return found.real, nil
	}
	return found.shown, nil
}

// Edit changes an object in the overlay alone, as if someone else had written it. It does nothing if there is no object.
func (o *Overlay) Edit(ctx context.Context, resource schema.GroupVersionResource, namespace, name string, edit func(*unstructured.Unstructured)) error {
	key := Key{resource.GroupResource(), namespace, name}
	defer o.store.lock(key)()
	found, err := o.find(ctx, resource, key)
	if err != nil || found.shown == nil {
		return err
	}
	after := found.shown.DeepCopy()
	edit(after)
	o.store.put(found, after)
	return nil
}

// Assume shows an object as if the API server had it, in place of any real one of its name. It is neither validated nor
// given defaults. Assume must be called before the first request is served.
func (o *Overlay) Assume(ctx context.Context, resource schema.GroupVersionResource, object *unstructured.Unstructured) error {
	found, err := o.find(ctx, resource, Key{resource.GroupResource(), object.GetNamespace(), object.GetName()})
	if err != nil {
		return err
	}
	object = object.DeepCopy()
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.Now())
	if found.shown != nil {
		object.SetUID(found.shown.GetUID())
		object.SetCreationTimestamp(found.shown.GetCreationTimestamp())
	}
	o.store.put(&state{key: found.key, real: object, shown: found.shown}, object)
	return nil
}

func (o *Overlay) find(ctx context.Context, name schema.GroupVersionResource, key Key) (*state, error) {
	resource, err := o.resources.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return o.lookUp(ctx, resource, key)
}
