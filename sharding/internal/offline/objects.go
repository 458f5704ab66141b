package offline

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

// FromObjects makes a fleet of the roots and the namespaces among the objects. No root has an assignment.
func FromObjects(shardRules *rules.ShardRules, objects []*unstructured.Unstructured) (*Fleet, error) {
	f, err := newFleet(shardRules)
	if err != nil {
		return nil, err
	}
	found := 0
	for _, root := range f.Policy.Operator.Roots {
		kind := f.Roots.AddKind(root.GroupKind)
		var roots []inventory.Object
		for _, object := range objects {
			if rules.GroupKind(object.GroupVersionKind().GroupKind()) != root.GroupKind {
				continue
			}
			kept, err := kind.Keep(object)
			if err != nil {
				return nil, err
			}
			kept.ResourceVersion = "1" // A manifest has none, and would look like a version that is known already.
			roots = append(roots, kept)
		}
		kind.Replace(roots)
		found += len(roots)
	}
	if found == 0 {
		return nil, errors.New("the input has none of its roots: add a file with the output of `kubectl get KIND -A -o yaml`")
	}
	f.Namespaces.Replace(namespacesAmong(objects))
	f.activate()
	return f, nil
}

// namespacesAmong includes those that the objects only live in. Each has the label that the API server would give it.
func namespacesAmong(objects []*unstructured.Unstructured) []cluster.Namespace {
	byName := map[string]cluster.Namespace{}
	for _, object := range objects {
		name, isNamespace := object.GetNamespace(), object.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Namespace")
		if isNamespace {
			name = object.GetName()
		}
		if _, known := byName[name]; !known && name != "" {
			byName[name] = cluster.Namespace{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}
		}
		if isNamespace && name != "" {
			maps.Copy(byName[name].Labels, object.GetLabels())
		}
	}
	return slices.Collect(maps.Values(byName))
}
