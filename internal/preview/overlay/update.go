package overlay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// update returns what an update or a patch makes of an object. That is nil if it takes the last finalizer from one
// that is being deleted.
func (o *Overlay) update(ctx context.Context, req *request, found *state) (after *unstructured.Unstructured, err error) {
	switch {
	case found.shown == nil && req.isApply() && req.subresource == "":
		return o.createByApply(ctx, req)
	case found.shown == nil:
		return nil, req.notFound()
	case found.shown == found.real && req.subresource != "scale":
		after, err = o.updateReal(ctx, req, found)
	default:
		after, err = o.updateShown(ctx, req, found)
	}
	if err != nil || isFinalized(after) {
		return nil, err
	}
	return after, nil
}

// updateReal passes a write on as it is, because the client sees the real object.
func (o *Overlay) updateReal(ctx context.Context, req *request, found *state) (*unstructured.Unstructured, error) {
	c := call{method: http.MethodPut, path: req.resource.path(req.key.Namespace, req.key.Name, req.subresource), query: req.query, body: req.body}
	if req.verb == "patch" {
		c.method, c.contentType = http.MethodPatch, req.mediaType
	}
	after, err := o.upstream.object(ctx, c)
	// A dry run keeps the resourceVersion. Without this check, another writer's change would pass for the client's.
	if err == nil && after.GetResourceVersion() != found.real.GetResourceVersion() {
		return nil, errMoved
	}
	return after, err
}

// updateShown makes a write to an object that is not as the API server has it. The write is applied here, and the API
// server is asked what it would make of the whole result.
func (o *Overlay) updateShown(ctx context.Context, req *request, found *state) (*unstructured.Unstructured, error) {
	shown, subresource := found.shown, req.subresource
	wanted, err := o.wanted(ctx, req, shown)
	if err != nil {
		return nil, err
	}
	if err := checkIdentity(req, shown, wanted); err != nil {
		return nil, err
	}
	if subresource == "scale" {
		subresource = ""
	}
	var after *unstructured.Unstructured
	if found.onlyInOverlay() {
		after, err = o.dryUpdateCreated(ctx, req, subresource, wanted)
	} else {
		after, err = o.dryUpdate(ctx, req, subresource, found.real, wanted)
	}
	if err != nil {
		return nil, err
	}
	after = confine(req.resource, subresource, shown, after)
	return after, o.recordManagers(ctx, req, shown, wanted, after)
}

// wanted returns the whole object that a request asks for.
func (o *Overlay) wanted(ctx context.Context, req *request, shown *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	switch {
	case req.subresource == "scale":
		return o.scaled(ctx, req, shown)
	case req.isApply():
		return o.apply(ctx, req, shown)
	}
	return edited(req, shown)
}

// checkIdentity makes the API server's checks that a write is meant for this object, and this state of it.
func checkIdentity(req *request, shown, wanted *unstructured.Unstructured) error {
	if wanted.GetName() != shown.GetName() {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", wanted.GetName(), shown.GetName()))
	}
	return checkPreconditions(req, shown, wanted.GetUID(), wanted.GetResourceVersion())
}

// checkPreconditions passes over those that are empty.
func checkPreconditions(req *request, shown *unstructured.Unstructured, uid types.UID, version string) error {
	if uid != "" && uid != shown.GetUID() || version != "" && version != shown.GetResourceVersion() {
		return apierrors.NewConflict(req.key.GroupResource, req.key.Name, errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	return nil
}

// dryUpdate asks the API server to replace the real object, in whatever state that is by now.
func (o *Overlay) dryUpdate(ctx context.Context, req *request, subresource string, stored, wanted *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	wanted = wanted.DeepCopy()
	for range maxAttempts {
		for _, field := range []string{"resourceVersion", "uid", "generation", "deletionTimestamp", "deletionGracePeriodSeconds"} {
			copyField(wanted, stored, "metadata", field)
		}
		path := req.resource.path(req.key.Namespace, req.key.Name, subresource)
		after, err := o.upstream.object(ctx, call{method: http.MethodPut, path: path, query: req.writeOptions(), body: encodeObject(wanted)})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return after, err
		}
		stored, err = o.upstream.object(ctx, call{method: http.MethodGet, path: req.resource.path(req.key.Namespace, req.key.Name)})
		if apierrors.IsNotFound(err) {
			return o.dryUpdateCreated(ctx, req, subresource, wanted)
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errMoved
}

// dryUpdateCreated stands in for the update of an object that the API server does not have, by creating it as it would
// be. A subresource has no such stand-in, and is taken as it is.
func (o *Overlay) dryUpdateCreated(ctx context.Context, req *request, subresource string, wanted *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if subresource != "" {
		return wanted, nil
	}
	fresh := wanted.DeepCopy()
	fresh.SetResourceVersion("")
	if req.key.GroupResource.String() != "jobs.batch" {
		return o.dryCreate(ctx, req, fresh)
	}
	// The selector of a Job was generated from its UID, and would not match that of the stand-in.
	_ = unstructured.SetNestedField(fresh.Object, true, "spec", "manualSelector") // The API server rejects a spec that is no map.
	after, err := o.dryCreate(ctx, req, fresh)
	if err == nil {
		copyField(after, wanted, "spec", "manualSelector")
	}
	return after, err
}

// confine takes from the API server's answer only what this write may change. The rest of the answer comes from the real
// object or from a stand-in, and would undo earlier writes.
func confine(resource *resource, subresource string, shown, answer *unstructured.Unstructured) *unstructured.Unstructured {
	after := shown.DeepCopy()
	switch subresource {
	case "status", "approval":
		copyField(after, answer, "status")
	case "":
		after = answer
		for _, field := range []string{"resourceVersion", "uid", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"} {
			copyField(after, shown, "metadata", field)
		}
		if resource.hasStatus() {
			copyField(after, shown, "status")
		}
	default:
		copyField(after, answer, "spec")
	}
	ignored := []string{"metadata"}
	if resource.hasStatus() {
		ignored = append(ignored, "status")
	}
	if shown.GetGeneration() > 0 && !reflect.DeepEqual(without(after.Object, ignored...), without(shown.Object, ignored...)) {
		after.SetGeneration(shown.GetGeneration() + 1)
	}
	return after
}
