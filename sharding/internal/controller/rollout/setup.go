// Package rollout is the reconciler of ShardRollouts. It carries out what the pure package of the same name decides:
// it stores each rollout's status, runs its analyses, and has the units that it takes judged again. Start reading at reconciler.go.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Options configures the reconciler.
type Options struct {
	Cluster     *cluster.Cluster
	Inventories *inventory.Registry
	DefaultMode rules.ValidationMode
	// SystemNamespace holds the Secrets of analyses.
	SystemNamespace string
	Metrics         prometheus.Registerer
	Log             *slog.Logger
}

// Placements tells the other reconcilers where the rollouts put units.
type Placements interface {
	// WaitForSync returns once Override knows every rollout.
	WaitForSync(ctx context.Context) error
	Override(shardRules string) units.Override
	// Matchers returns the matches of the rollouts that may yet move a unit.
	Matchers(shardRules string) []*rules.Matcher
}

// SetUp adds the reconciler to a manager that has not started.
func SetUp(mgr manager.Manager, options Options) (Placements, error) {
	rollouts := newStore(mgr.GetAPIReader(), options.Log)
	// The manager has not started, so this neither waits nor keeps the context.
	informer, err := mgr.GetCache().GetInformer(context.Background(), &rules.ShardRollout{}, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, fmt.Errorf("watching ShardRollouts (%w): run `shardgate install`", err)
	}
	_, err = informer.AddEventHandler(rollouts.handler())

	confirm := func(ctx context.Context, rulesName string) error {
		return confirmRoots(ctx, options.Cluster, options.Inventories.Get(rulesName))
	}
	r := &reconciler{
		Options:  options,
		client:   mgr.GetClient(),
		live:     mgr.GetAPIReader(),
		events:   mgr.GetEventRecorder("shardgate"),
		store:    rollouts,
		analyses: newAnalyses(mgr.GetAPIReader(), options.SystemNamespace),
		metrics:  newMetrics(),
		unjudged: map[string]time.Time{},

		confirmations: &confirmations{confirm: confirm, ended: rollouts.wake, byRules: map[string]*confirmation{}},
	}
	changes := source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		go func() {
			if rollouts.WaitForSync(ctx) == nil {
				rollouts.notify(func(rulesName string) {
					queue.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: rulesName}})
				})
			}
		}()
		return nil
	})
	return rollouts, errors.Join(err, options.Metrics.Register(r.metrics), builder.ControllerManagedBy(mgr).
		Named("shardrollout").
		WatchesRawSource(changes).
		WithOptions(controller.Options{
			SkipNameValidation: new(true),
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](busyPoll, finishedPoll),
		}).
		Complete(r))
}
