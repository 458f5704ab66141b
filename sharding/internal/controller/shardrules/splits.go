package shardrules

import (
	"context"
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	maxSplitsShown = 10
	// splitRootLasts is how long the roots of a split object are kept, so that a status does not cost a read of each.
	splitRootLasts = 10 * time.Second
	// readSplitRootsWithin is short, because the status and the next edit wait meanwhile, and the reads give only a hint.
	readSplitRootsWithin = time.Second
)

// splitRoot is a root that a split object links to. The inventory does not keep the fields of roots.
type splitRoot struct {
	fields map[string]any
	err    error
	read   time.Time
}

// describeSplits returns the value of status.splits.
func (s *syncer) describeSplits(ctx context.Context, now state) (splits []string) {
	ctx, cancel := context.WithTimeout(ctx, readSplitRootsWithin)
	defer cancel()
	maps.DeleteFunc(s.splitRoots, func(_ rules.RootReference, root splitRoot) bool { return time.Since(root.read) > splitRootLasts })
	fieldsOf := func(ref rules.RootReference) (map[string]any, error) {
		root, known := s.splitRoots[ref]
		if resource := now.kinds[ref.GroupKind].Resource; !known && resource != nil && s.inventory.Roots.Has(ref) {
			object, err := s.cluster.Root(ctx, *resource, ref)
			if root = (splitRoot{err: client.IgnoreNotFound(err), read: time.Now()}); err == nil {
				root.fields = object.Object
			}
			s.splitRoots[ref] = root
		}
		return root.fields, root.err
	}

	rootsOf := map[string][]rules.RootReference{}
	for _, shard := range slices.Sorted(maps.Keys(now.proxies.Live)) {
		for object, split := range s.inventory.Splits(shard) {
			rootsOf[object] = split.Roots
		}
	}
	for _, object := range slices.Sorted(maps.Keys(rootsOf))[:min(len(rootsOf), maxSplitsShown)] {
		splits = append(splits, object+" "+units.DescribeSplit(rootsOf[object], s.inventory.Assignments.Get, fieldsOf))
	}
	return splits
}
