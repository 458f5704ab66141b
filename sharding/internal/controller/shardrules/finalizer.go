package shardrules

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

const (
	finalizer = "shardgate.dev/proxies"

	addingFinalizer   inventory.Activity = "adding the finalizer"
	removingFinalizer inventory.Activity = "removing the assignments and the finalizer"
)

// syncFinalizer adds the finalizer. Once the ShardRules is being deleted and no proxy is left,
// it removes the assignments and then the finalizer.
func (s *syncer) syncFinalizer(ctx context.Context) (removed bool) {
	failures := s.inventory.Failures
	switch has := controllerutil.ContainsFinalizer(s.object, finalizer); {
	case s.object.DeletionTimestamp == nil && !has:
		failures.Report(addingFinalizer, s.editFinalizers(ctx, controllerutil.AddFinalizer))
	case s.object.DeletionTimestamp == nil:
		failures.Report(addingFinalizer, nil)
	case has:
		// The decision is final, since some assignments may be gone by the time that a late proxy starts.
		if s.cleaningUp = s.cleaningUp || s.unused(ctx); !s.cleaningUp || !s.inventory.Units.Stop() {
			return false
		}
		err := s.deleteAssignments(ctx)
		if err == nil {
			err = s.editFinalizers(ctx, controllerutil.RemoveFinalizer)
		}
		failures.Report(removingFinalizer, err)
		return err == nil
	}
	return false
}

// unused says whether no proxy is left, and none is to come. The Pods in spec.pods get one whenever they start.
func (s *syncer) unused(ctx context.Context) bool {
	// A proxy that restarts has no Lease for a moment.
	if len(s.object.Spec.Pods) > 0 || time.Since(s.inventory.Proxies.State().LastSeen) < proxylease.FenceAfter {
		return false
	}
	listed, _, err := listwatch.List(ctx, s.cluster.Leases(s.systemNamespace, s.object.Name), proxies.Read)
	return err == nil && len(listed) == 0
}

func (s *syncer) deleteAssignments(ctx context.Context) error {
	assignments, _, err := listwatch.List(ctx, s.cluster.Assignments(s.object.Name), cluster.Whole[*rules.ShardAssignment])
	if err != nil {
		return cluster.Remedy(err)
	}
	// If the finalizer was removed by hand, the listed assignments may be those of a new ShardRules with the same name.
	live := &rules.ShardRules{}
	if err := s.cluster.Get(ctx, client.ObjectKeyFromObject(s.object), live); err != nil || live.UID != s.object.UID {
		return client.IgnoreNotFound(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, assignment := range assignments {
		group.Go(func() error { return client.IgnoreNotFound(controller.DeleteVersion(ctx, s.cluster, assignment)) })
	}
	return cluster.Remedy(group.Wait())
}

func (s *syncer) editFinalizers(ctx context.Context, edit func(client.Object, string) bool) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	next := s.object.DeepCopy()
	edit(next, finalizer)
	err := s.cluster.Patch(ctx, next, client.MergeFromWithOptions(s.object, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		s.observe(next)
	} else if !controller.IsStale(err) {
		return cluster.Remedy(err)
	}
	return nil
}
