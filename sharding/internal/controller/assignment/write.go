package assignment

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// apply makes the first write alone, and then the others together. The lead's assignment says where a unit is,
// so nothing else may be written if that one has changed.
func (r *Reconciler) apply(ctx context.Context, writes []write) error {
	if len(writes) == 0 {
		return nil
	}
	if err := r.write(ctx, writes[0]); err != nil {
		return err
	}
	var others errgroup.Group
	others.SetLimit(workers)
	for _, w := range writes[1:] {
		others.Go(func() error { return r.write(ctx, w) })
	}
	if err := others.Wait(); err != nil {
		return err
	}
	r.logWrites(writes)
	return nil
}

func (r *Reconciler) write(ctx context.Context, w write) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if w.liveUID != nil {
		if err := r.checkRoot(ctx, w.before.Spec.Root, *w.liveUID); err != nil {
			return cluster.Remedy(err)
		}
	}
	if w.after == nil {
		return cluster.Remedy(controller.DeleteVersion(ctx, r.Cluster, w.before)) // The watch takes it out of the inventory.
	}

	assignment := &rules.ShardAssignment{Spec: *w.after.DeepCopy()}
	var err error
	if w.before == nil {
		assignment.Name, assignment.Labels = rules.AssignmentName(r.inventory.Name, w.after.Root), map[string]string{rules.RulesLabel: r.inventory.Name}
		err = r.Cluster.Create(ctx, assignment)
	} else {
		w.before.ObjectMeta.DeepCopyInto(&assignment.ObjectMeta)
		// One empty entry clears the managedFields, which spares the API server and every proxy their upkeep.
		assignment.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		err = r.Cluster.Update(ctx, assignment)
	}
	if err != nil {
		return cluster.Remedy(err)
	}
	assignment.ManagedFields = nil
	r.inventory.Assignments.Wrote(assignment)
	return nil
}

// checkRoot fails unless a live read finds the root with this UID, or no root if the UID is empty.
func (r *Reconciler) checkRoot(ctx context.Context, ref rules.RootReference, want types.UID) error {
	live, err := r.readRoot(ctx, ref)
	if err == nil && live.UID != want {
		return controller.ErrWatchBehind
	}
	return err
}

// confirmRoots fails unless a live read finds each root at the version that is known.
func (r *Reconciler) confirmRoots(ctx context.Context, roots []*units.Root) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	for _, root := range roots {
		if live, err := r.readRoot(ctx, root.Ref); err != nil {
			return cluster.Remedy(err)
		} else if live.ResourceVersion != root.ResourceVersion {
			return controller.ErrWatchBehind
		}
	}
	return nil
}

// readRoot returns empty metadata if the root does not exist.
func (r *Reconciler) readRoot(ctx context.Context, ref rules.RootReference) (metav1.ObjectMeta, error) {
	// The kind is looked up afresh, since a version that is no longer served answers NotFound too.
	resource, err := r.Cluster.Find(ctx, ref.GroupKind)
	if err == nil {
		var root *metav1.PartialObjectMetadata
		if root, err = r.Cluster.Metadata(ctx, resource, ref.Namespace, ref.Name); root != nil {
			return root.ObjectMeta, nil
		}
	}
	if err != nil && !errors.Is(err, kinds.ErrNotInstalled) {
		return metav1.ObjectMeta{}, fmt.Errorf("reading %s: %w", ref, err)
	}
	return metav1.ObjectMeta{}, nil
}

// logWrites logs what a unit's writes did, and counts the handover that they ended, if any.
func (r *Reconciler) logWrites(writes []write) {
	for _, w := range writes {
		if w.after == nil {
			continue
		}
		attrs := []any{"root", w.after.Root.String(), "shard", w.after.Shard, "reason", w.after.Reason}
		switch {
		case w.before == nil || w.before.Spec.Shard == "" && w.after.Shard != "":
			r.Log.Info("assigned", attrs...)
		case w.before.Spec.Shard != w.after.Shard:
			var took time.Duration
			if since := w.before.Spec.Since; since != nil {
				took = max(time.Since(since.Time), 0)
			}
			r.metrics.countHandover(w.before.Spec.Shard, w.after.Shard, took)
			r.Log.Info("handed over", append(attrs, "from", w.before.Spec.Shard, "seconds", took.Seconds())...)
			return
		case w.before.Spec.Draining && !w.after.Draining:
			r.Log.Info("called off a handover", attrs...)
		}
	}
}
