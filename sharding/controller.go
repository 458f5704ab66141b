// Package sharding is Shardgate's controller, and the questions that can be asked about its decisions.
package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	leases "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"shardgate.dev/shardgate/internal/admin"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller/assignment"
	"shardgate.dev/shardgate/sharding/internal/controller/failover"
	"shardgate.dev/shardgate/sharding/internal/controller/proxylease"
	"shardgate.dev/shardgate/sharding/internal/controller/rollout"
	"shardgate.dev/shardgate/sharding/internal/controller/shardrules"
	"shardgate.dev/shardgate/sharding/internal/election"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/placementserver"
)

// ControllerLease is the Lease, in the system namespace, through which controllers elect their leader.
const ControllerLease = "shardgate-controller"

// ControllerOptions configure RunController.
type ControllerOptions struct {
	// SystemNamespace holds the Leases of the controller and the proxies.
	SystemNamespace string
	// AdminListen, if not empty, is the address of /metrics, /healthz and /readyz.
	AdminListen string
	// DefaultValidationMode is auto or manual, for rollouts that name neither.
	DefaultValidationMode string
	// LeaseDuration is how long a silent leader is waited for. Default: 15s.
	LeaseDuration time.Duration
	// ProxyImage, if not empty, turns on the webhook that adds a proxy with this image to the Pods in spec.pods.
	ProxyImage string
	// WebhookListen is the address of that webhook. Default: :9443.
	WebhookListen string
	// WebhookURL is where the API server reaches the webhook. Default: the Service shardgate-controller.
	WebhookURL string
	// PlacementListen, if not empty, is where proxies that route admission calls ask which shard a new root will get.
	// They dial this very address, so it must have a host.
	PlacementListen string
	// Log defaults to slog's own default.
	Log *slog.Logger
}

// RunController serves every ShardRules while it leads. It returns nil when ctx ends, and an error if it is deposed
// or etcd has been restored from a snapshot.
func RunController(ctx context.Context, config *rest.Config, options ControllerOptions) error {
	options.LeaseDuration = cmp.Or(options.LeaseDuration, 15*time.Second)
	options.Log = cmp.Or(options.Log, slog.Default())
	// Any replica may set Ready to Unknown when no leader keeps the status up to date, so this client needs no election.
	unelected, err := cluster.New(config)
	if err != nil {
		return err
	}
	if err := shardrules.RetractStale(ctx, unelected); err != nil {
		options.Log.Warn("cannot check for statuses that are out of date", "error", err)
	}

	running, restored := context.WithCancelCause(ctx)
	defer restored(nil)
	err = runController(running, config, options, restored)
	cause := context.Cause(running)
	if !errors.Is(cause, resourceversion.ErrRestored) {
		return err
	}
	if err := shardrules.RetractRestored(ctx, unelected); err != nil {
		options.Log.Warn("cannot record the restore in the statuses", "error", err)
	}
	return fmt.Errorf("%w. Start the controller again, as Kubernetes does for a Pod", cause)
}

func runController(ctx context.Context, config *rest.Config, options ControllerOptions, restored func(error)) error {
	renewDeadline := options.LeaseDuration * 2 / 3
	lock, err := newLock(ctx, config, options, renewDeadline/2, restored)
	if err != nil {
		return err
	}
	config = rest.CopyConfig(config)
	config.Wrap(lock.WrapTransport)
	clients, err := cluster.New(config)
	if err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                              clients.Scheme(),
		Logger:                              logr.FromSlogHandler(options.Log.Handler()),
		Metrics:                             metricsserver.Options{BindAddress: "0"},
		LeaderElection:                      true,
		LeaderElectionID:                    ControllerLease,
		LeaderElectionResourceLockInterface: lock,
		LeaderElectionReleaseOnCancel:       true,
		LeaseDuration:                       &options.LeaseDuration,
		RenewDeadline:                       &renewDeadline,
		RetryPeriod:                         new(options.LeaseDuration / 15),
	})
	if err != nil {
		return fmt.Errorf("setting up the controller: %w", err)
	}

	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	libraries := admin.LibraryMetrics("rest_client_", "controller_runtime_", "workqueue_", "leader_election_")
	if err := setUpReconcilers(ctx, mgr, clients, metrics, options, restored); err != nil {
		return err
	}

	ready, err := setUpPodWebhook(ctx, mgr, clients, options)
	if err != nil {
		return err
	}

	options.Log.Info("starting the controller", "program", config.UserAgent)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return mgr.Start(ctx) })
	// A replica that stands by is ready too, or a rolling update could never replace the leader.
	group.Go(func() error {
		return admin.Serve(ctx, options.AdminListen, prometheus.Gatherers{metrics, libraries}, ready, options.Log)
	})
	return group.Wait()
}

// setUpReconcilers adds the reconcilers to the manager. Package controller says how they divide the work.
func setUpReconcilers(ctx context.Context, mgr manager.Manager, clients *cluster.Cluster, metrics prometheus.Registerer, options ControllerOptions, restored func(error)) error {
	inventories := &inventory.Registry{}
	rollouts, err := rollout.SetUp(mgr, rollout.Options{
		Cluster:         clients,
		Inventories:     inventories,
		DefaultMode:     rules.ValidationMode(options.DefaultValidationMode),
		SystemNamespace: options.SystemNamespace,
		Metrics:         metrics,
		Log:             options.Log,
	})
	if err != nil {
		return err
	}
	if options.PlacementListen != "" {
		if err := placementserver.SetUp(ctx, mgr, placementserver.Options{
			Listen: options.PlacementListen, SystemNamespace: options.SystemNamespace,
			Cluster: clients, Inventories: inventories, Override: rollouts.Override, Log: options.Log,
		}); err != nil {
			return err
		}
	}
	return shardrules.SetUp(mgr, shardrules.Options{
		Cluster:         clients,
		SystemNamespace: options.SystemNamespace,
		Inventories:     inventories,
		WaitForRollouts: rollouts.WaitForSync,
		Override:        rollouts.Override,
		Matchers:        rollouts.Matchers,
		Reconcilers: func(inv *inventory.Inventory, log *slog.Logger) []manager.Runnable {
			return []manager.Runnable{
				assignment.New(inv, assignment.Options{Cluster: clients, Override: rollouts.Override, Metrics: metrics, Log: log}),
				proxylease.New(inv, proxylease.Options{Cluster: clients, SystemNamespace: options.SystemNamespace, Log: log}),
				failover.New(inv),
			}
		},
		Restored: restored,
		Metrics:  metrics,
		Log:      options.Log,
	})
}

func newLock(ctx context.Context, config *rest.Config, options ControllerOptions, timeout time.Duration, restored func(error)) (*election.Lock, error) {
	config = rest.CopyConfig(config)
	config.Timeout = max(timeout, 2*time.Second)
	client, err := leases.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	name := metav1.ObjectMeta{Namespace: options.SystemNamespace, Name: ControllerLease}

	// Leader election would retry for ever if the namespace or the permission is missing.
	_, err = client.Leases(name.Namespace).Create(ctx, &coordinationv1.Lease{ObjectMeta: name}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("namespace %s does not exist: run `shardgate install`, or name another with --system-namespace", name.Namespace)
	} else if apierrors.IsForbidden(err) {
		return nil, cluster.Remedy(err)
	}

	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	identity := resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}
	lock := &resourcelock.LeaseLock{LeaseMeta: name, Client: election.NoticeRestore(client.Leases(name.Namespace), restored), LockConfig: identity}
	return &election.Lock{Interface: lock, Duration: options.LeaseDuration}, nil
}
