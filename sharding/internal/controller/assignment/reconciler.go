// Package assignment is the reconciler of ShardAssignments. A request names a root. The reconciler claims the root's unit,
// works out the next writes (plan.go), makes them (write.go), and records the outcome in the inventory.
package assignment

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	workers = 16
	// lagRetries is how often something is retried, over about 2.5 s in all, before it counts as more than the lag of a watch.
	lagRetries = 9
)

var errNamespaceUnknown = errors.New("the watch has not delivered the root's namespace yet")

// Options are what a Reconciler needs besides its inventory.
type Options struct {
	Cluster *cluster.Cluster
	// Override returns how the rollouts of a ShardRules place units now. It may return nil.
	Override func(shardRules string) units.Override
	Metrics  prometheus.Registerer
	Log      *slog.Logger
}

// Reconciler serves one ShardRules.
type Reconciler struct {
	Options
	inventory *inventory.Inventory
	queue     controller.Queue[rules.RootReference]
	metrics   *metrics
}

// New returns a reconciler that collects work from the inventory, and does it once it is started.
func New(inv *inventory.Inventory, options Options) *Reconciler {
	r := &Reconciler{
		Options: options, inventory: inv, metrics: newMetrics(inv),
		queue: controller.NewQueue[rules.RootReference]("assignment/"+inv.Name, 5*time.Millisecond, 5*time.Second),
	}
	inv.Handlers.UnitChanged = func(ref rules.RootReference, priority inventory.Priority) {
		r.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(priority))}, ref)
	}
	return r
}

// Start runs the reconciler until ctx ends.
func (r *Reconciler) Start(ctx context.Context) error {
	if err := r.Metrics.Register(r.metrics); err != nil {
		return err
	}
	defer r.Metrics.Unregister(r.metrics)
	return r.queue.Run(ctx, r, workers)
}

// Reconcile takes the unit of a root one step towards where it belongs.
func (r *Reconciler) Reconcile(ctx context.Context, ref rules.RootReference) (reconcile.Result, error) {
	// A retry does not keep its priority, or units that keep failing would starve the others.
	result := reconcile.Result{Priority: new(int(inventory.PriorityNormal))}
	for first := true; ctx.Err() == nil; first = false {
		claim := r.inventory.Units.Claim(ref)
		if claim == nil {
			break
		}
		if missing := missingLookups(r.inventory, claim); len(missing) > 0 {
			claim.Abandon()
			r.inventory.Roots.WantLookup(missing...)
			// An answer queues only the root that it is about, which may have left the unit by then.
			result.RequeueAfter = time.Second
			break
		}
		if lacksNamespace(r.inventory, claim) && r.queue.NumRequeues(ref) < lagRetries {
			claim.Abandon()
			return result, errNamespaceUnknown
		}

		p := newPlan(r.inventory, claim, r.Override(r.inventory.Name))
		// Judging holds no lock, so the plan may be out of date already. A change of roots discards only one plan, or a unit
		// that changes all the time would never be assigned. That is safe, since each write is a compare-and-swap.
		if rulesChanged, rootsChanged := claim.Changed(); rulesChanged || rootsChanged && first || assignmentsChanged(r.inventory, claim) {
			claim.Abandon()
			continue
		}
		if len(claim.Members) == 0 {
			r.inventory.Assignments.ForgetLost(ref)
		}
		err := r.confirmRoots(ctx, p.confirm)
		if err == nil {
			err = r.apply(ctx, p.writes)
		}
		r.finish(claim, p, err)
		if err == nil {
			result.RequeueAfter = p.requeueAfter
		}
		return result, err
	}
	return result, nil
}

// finish records the unit as it is after the writes. After an error it is judged again, from whatever is known by then.
func (r *Reconciler) finish(claim *inventory.Claim, p plan, err error) {
	again := err != nil || p.requeueAfter > 0
	// A unit may be retried under any of its roots, so the queue's count for one root can stay low for ever.
	staleWrites := 0
	if controller.IsStale(err) {
		staleWrites = r.queue.NumRequeues(claim.Root) + 1
		if claim.Earlier != nil {
			staleWrites = claim.Earlier.StaleWrites + 1
		}
		if staleWrites <= lagRetries {
			err = nil
		}
	}
	if err != nil && (claim.Earlier == nil || claim.Earlier.WriteError == nil) {
		r.Log.Warn("cannot write an assignment", "root", claim.Root.String(), "error", err)
	}
	if len(claim.Members) == 0 {
		claim.Finish(nil, again)
		return
	}
	for i, member := range claim.Members {
		claim.Members[i].Assignment = r.inventory.Assignments.Get(member.Ref)
	}
	p.unit.Follow(claim.Members)
	shard := r.inventory.Proxies.Shard(p.unit.Shard)
	unwatched := len(shard.Watches) > 0 && !shard.Watched(p.unit.Reconciled)
	claim.Finish(&inventory.Record{Unit: p.unit, WriteError: err, StaleWrites: staleWrites, Unwatched: unwatched}, again)
}
