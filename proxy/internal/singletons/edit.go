package singletons

import (
	"encoding/base64"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// Edit returns the copy as a create, an update or a patch leaves it. The API server cannot compute that, because
// it does not have the copy. So the result is neither validated nor defaulted, and an apply removes no field.
func (c *Copy) Edit(body []byte, contentType string) (*Copy, error) {
	body, codec, mediaType, err := apirequest.DecodeBody(body, contentType)
	if err != nil {
		return nil, err
	}
	if body, err = c.patched(body, types.PatchType(mediaType)); err != nil {
		return nil, apirequest.UnreadableBody(err)
	}
	if len(body) > apirequest.MaxBody {
		return nil, apirequest.TooLarge(fmt.Sprintf("the limit for a singleton is %d MiB", apirequest.MaxBody>>20))
	}
	object, err := Decode(body, codec)
	if err != nil {
		return nil, apirequest.UnreadableBody(err)
	}
	// Only the API server may set these fields, so they keep their values.
	object.SetGroupVersionKind(c.Object.GroupVersionKind())
	object.SetNamespace(c.Object.GetNamespace())
	object.SetName(c.Object.GetName())
	object.SetUID(c.Object.GetUID())
	object.SetResourceVersion(c.Object.GetResourceVersion())
	object.SetGeneration(c.Object.GetGeneration())
	object.SetCreationTimestamp(c.Object.GetCreationTimestamp())
	object.SetManagedFields(c.Object.GetManagedFields())
	if object.GetAPIVersion() == "v1" && object.GetKind() == "Secret" {
		err = foldStringData(object)
	}
	return &Copy{Object: object, Base: c.Base}, apirequest.UnreadableBody(err)
}

// patched applies a patch. Any other body is the whole object already.
func (c *Copy) patched(body []byte, patchType types.PatchType) ([]byte, error) {
	original, err := c.Object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	switch patchType {
	case types.JSONPatchType:
		patch, err := jsonpatch.DecodePatch(body)
		if err != nil {
			return nil, err
		}
		options := jsonpatch.NewApplyOptions()
		options.AccumulatedCopySizeLimit = apirequest.MaxBody
		return patch.ApplyWithOptions(original, options)
	case types.StrategicMergePatchType, types.ApplyYAMLPatchType:
		if c.Deleted {
			return body, nil
		}
		if typed, err := builtin().New(c.Object.GroupVersionKind()); err == nil {
			return strategicpatch.StrategicMergePatch(original, body, typed)
		}
		return jsonpatch.MergePatch(original, body)
	case types.MergePatchType:
		return jsonpatch.MergePatch(original, body)
	}
	return body, nil
}

// foldStringData moves a Secret's stringData into its data, as the API server does.
func foldStringData(secret *unstructured.Unstructured) error {
	texts, _, err := unstructured.NestedNullCoercingStringMap(secret.Object, "stringData")
	delete(secret.Object, "stringData")
	if err != nil {
		return errors.New("stringData must be a map of strings")
	}
	for key, text := range texts {
		if err := unstructured.SetNestedField(secret.Object, base64.StdEncoding.EncodeToString([]byte(text)), "data", key); err != nil {
			return errors.New("data must be a map")
		}
	}
	return nil
}
