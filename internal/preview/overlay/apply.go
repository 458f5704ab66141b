package overlay

import (
	"context"
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/spec3"
)

func (r *request) isApply() bool {
	return r.verb == "patch" && r.mediaType == string(types.ApplyYAMLPatchType)
}

// apply makes a server-side apply here, with the API server's own code and schema.
func (o *Overlay) apply(ctx context.Context, req *request, shown *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	var options metav1.PatchOptions
	if err := metav1.Convert_url_Values_To_v1_PatchOptions(&req.query, &options, nil); err != nil || options.FieldManager == "" {
		return nil, apierrors.NewBadRequest("an apply needs a fieldManager")
	}
	applied, err := decodeObject(req.body)
	if err != nil {
		return nil, err
	}
	// A manager does not come to own the half of an object that its request cannot change.
	if req.subresource == "status" {
		delete(applied.Object, "spec")
	} else if req.subresource == "" && req.resource.hasStatus() {
		delete(applied.Object, "status")
	}
	manager, err := o.resources.fieldManager(ctx, req)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(shown.DeepCopy(), applied, req.manager, options.Force != nil && *options.Force)
	if status := apierrors.APIStatus(nil); err != nil && !errors.As(err, &status) {
		return nil, apierrors.NewBadRequest(err.Error())
	} else if err != nil {
		return nil, err
	}
	return asUnstructured(merged)
}

func (o *Overlay) createByApply(ctx context.Context, req *request) (*unstructured.Unstructured, error) {
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(req.resource.kind)
	wanted, err := o.apply(ctx, req, empty)
	if err != nil {
		return nil, err
	}
	empty.SetName(req.key.Name)
	if err := checkIdentity(req, empty, wanted); err != nil {
		return nil, err
	}
	created, err := o.dryCreate(ctx, req, wanted)
	if err == nil {
		copyField(created, wanted, "metadata", "managedFields")
	}
	return created, err
}

// recordManagers sets the managedFields after a write that was applied here. The API server's are of no use, since it
// took all the earlier writes for a part of this one.
func (o *Overlay) recordManagers(ctx context.Context, req *request, shown, wanted, after *unstructured.Unstructured) error {
	if req.isApply() && req.subresource != "scale" {
		copyField(after, wanted, "metadata", "managedFields")
		return nil
	}
	if len(appliers(shown)) == 0 {
		return nil // The schema is large, and is not fetched for an object that nobody applies.
	}
	manager, err := o.resources.fieldManager(ctx, req)
	if err != nil {
		return err
	}
	copyField(after, wanted, "metadata", "managedFields")
	recorded, err := asUnstructured(manager.UpdateNoErrors(shown.DeepCopy(), after.DeepCopy(), req.manager))
	if err == nil {
		copyField(after, recorded, "metadata", "managedFields")
	}
	return err
}

func appliers(object *unstructured.Unstructured) []metav1.ManagedFieldsEntry {
	return slices.DeleteFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation != metav1.ManagedFieldsOperationApply
	})
}

func asUnstructured(object runtime.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	// The merge leaves numbers of several types, and maps that are shared with its input.
	return decodeObject(encodeObject(&unstructured.Unstructured{Object: fields}))
}

func (r *resources) fieldManager(ctx context.Context, req *request) (*managedfields.FieldManager, error) {
	version := req.resource.GroupVersion()
	converter, known := r.converters.Load(version)
	if !known {
		var document spec3.OpenAPI
		if err := r.upstream.decode(ctx, call{method: http.MethodGet, path: "/openapi/v3" + versionPath(version)}, &document); err != nil || document.Components == nil {
			return nil, apierrors.NewServiceUnavailable("shardgate cannot read the OpenAPI schema of " + version.String())
		}
		var err error
		if converter, err = managedfields.NewTypeConverter(document.Components.Schemas, false); err != nil {
			return nil, err
		}
		r.converters.Store(version, converter)
	}
	return managedfields.NewDefaultCRDFieldManager(converter.(managedfields.TypeConverter), untyped{}, untyped{}, untyped{}, req.resource.kind, version, req.subresource, nil)
}

// untyped gives a field manager the operations that it needs on objects. Defaults are left to the dry run.
type untyped struct{}

func (untyped) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object, nil
}

func (untyped) Default(runtime.Object) {}

func (untyped) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	have := in.GetObjectKind().GroupVersionKind()
	if want, _ := target.KindForGroupVersionKinds([]schema.GroupVersionKind{have}); want != have {
		// On this error, the fields of a manager that used another version count as owned by nobody.
		return nil, runtime.NewNotRegisteredErrForKind("overlay", want)
	}
	return in, nil
}

func (untyped) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (untyped) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
