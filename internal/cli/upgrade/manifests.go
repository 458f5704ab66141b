package upgrade

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/upgraderecord"
)

// Manifests returns the objects to commit to Git, and the names of those to take out of it. It has no Secret.
func (p *Plan) Manifests(ctx context.Context) (commit []*unstructured.Unstructured, obsolete []string, _ error) {
	for _, check := range p.beforePrinting {
		if err := check(ctx); err != nil {
			return nil, nil, fmt.Errorf("the manifests are not safe to apply yet: %w", err)
		}
	}
	for _, object := range p.manifests {
		if object.GetKind() != "Secret" {
			commit = append(commit, object)
		}
	}
	return commit, p.obsolete, nil
}

// manifestsOf returns objects without what the API server, a controller or a command keeps on them.
func (c Cluster) manifestsOf(objects ...client.Object) ([]*unstructured.Unstructured, error) {
	var manifests []*unstructured.Unstructured
	for _, object := range objects {
		kind, err := c.GroupVersionKindFor(object)
		if err != nil {
			return nil, err
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		delete(fields, "metadata")
		// An approval is for one edit in one cluster. From Git, a sync would keep undoing the later ones.
		unstructured.RemoveNestedField(fields, "spec", "approvedGeneration")
		manifest := &unstructured.Unstructured{Object: fields}
		manifest.SetGroupVersionKind(kind)
		manifest.SetNamespace(object.GetNamespace())
		manifest.SetName(object.GetName())
		manifest.SetLabels(object.GetLabels())
		manifest.SetAnnotations(without(object.GetAnnotations(), isBookkeeping))
		manifests = append(manifests, manifest)
	}
	return manifests, nil
}

func isBookkeeping(annotation string) bool {
	return annotation == upgraderecord.Annotation || annotation == corev1.LastAppliedConfigAnnotation || annotation == revisionAnnotation
}

// without returns the labels or annotations that remain when some are dropped, or nil if none does.
func without(entries map[string]string, drop func(key string) bool) (kept map[string]string) {
	for key, value := range entries {
		if drop(key) {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}
