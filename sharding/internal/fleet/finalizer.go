package fleet

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
)

const finalizer = "shardgate.dev/proxies"

// keepFinalizer adds the finalizer. Once the rules are being deleted and no proxy is left,
// it removes the assignments and then the finalizer.
func (f *fleet) keepFinalizer(ctx context.Context) (removed bool) {
	object := f.latest()
	switch has := controllerutil.ContainsFinalizer(object, finalizer); {
	case object.DeletionTimestamp == nil && !has:
		f.outcome(addFinalizer)(f.editFinalizers(ctx, object, controllerutil.AddFinalizer))
	case object.DeletionTimestamp == nil:
		f.outcome(addFinalizer)(nil)
	case has && f.close(ctx):
		err := f.removeAssignments(ctx)
		if err == nil {
			err = f.editFinalizers(ctx, object, controllerutil.RemoveFinalizer)
		}
		f.outcome(cleanUp)(err)
		return err == nil
	}
	return false
}

// close stops the workers for good if no proxy is left, and says whether they are idle.
func (f *fleet) close(ctx context.Context) bool {
	f.mu.Lock()
	// A proxy that restarts has no Lease for a moment.
	closing, used := f.closing, time.Since(f.lastProxy) < proxylease.FenceAfter
	f.mu.Unlock()
	if !closing {
		if used {
			return false
		}
		proxies, _, err := cluster.List(ctx, f.cluster.Leases(f.systemNamespace, f.name), roster.Read)
		if err != nil || len(proxies) > 0 {
			return false
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closing = true
	return len(f.busy) == 0
}

func (f *fleet) removeAssignments(ctx context.Context) error {
	assignments, _, err := cluster.List(ctx, f.cluster.Assignments(f.name), cluster.Whole[*rules.ShardAssignment])
	if err != nil {
		return cluster.Remedy(err)
	}
	// The finalizer may have been removed by hand, and what was listed be a successor's.
	current := &rules.ShardRules{}
	if err := f.cluster.Get(ctx, client.ObjectKey{Name: f.name}, current); err != nil || current.UID != f.uid {
		return client.IgnoreNotFound(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, assignment := range assignments {
		group.Go(func() error { return client.IgnoreNotFound(f.deleteExactly(ctx, assignment)) })
	}
	return cluster.Remedy(group.Wait())
}

func (f *fleet) editFinalizers(ctx context.Context, object *rules.ShardRules, edit func(client.Object, string) bool) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	next := object.DeepCopy()
	edit(next, finalizer)
	err := f.cluster.Patch(ctx, next, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		f.observe(next)
	} else if !overtaken(err) {
		return cluster.Remedy(err)
	}
	return nil
}
