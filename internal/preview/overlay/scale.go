package overlay

import (
	"context"
	"net/http"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// scalePaths are the fields of an object that its Scale stands for.
type scalePaths struct{ wanted, actual, selector []string }

func (r *resources) scalePaths(ctx context.Context, resource *resource) (scalePaths, error) {
	if builtIn().Recognizes(resource.kind) {
		return scalePaths{[]string{"spec", "replicas"}, []string{"status", "replicas"}, []string{"spec", "selector"}}, nil
	}
	var definition apiextensionsv1.CustomResourceDefinition
	path := "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + resource.GroupResource().String()
	if err := r.upstream.decode(ctx, call{method: http.MethodGet, path: path}, &definition); err != nil {
		return scalePaths{}, err
	}
	split := func(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }
	for _, version := range definition.Spec.Versions {
		if version.Name == resource.Version && version.Subresources != nil && version.Subresources.Scale != nil {
			scale := version.Subresources.Scale
			paths := scalePaths{wanted: split(scale.SpecReplicasPath), actual: split(scale.StatusReplicasPath)}
			if scale.LabelSelectorPath != nil {
				paths.selector = split(*scale.LabelSelectorPath)
			}
			return paths, nil
		}
	}
	return scalePaths{}, errNotServed
}

func (p scalePaths) scaleOf(object *unstructured.Unstructured) *unstructured.Unstructured {
	wanted, _, _ := unstructured.NestedInt64(object.Object, p.wanted...)
	actual, _, _ := unstructured.NestedInt64(object.Object, p.actual...)
	scale := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "autoscaling/v1", "kind": "Scale",
		"spec":   map[string]any{"replicas": wanted},
		"status": map[string]any{"replicas": actual, "selector": p.selectorOf(object)},
	}}
	for _, field := range []string{"namespace", "name", "uid", "resourceVersion", "creationTimestamp"} {
		copyField(scale, object, "metadata", field)
	}
	return scale
}

// selectorOf reads text in a custom resource, labels in a ReplicationController, and a LabelSelector in the other kinds.
func (p scalePaths) selectorOf(object *unstructured.Unstructured) string {
	if text, found, _ := unstructured.NestedString(object.Object, p.selector...); found || p.selector == nil {
		return text
	}
	if set, found, _ := unstructured.NestedStringMap(object.Object, p.selector...); found {
		return labels.Set(set).String()
	}
	var selector metav1.LabelSelector
	fields, found, _ := unstructured.NestedMap(object.Object, p.selector...)
	if !found || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector) != nil {
		return ""
	}
	return metav1.FormatLabelSelector(&selector)
}

// scaled returns an object as a write to its Scale asks for it.
func (o *Overlay) scaled(ctx context.Context, req *request, shown *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	paths, err := o.resources.scalePaths(ctx, req.resource)
	if err != nil {
		return nil, err
	}
	scale, err := edited(req, paths.scaleOf(shown))
	if err != nil {
		return nil, err
	}
	replicas, _, err := unstructured.NestedInt64(scale.Object, "spec", "replicas")
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if err := checkIdentity(req, shown, scale); err != nil {
		return nil, err
	}
	wanted := shown.DeepCopy()
	return wanted, unstructured.SetNestedField(wanted.Object, replicas, paths.wanted...)
}
