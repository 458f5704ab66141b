package crdcheck

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/cli/manifest"
)

// Among returns the CRDs among the objects of a manifest. One that is given twice must be the same both times.
func Among(objects []*unstructured.Unstructured) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	var found []*crd
	for _, object := range objects {
		kind := object.GroupVersionKind()
		if kind.Group != apiextensionsv1.GroupName || kind.Kind != "CustomResourceDefinition" {
			continue
		}
		if kind.Version != apiextensionsv1.SchemeGroupVersion.Version {
			return nil, fmt.Errorf("CRD %s is an %s, which Kubernetes does not serve: use the operator's manifests for %s", object.GetName(), object.GetAPIVersion(), apiextensionsv1.SchemeGroupVersion)
		}
		next := &crd{}
		if err := manifest.Decode(object, next); err != nil {
			return nil, err
		}
		if next.Name == "" || len(next.Spec.Versions) == 0 {
			return nil, fmt.Errorf("CRD %q lacks its name or its versions: pass complete manifests, not patches", next.Name)
		}
		switch i := slices.IndexFunc(found, func(known *crd) bool { return known.Name == next.Name }); {
		case i < 0:
			found = append(found, next)
		case !equality.Semantic.DeepEqual(found[i].Spec, next.Spec):
			return nil, fmt.Errorf("CRD %s is given twice, with different contents: pass only that of the next version", next.Name)
		}
	}
	return found, nil
}
