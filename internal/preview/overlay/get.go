package overlay

import (
	"context"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// state is what is known of one name.
type state struct {
	key Key
	// entry is nil if the object has not been written.
	entry *entry
	// real is the API server's object: as it is now, or if there is an entry, as it was at the first write.
	real *unstructured.Unstructured
	// shown is what the client sees. It is the same pointer as real if the two do not differ, and nil if there is no object.
	shown *unstructured.Unstructured
}

// onlyInOverlay says whether the API server lacks the object that the client sees.
func (s *state) onlyInOverlay() bool { return s.entry != nil && s.entry.created }

func (o *Overlay) lookUp(ctx context.Context, resource *resource, key Key) (*state, error) {
	found := &state{key: key, entry: o.store.get(key)}
	if found.entry != nil {
		found.real, found.shown = decodeKept(found.entry.original), decodeKept(found.entry.current)
		if found.shown != nil {
			found.shown.SetGroupVersionKind(resource.kind)
		}
		return found, nil
	}
	object, err := o.upstream.object(ctx, call{method: http.MethodGet, path: resource.path(key.Namespace, key.Name)})
	if apierrors.IsNotFound(err) || err == nil && o.hides(key, object) {
		return found, nil
	} else if err != nil {
		return nil, err
	}
	found.real, found.shown = object, object
	if disguise := o.disguiseOf(key); disguise != nil {
		found.shown = object.DeepCopy()
		disguise(found.shown)
	}
	return found, nil
}

func (o *Overlay) hides(key Key, object metav1.Object) bool {
	return o.options.Hide != nil && o.options.Hide(key, object)
}

func (o *Overlay) disguiseOf(key Key) func(*unstructured.Unstructured) {
	if o.options.Disguise == nil || o.store.isRevealed(key) {
		return nil
	}
	return o.options.Disguise(key)
}

// realObject is an item of a list, or the object of an event, from the API server.
type realObject struct {
	key  Key
	meta *metav1.ObjectMeta
	data []byte
}

// readReal decodes no more of an object than Options.Hide and the overlay need.
func readReal(resource schema.GroupResource, data []byte) (realObject, error) {
	var object struct {
		Metadata struct {
			Namespace       string                  `json:"namespace"`
			Name            string                  `json:"name"`
			ResourceVersion string                  `json:"resourceVersion"`
			Labels          map[string]string       `json:"labels"`
			OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
		} `json:"metadata"`
	}
	err := jsonv2.Unmarshal(data, &object)
	meta := object.Metadata
	return realObject{
		key:  Key{GroupResource: resource, Namespace: meta.Namespace, Name: meta.Name},
		meta: &metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, ResourceVersion: meta.ResourceVersion, Labels: meta.Labels, OwnerReferences: meta.OwnerReferences},
		data: data,
	}, err
}

// show returns a real object as the client is to see it, or nil if it is hidden.
func (o *Overlay) show(req *request, object realObject) []byte {
	if o.hides(object.key, object.meta) {
		return nil
	}
	if disguise := o.disguiseOf(object.key); disguise != nil {
		decoded := decodeKept(object.data)
		disguise(decoded)
		return req.present(decoded)
	}
	return object.data
}

func (o *Overlay) serveGet(ctx context.Context, w http.ResponseWriter, req *request) error {
	found, err := o.lookUp(ctx, req.resource, req.key)
	if err != nil {
		return err
	}
	if found.shown == nil {
		return req.notFound()
	}
	return o.answer(ctx, w, http.StatusOK, req, found.shown)
}

// answer sends an object, or its Scale if that is what was asked for.
func (o *Overlay) answer(ctx context.Context, w http.ResponseWriter, code int, req *request, object *unstructured.Unstructured) error {
	if req.subresource != "scale" {
		writeJSON(w, code, req.present(object))
		return nil
	}
	paths, err := o.resources.scalePaths(ctx, req.resource)
	if err == nil {
		writeJSON(w, code, encodeObject(paths.scaleOf(object)))
	}
	return err
}
