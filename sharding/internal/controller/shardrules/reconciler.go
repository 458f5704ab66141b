// Package shardrules is the reconciler of ShardRules. For each one it keeps an inventory, and runs the reconcilers
// that work on it (this file). It decides which spec is in force (decision.go, edit.go), records that in the status with the
// Ready condition (status.go), and only then has units judged by it (sync.go).
package shardrules

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/inventory/watcher"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// workers bounds how many ShardRules are synced at once, and how many assignments are deleted at once.
const workers = 16

// Options configure the reconciler.
type Options struct {
	Cluster *cluster.Cluster
	// SystemNamespace holds the proxies' Leases.
	SystemNamespace string
	// Inventories is kept filled for the other reconcilers of the manager.
	Inventories *inventory.Registry
	// WaitForRollouts returns once all rollouts are known. No unit is judged before.
	WaitForRollouts func(context.Context) error
	// Override returns how the rollouts of a ShardRules place units now. It may return nil.
	Override func(shardRules string) units.Override
	// Matchers returns the matches of the rollouts of a ShardRules, whose expressions must be evaluated for each root.
	Matchers func(shardRules string) []*rules.Matcher
	// Reconcilers returns those that run over one inventory, for as long as its ShardRules exists.
	Reconcilers func(*inventory.Inventory, *slog.Logger) []manager.Runnable
	// Restored is called when etcd turns out to have been restored from a snapshot. It must stop the manager.
	Restored func(error)
	Metrics  prometheus.Registerer
	Log      *slog.Logger
}

type reconciler struct {
	Options
	cache  client.Reader
	events events.EventRecorder
	// queue is set before the first Reconcile.
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]

	mu      sync.Mutex // guards running
	running map[string]*instance
}

// instance is what runs for one ShardRules.
type instance struct {
	*syncer
	ctx     context.Context
	cancel  context.CancelFunc
	writers sync.WaitGroup
}

// SetUp adds the reconciler to a manager that has not started.
func SetUp(mgr manager.Manager, options Options) error {
	r := &reconciler{Options: options, cache: mgr.GetClient(), events: mgr.GetEventRecorder("shardgate"), running: map[string]*instance{}}
	if err := mgr.Add(manager.RunnableFunc(r.stopWithManager)); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&rules.ShardRules{}).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			r.queue = queue
			return nil
		})).
		WithOptions(runtimecontroller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](retryAfter, 5*retryAfter),
			RecoverPanic:            new(false), // A panic may leave the inventory half changed.
		}).
		Complete(r)
}

// Reconcile starts, stops or syncs the instance of a ShardRules.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cached := &rules.ShardRules{}
	if err := r.cache.Get(ctx, request.NamespacedName, cached); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	r.mu.Lock()
	running := r.running[request.Name]
	r.mu.Unlock()
	if running != nil && running.object.UID != cached.UID {
		r.stop(running) // Its assignments stay, so shards keep the units that they have.
		running = nil
	}
	if cached.UID == "" {
		return reconcile.Result{}, nil
	}
	if running == nil {
		if err := r.WaitForRollouts(ctx); err != nil {
			return reconcile.Result{}, err
		}
		// A new leader must not start from an older spec than its predecessor's, which the cache may hold.
		live := &rules.ShardRules{}
		if err := r.Cluster.Get(ctx, request.NamespacedName, live); err != nil || live.UID != cached.UID {
			return reconcile.Result{}, client.IgnoreNotFound(err) // If it has been replaced, an event will follow.
		}
		running = r.start(ctx, live)
	}
	result, err := running.sync(running.ctx, cached)
	if running.ctx.Err() != nil {
		return reconcile.Result{}, nil
	}
	return result, err
}

// start relies on the context of a Reconcile lasting as long as the controller does.
func (r *reconciler) start(ctx context.Context, object *rules.ShardRules) *instance {
	log := r.Log.With("rules", object.Name)
	inv := inventory.New(object.Name, log)
	s := &syncer{cluster: r.Cluster, systemNamespace: r.SystemNamespace, inventory: inv, gauges: newGauges(inv), log: log, events: r.events, object: object}
	s.countMoves = func(before, after *rules.Policy) inventory.Moves {
		return inv.Moves(before, after, r.Override(inv.Name))
	}
	s.rolloutMatchers = func() []*rules.Matcher { return r.Matchers(inv.Name) }
	s.splitRoots = map[rules.RootReference]splitRoot{}
	i := &instance{syncer: s}
	i.ctx, i.cancel = context.WithCancel(ctx)

	s.restored = func(what string) {
		i.cancel() // Writes stop at once, and not only when the manager has.
		r.Restored(fmt.Errorf("%w: %s went back to an earlier resourceVersion", resourceversion.ErrRestored, what))
	}
	s.throttle.Enqueue = func() { r.queue.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: inv.Name}}) }
	inv.Handlers.StatusChanged, inv.Handlers.Progressed = s.throttle.Soon, s.throttle.Now

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, runnable := range r.Reconcilers(inv, log) {
		i.writers.Go(func() {
			if err := runnable.Start(i.ctx); err != nil {
				inv.Failures.Report("starting a reconciler", err)
			}
		})
	}
	s.watcher = watcher.Start(i.ctx, r.Cluster, r.SystemNamespace, inv, func() { s.restored("the ShardAssignments") })
	r.Metrics.MustRegister(s.gauges)
	r.Inventories.Add(inv)
	r.running[inv.Name] = i
	return i
}

func (r *reconciler) stop(i *instance) {
	i.cancel()
	i.writers.Wait()
	r.Inventories.Remove(i.inventory)
	r.Metrics.Unregister(i.gauges)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, i.inventory.Name)
}

// stopWithManager keeps the manager from releasing the leader's Lease until no instance writes any more.
func (r *reconciler) stopWithManager(ctx context.Context) error {
	<-ctx.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, i := range r.running {
		i.cancel()
		i.writers.Wait()
	}
	return nil
}
