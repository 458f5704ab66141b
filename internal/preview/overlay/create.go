package overlay

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
)

func (o *Overlay) create(ctx context.Context, req *request, found *state, sent *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if found.shown != nil {
		return nil, apierrors.NewAlreadyExists(req.key.GroupResource, req.key.Name)
	}
	return o.dryCreate(ctx, req, sent)
}

// dryCreate returns what the API server would make of a new object, if all that the overlay has were real.
func (o *Overlay) dryCreate(ctx context.Context, req *request, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	c := call{method: http.MethodPost, path: req.resource.path(req.key.Namespace), query: req.writeOptions(), body: encodeObject(object)}
	created, err := o.upstream.object(ctx, c)
	switch {
	case apierrors.IsAlreadyExists(err) && object.GetName() != "":
		return o.dryCreateRenamed(ctx, c, object)
	case o.lacksOnlyNamespace(req, err):
		return createUnchecked(req, object), nil
	}
	return created, err
}

// dryCreateRenamed stands in for the create of an object whose name is taken by a real one that the client has deleted,
// or cannot see. The stand-in's name is replaced wherever a default has repeated it, as in the labels of a Job.
func (o *Overlay) dryCreateRenamed(ctx context.Context, c call, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	const randomLength = 8
	name := object.GetName()
	standIn := object.DeepCopy()
	// A long name does not grow, so that it stays within its limit.
	standIn.SetName(strings.TrimRight(name[:max(1, len(name)-randomLength)], ".") + rand.String(randomLength))
	c.body = encodeObject(standIn)
	data, err := o.upstream.read(ctx, c)
	if err != nil {
		return nil, err
	}
	return decodeObject(bytes.ReplaceAll(data, []byte(standIn.GetName()), []byte(name)))
}

// lacksOnlyNamespace says whether a create has failed because its namespace exists only in the overlay.
func (o *Overlay) lacksOnlyNamespace(req *request, err error) bool {
	var failure *apierrors.StatusError
	if !apierrors.IsNotFound(err) || !errors.As(err, &failure) || failure.ErrStatus.Details == nil || failure.ErrStatus.Details.Kind != "namespaces" {
		return false
	}
	namespace := o.store.get(Key{GroupResource: schema.GroupResource{Resource: "namespaces"}, Name: req.key.Namespace})
	return namespace != nil && namespace.current != nil
}

// createUnchecked gives an object its identity, with no defaults and no validation.
func createUnchecked(req *request, object *unstructured.Unstructured) *unstructured.Unstructured {
	created := object.DeepCopy()
	created.SetGroupVersionKind(req.resource.kind)
	created.SetNamespace(req.key.Namespace)
	if created.GetName() == "" {
		created.SetName(created.GetGenerateName() + rand.String(5))
	}
	created.SetUID(uuid.NewUUID())
	created.SetCreationTimestamp(metav1.Now())
	created.SetGeneration(1)
	return created
}
