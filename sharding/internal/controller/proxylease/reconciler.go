// Package proxylease is the reconciler of the proxies' Leases. It releases the drains that the proxies have acknowledged
// (drains.go), catches reports from before a restore of etcd (restore.go), and deletes the Leases of dead proxies.
package proxylease

import (
	"context"
	"log/slog"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

const (
	// readGap is the pause between two live reads for one task. It lets work gather, so that one read serves much of it.
	readGap = 100 * time.Millisecond
	// resyncEvery is how often a task looks for what no event tells, such as a Lease that is no longer renewed.
	resyncEvery = proxylease.RenewEvery / 4
)

// task is the reconciler's request. It does not name a Lease, because a drain is decided from all Leases together.
// Each task has a worker, so that one which waits for the API server does not delay the others.
type task inventory.Activity

const (
	releaseFromWatch task = "reading the proxies' reports"
	releaseFromList  task = "listing the proxies' Leases"
	checkReports     task = "checking the proxies' reports"
	deleteSilent     task = "deleting a silent proxy's Lease"

	workers = 4
)

// Options are what a Reconciler needs besides its inventory.
type Options struct {
	Cluster *cluster.Cluster
	// SystemNamespace holds the Leases.
	SystemNamespace string
	Log             *slog.Logger
}

// Reconciler serves one ShardRules.
type Reconciler struct {
	Options
	inventory     *inventory.Inventory
	queue         controller.Queue[task]
	lists, checks controller.Throttle
	// podChecks has when each Pod was last looked for. Only the task deleteSilent uses it.
	podChecks map[string]time.Time
}

// New returns a reconciler that collects work from the inventory, and does it once it is started.
func New(inv *inventory.Inventory, options Options) *Reconciler {
	r := &Reconciler{Options: options, inventory: inv, queue: controller.NewQueue[task]("proxylease/"+inv.Name, readGap, resyncEvery)}
	r.podChecks = map[string]time.Time{}
	r.lists.Enqueue = func() { r.queue.Add(releaseFromList) }
	r.checks.Enqueue = func() { r.queue.Add(checkReports) }
	inv.Handlers.DrainStarted = r.lists.Soon
	inv.Handlers.LeasesChanged = func() {
		r.queue.Add(releaseFromWatch)
		r.lists.Soon()
		r.checks.Soon()
	}
	return r
}

// Start runs the reconciler until ctx ends.
func (r *Reconciler) Start(ctx context.Context) error {
	r.queue.Add(deleteSilent)
	return r.queue.Run(ctx, r, workers)
}

// Reconcile does one task, and reports a failure in the status of the ShardRules.
func (r *Reconciler) Reconcile(ctx context.Context, t task) (result reconcile.Result, err error) {
	switch t {
	case releaseFromWatch:
		r.releaseFromWatch()
	case releaseFromList:
		if wait := r.lists.Remaining(); wait > 0 {
			return reconcile.Result{RequeueAfter: wait}, nil
		}
		result, err = r.releaseFromList(ctx)
	case checkReports:
		if wait := r.checks.Remaining(); wait > 0 {
			return reconcile.Result{RequeueAfter: wait}, nil
		}
		err = r.checkReports(ctx)
	case deleteSilent:
		result, err = r.deleteSilent(ctx)
	}
	r.inventory.Failures.Report(inventory.Activity(t), cluster.Remedy(err))
	return result, err
}

// deleteSilent notices proxies that have stopped renewing, and deletes their Leases once they can have no write in flight.
func (r *Reconciler) deleteSilent(ctx context.Context) (reconcile.Result, error) {
	r.inventory.Proxies.Expire()
	var failure error
	all := r.inventory.Proxies.State().All
	for _, lease := range all.Silent(time.Now()) {
		if !r.mayWaitOut(ctx, all, all[lease.Name]) {
			continue
		}
		if err := controller.DeleteVersion(ctx, r.Cluster, lease); err == nil {
			r.Log.Warn("waited out a silent proxy", "lease", lease.Name, "shard", lease.Labels[proxylease.ShardLabel])
		} else if !controller.IsStale(err) {
			failure = err
		}
	}
	if failure != nil {
		return reconcile.Result{}, failure
	}
	return reconcile.Result{RequeueAfter: resyncEvery}, nil
}
