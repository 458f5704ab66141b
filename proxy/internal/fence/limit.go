package fence

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/limits"
	"shardgate.dev/shardgate/rules"
)

// destructive are the resources whose deletes the breaker counts, besides roots. Pods and Jobs
// are not among them, because healthy operators delete those in every restart and after every task.
var destructive = []schema.GroupResource{
	volumeClaims, corev1.Resource("persistentvolumes"), secrets,
	appsv1.Resource("statefulsets"), appsv1.Resource("deployments"), appsv1.Resource("daemonsets"), appsv1.Resource("replicasets"),
	corev1.Resource("replicationcontrollers"),
	namespaces, definitions,
}

var namespaces = corev1.Resource("namespaces")

// pace delays a write that has been accepted, if the shard is over its rate. After a delay, the write
// is resolved and decided again. No Lease waits, since the rules may fail to list one that an operator leads by.
func (w *write) pace(ctx context.Context, in *intent) error {
	if w.GroupResource() == leases.Resource || w.config.Limits[w.Assignments.Shard()].WritesPerSecond == nil {
		return nil
	}
	guards := map[assignments.Ref]*assignments.Guard{}
	for _, root := range in.roots() {
		guards[root] = w.Assignments.RootState(root).Guard
	}
	if waited, err := w.Pacer.Wait(ctx); err != nil || !waited {
		return err
	}
	// A new guard shows that the unit has left and returned meanwhile. The write was then decided before another shard had its turn.
	for root, guard := range guards {
		if state := w.Assignments.RootState(root); state.Guard != nil && state.Guard != guard {
			return w.errorOf(*in, refuse(reasonHandover, w.Assignments.Shard(), "was given %s while this write was delayed", unitName(root, state)))
		}
	}
	if !w.deletes() { // A delete applies only to the version that was checked.
		w.stored, w.dryRunResult = nil, nil
	}
	var err error
	if *in, err = w.resolve(ctx); err != nil {
		return err
	}
	return w.decide(ctx, in)
}

// askBreaker has a destructive write counted, or refuses it. The reservation is nil for a write that does not count.
func (w *write) askBreaker(ctx context.Context, in intent) (*limits.Reservation, error) {
	limit, limited := w.Breaker.Limit()
	if !limited || !w.deletes() || w.submitted.dryRun || w.isForeignSingleton() || !w.isRoot() && !slices.Contains(destructive, w.GroupResource()) {
		return nil, nil
	}
	// A delete that cannot destroy anything must not trip the breaker. Operators often repeat one, because their cache lags.
	if err := w.Upstream.Authorize(ctx); err != nil {
		return nil, err
	}
	target, err := w.inspect(ctx)
	if err != nil {
		return nil, err
	}
	if target.absent {
		return nil, apierrors.NewNotFound(w.GroupResource(), w.name)
	}
	// What was read counts only if the delete is tied to that object, since another may take its name.
	next, pinned := breaker.Delete{Object: w.object().Reported().String()}, pin(w.submitted.deleteOptions.Preconditions, w.stored)
	next.TakesRoots = w.GroupResource() == namespaces || w.GroupResource() == definitions
	if pinned != nil && pinned.UID != nil {
		next.UID = string(*pinned.UID)
	}
	isTarget := next.UID != "" && next.UID == target.Metadata.UID
	if isTarget && target.Metadata.DeletionTimestamp != nil {
		return nil, nil
	}

	roots := in.roots()
	if in.isRoot {
		next.Root = new(roots[0].Value())
		if roots = nil; isTarget { // An operator may delete one root in cleaning up after another.
			if roots, err = w.graph.Roots(ctx, target.links); err != nil {
				return nil, err
			}
		}
	}
	deletedRoots, err := w.deletedAmong(ctx, roots)
	if err != nil {
		return nil, err
	}
	reserved, err := w.Breaker.Reserve(ctx, limit, next, deletedRoots)
	if _, tripped := errors.AsType[limits.TrippedError](err); tripped {
		return nil, w.errorOf(in, refuse(reasonBreaker, w.Assignments.Shard(), "may not delete this object: %v", err))
	} else if err != nil && ctx.Err() == nil {
		return nil, w.errorOf(in, refuse(reasonUncounted, w.Assignments.Shard(), "may not delete this object while its breaker cannot count the delete: %v", err))
	}
	return reserved, err
}

func (w *write) deletedAmong(ctx context.Context, roots []assignments.Ref) (deleted []rules.RootReference, err error) {
	for _, root := range roots {
		if isDeleted, err := w.graph.RootIsDeleted(ctx, root); err != nil {
			return nil, err
		} else if isDeleted {
			deleted = append(deleted, root.Value())
		}
	}
	return deleted, nil
}
