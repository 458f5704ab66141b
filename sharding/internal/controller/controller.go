// Package controller has what the reconcilers in its subpackages have in common. They are:
//
//   - shardrules puts a spec in force and writes the status. For each ShardRules it creates an inventory, and runs the next three over it.
//   - assignment judges units and writes their ShardAssignments.
//   - proxylease finds out from the proxies' Leases which drains are complete, and deletes the Leases of dead proxies.
//   - failover times the absence of operators, and paces the return of their units.
//   - rollout advances ShardRollouts.
//
// They share nothing but package inventory, which also tells each of them when there is work.
package controller

import (
	"context"
	"time"
	"unique"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Queue is the work queue of a controller that serves one ShardRules. Each ShardRules has its own
// queues and workers, so that a large or failing one does not hold up the others.
type Queue[Request comparable] struct {
	// handles stand for the requests, because a queue keeps for ever the room for the most that it has had, which is every root.
	handles priorityqueue.PriorityQueue[unique.Handle[Request]]
	name    string
}

// NewQueue returns a queue that retries a failed request after a delay which doubles from minDelay to maxDelay.
// The name is the value of the label "controller" in controller-runtime's metrics.
func NewQueue[Request comparable](name string, minDelay, maxDelay time.Duration) Queue[Request] {
	return Queue[Request]{name: name, handles: priorityqueue.New(name, func(options *priorityqueue.Opts[unique.Handle[Request]]) {
		options.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[unique.Handle[Request]](minDelay, maxDelay)
	})}
}

// Add queues a request, unless it is queued already.
func (q Queue[Request]) Add(request Request) { q.handles.Add(unique.Make(request)) }

// AddWithOpts is Add with a priority or a delay.
func (q Queue[Request]) AddWithOpts(options priorityqueue.AddOpts, request Request) {
	q.handles.AddWithOpts(options, unique.Make(request))
}

// NumRequeues counts the failures in a row of a request.
func (q Queue[Request]) NumRequeues(request Request) int {
	return q.handles.NumRequeues(unique.Make(request))
}

// ShutDown ends a queue that is not run.
func (q Queue[Request]) ShutDown() { q.handles.ShutDown() }

// Run passes the queue's requests to a reconciler. It returns when ctx has ended and the workers have stopped.
func (q Queue[Request]) Run(ctx context.Context, reconciler reconcile.TypedReconciler[Request], workers int) error {
	type handle = unique.Handle[Request]
	c, err := controller.NewTypedUnmanaged(q.name, controller.TypedOptions[handle]{
		Reconciler: reconcile.TypedFunc[handle](func(ctx context.Context, request handle) (reconcile.Result, error) {
			return reconciler.Reconcile(ctx, request.Value())
		}),
		MaxConcurrentReconciles: workers,
		NewQueue: func(string, workqueue.TypedRateLimiter[handle]) workqueue.TypedRateLimitingInterface[handle] {
			return q.handles
		},
		// A ShardRules that is deleted and created again uses the same name.
		SkipNameValidation: new(true),
		// A worker that panics may hold a claim on a unit, so the process must start again.
		RecoverPanic: new(false),
		// The reconcilers log a failure once, and not at each retry.
		Logger: logr.Discard(),
	})
	if err != nil {
		return err
	}
	return c.Start(ctx)
}
