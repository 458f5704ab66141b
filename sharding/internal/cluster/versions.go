package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
)

// Versions is the resourceVersion of every root of a kind, at one moment.
type Versions struct {
	Roots map[rules.RootReference]uint64
	// At is the resourceVersion of the list.
	At uint64
}

// Versions makes a consistent read of the roots' metadata alone.
func (c *Cluster) Versions(ctx context.Context, kind rules.GroupKind, resource Resource) (Versions, error) {
	source := Source{list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(resource.GroupVersionResource).List(ctx, options)
	}}
	roots := map[rules.RootReference]uint64{}
	_, at, err := List(ctx, source, func(root *metav1.PartialObjectMetadata) (struct{}, error) {
		roots[rules.RootReference{GroupKind: kind, Namespace: root.Namespace, Name: root.Name}] = resourceversion.Parse(root.ResourceVersion)
		return struct{}{}, nil
	})
	return Versions{Roots: roots, At: resourceversion.Parse(at)}, err
}
