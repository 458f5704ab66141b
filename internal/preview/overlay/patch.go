package overlay

import (
	"net/http"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// edited returns the body of an update, or an object after a patch. It takes an apply for a merge patch, which is right
// only for a Scale.
func edited(req *request, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if req.verb == "update" {
		return decodeObject(req.body)
	}
	var patched []byte
	var err error
	switch data := encodeObject(object); types.PatchType(req.mediaType) {
	case types.JSONPatchType:
		patched, err = applyJSONPatch(data, req.body)
		if err != nil {
			return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
		}
	case types.MergePatchType, types.ApplyYAMLPatchType:
		patched, err = jsonpatch.MergePatch(data, req.body)
	case types.StrategicMergePatchType:
		typed, unknown := builtIn().New(object.GroupVersionKind())
		if unknown != nil {
			return nil, unsupportedMediaType(req.mediaType)
		}
		patched, err = strategicpatch.StrategicMergePatch(data, req.body, typed)
	default:
		return nil, unsupportedMediaType(req.mediaType)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return decodeObject(patched)
}

func applyJSONPatch(data, operations []byte) ([]byte, error) {
	patch, err := jsonpatch.DecodePatch(operations)
	if err != nil {
		return nil, err
	}
	options := jsonpatch.NewApplyOptions()
	options.AccumulatedCopySizeLimit = maxBody
	return patch.ApplyWithOptions(data, options)
}
