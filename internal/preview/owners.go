package preview

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/rules"
)

// owners finds the units of objects. It reads their owners through the overlay, since an owner may exist only there.
type owners struct {
	fleet   *fleet
	overlay *overlay.Overlay
	// known maps the ownership.Ref of an owner to those that it points at.
	known sync.Map
}

// placeOf takes the links of all the given states of one object, since a write may add or drop one. A state may be nil.
func (o *owners) placeOf(ctx context.Context, key overlay.Key, states ...*unstructured.Unstructured) (place, error) {
	if root := o.fleet.rootAt(key); root != nil {
		return place{units: []*unit{root.unit}}, nil
	}
	var links []ownership.Link
	for _, state := range states {
		if state != nil {
			object := ownership.ObjectOf(state)
			object.Namespace = key.Namespace // The body of a create need not have it.
			links = o.fleet.links.Append(links, object)
		}
	}
	reached, err := ownership.Walk(ctx, o.fleet.links, o, ownership.Targets(links))
	targets := make([]rules.RootReference, len(reached))
	for i, ref := range reached {
		targets[i] = ref.Value()
	}
	return o.fleet.placeOf(targets), err
}

// Scope implements ownership.Reader.
func (o *owners) Scope(ctx context.Context, kind rules.GroupKind) (installed, namespaced bool, err error) {
	resource, err := o.fleet.kinds.ByKind(ctx, kind, time.Hour)
	return resource != nil, resource != nil && resource.Namespaced, err
}

// Links implements ownership.Reader.
func (o *owners) Links(ctx context.Context, ref ownership.Ref) ([]ownership.Ref, error) {
	if known, found := o.known.Load(ref); found {
		return known.([]ownership.Ref), nil
	}
	owner := ref.Value()
	resource, err := o.fleet.kinds.ByKind(ctx, owner.GroupKind, time.Hour)
	if err != nil || resource == nil {
		return nil, err
	}
	object, err := o.overlay.Get(ctx, resource.GroupVersionResource, owner.Namespace, owner.Name)
	if err != nil || object == nil {
		return nil, err
	}
	targets := ownership.Targets(o.fleet.links.Append(nil, ownership.ObjectOf(object)))
	o.known.Store(ref, targets)
	return targets, nil
}
