// Package rolloutctl carries out what package rollout decides: it stores each rollout's status,
// runs its analyses, and has the units that it takes judged again.
package rolloutctl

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
	"shardgate.dev/shardgate/sharding/internal/fleet"
)

// Options configures the reconciler.
type Options struct {
	DefaultMode rules.ValidationMode
	// SystemNamespace holds the Secrets of analyses.
	SystemNamespace string
	Metrics         prometheus.Registerer
	Log             *slog.Logger
}

// SetUp adds the reconciler to a manager that has not started, and makes fleets ask the rollouts about each unit.
func SetUp(mgr manager.Manager, fleets *fleet.Fleets, options Options) error {
	rollouts := newStore(mgr.GetAPIReader(), options.Log)
	// The manager has not started, so this neither waits nor keeps the context.
	informer, err := mgr.GetCache().GetInformer(context.Background(), &rules.ShardRollout{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watching ShardRollouts (%w): run `shardgate install`", err)
	}
	_, err = informer.AddEventHandler(rollouts.handler())
	fleets.Hook = rollouts

	r := &reconciler{
		Options:  options,
		client:   mgr.GetClient(),
		live:     mgr.GetAPIReader(),
		events:   mgr.GetEventRecorder("shardgate"),
		fleets:   fleets,
		store:    rollouts,
		attempts: newAttempts(mgr.GetAPIReader(), options.SystemNamespace),
		metrics:  newMetrics(),
		unjudged: map[string]time.Time{},

		confirmations: &confirmations{confirm: fleets.Confirm, ended: rollouts.wake, byRules: map[string]*confirmation{}},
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
	return errors.Join(err, options.Metrics.Register(r.metrics), builder.ControllerManagedBy(mgr).
		Named("shardrollout").
		WatchesRawSource(changes).
		WithOptions(controller.Options{
			SkipNameValidation: new(true),
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](busyPoll, finishedPoll),
		}).
		Complete(r))
}
