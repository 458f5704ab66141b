// Package registration announces a proxy to the controller through a Lease, and passes the configuration
// and the assignments to the proxy's Tracker.
//
// One writer depends on the order: the Lease is made first, and only then are the assignments listed, with
// a consistent read. A controller that stores a drain and then lists the Leases either finds this proxy and waits
// for it, or knows that the proxy will list the drain. If the Lease lapses, the controller may have stopped
// waiting, so every fence shuts until both steps have been done again. Start reading at joinAndFollow.
package registration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/rand"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/rules"
)

// Options says which proxy a Registration announces.
type Options struct {
	Config          *rest.Config
	Release         *upstream.Release
	Rules           string
	SystemNamespace string
	Assignments     *assignments.Tracker
	// Report returns what the next renewal writes into the Lease.
	Report func() proxylease.Report
	Log    *slog.Logger
}

// Registration is one proxy's Lease, and its watches of the ShardRules and the assignments.
type Registration struct {
	Options
	api       *rest.RESTClient
	leases    coordinationclient.LeaseInterface
	leaseName string
	holder    string
	lease     *coordinationv1.Lease // as the API server last returned it; nil until it has been created
	joined    chan struct{}
	joinOnce  sync.Once

	// highest notices a restore of etcd. There is one for each resource, since resourceVersions compare only within one.
	highest struct{ lease, rules, assignments resourceversion.Highest }
	// following is true from a list of the assignments until their watch breaks.
	following atomic.Bool
	// specShards is spec.shards, which has an order. The configuration's shards are sorted by name.
	specShards atomic.Pointer[[]rules.Shard]

	lastReadyMessage string // the ShardRules' Ready message that was last logged at start-up
}

// New returns a registration that has not yet joined. It makes no request.
func New(options Options) (*Registration, error) {
	scheme := runtime.NewScheme()
	if err := rules.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(options.Config)
	config.APIPath, config.GroupVersion = "/apis", &rules.GroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	coordination, err := coordinationclient.NewForConfig(options.Config)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It is only there for people who read the Lease.
	return &Registration{
		Options: options, api: api, leases: coordination.Leases(options.SystemNamespace), holder: host, joined: make(chan struct{}),
		// Each process has its own Lease, because that of a killed one must stay until its writes can no longer commit.
		leaseName: fmt.Sprintf("%s-%s-%s", options.Rules, options.Assignments.Shard(), rand.String(10)),
	}, nil
}

// Joined is closed once the assignments have been listed for the first time.
func (r *Registration) Joined() <-chan struct{} { return r.joined }

// ShardsByAge returns the configuration's shards from the oldest version to the newest, which is the order of the spec.
// Those that the spec no longer has come first. The proxy must have joined.
func (r *Registration) ShardsByAge() []string {
	spec := *r.specShards.Load()
	position := func(name string) int {
		return slices.IndexFunc(spec, func(shard rules.Shard) bool { return shard.Name == name })
	}
	return slices.SortedFunc(slices.Values(r.Assignments.Configuration().Shards), func(a, b string) int { return position(a) - position(b) })
}

// ShardsInUse returns the shards that have a unit or a proxy, as the stored status says at this moment.
func (r *Registration) ShardsInUse(ctx context.Context) ([]string, error) {
	var stored rules.ShardRules
	if err := r.api.Get().Resource("shardrules").Name(r.Rules).Do(ctx).Into(&stored); err != nil {
		// The cause is not wrapped, since a client would take its status for that of its own request.
		return nil, errors.New("reading the status of the rules: " + err.Error())
	}
	var inUse []string
	for _, shard := range stored.Status.Shards {
		if shard.Units > 0 || shard.LiveProxies > 0 {
			inUse = append(inUse, shard.Name)
		}
	}
	return inUse, nil
}

// Run joins, and joins again after each lapse, until ctx ends. It fails only if the first attempt does, or if etcd
// has been restored. After a restore only a new process will do: it reads everything afresh, and makes its operator do so too.
func (r *Registration) Run(ctx context.Context) error {
	if err := r.awaitConfiguration(ctx); err != nil {
		return err
	}
	for {
		err := r.joinAndFollow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if isRestored(err) {
			return fmt.Errorf("%w. Start this proxy again, as Kubernetes does for a sidecar", err)
		}
		select {
		case <-r.joined:
		default:
			return r.withRemedy(err)
		}
		r.Log.Warn("every fence is shut until the proxy has joined again", "cause", err)
		pause.For(ctx, retrySpacing)
	}
}

func isRestored(err error) bool { return errors.Is(err, resourceversion.ErrRestored) }

// joinAndFollow makes the Lease, lists, and then renews and watches. It returns when the Lease lapses.
func (r *Registration) joinAndFollow(ctx context.Context) error {
	joined, err := r.createLease(ctx)
	if err != nil {
		return err
	}
	defer r.Assignments.MarkLapsed()
	r.Assignments.LeaseRenewed(joined)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.keepRenewing(ctx, joined) })
	group.Go(func() error {
		defer r.following.Store(false)
		configuration, assignments := r.configurationFeed(), r.assignmentsFeed()
		configurationVersion, err := configuration.Load(ctx)
		if err != nil {
			return err
		}
		if r.Assignments.Configuration() == nil {
			return r.noSuchRules()
		}
		assignmentsVersion, err := assignments.Load(ctx)
		if err != nil {
			return err
		}
		r.Assignments.MarkSynced()
		r.joinOnce.Do(func() { close(r.joined) })
		group.Go(func() error { return configuration.Follow(ctx, configurationVersion, isRestored) })
		return assignments.Follow(ctx, assignmentsVersion, isRestored)
	})
	return group.Wait()
}

func (r *Registration) configurationFeed() listwatch.Feed[*rules.ShardRules, *rules.Configuration] {
	// A ShardRules that has been made anew has no configuration yet. The last one then stays in force, as it does after a deletion.
	configure := func(config *rules.Configuration) {
		if config != nil {
			r.Assignments.Configure(config)
		}
	}
	return listwatch.Feed[*rules.ShardRules, *rules.Configuration]{
		Source: r.source("shardrules", fields.OneTermEqualSelector("metadata.name", r.Rules)),
		Keep: func(stored *rules.ShardRules) (*rules.Configuration, error) {
			r.specShards.Store(&stored.Spec.Shards)
			r.Assignments.NoteSpec(stored.Spec.Handover)
			return stored.Status.Configuration, nil
		},
		Replace: func(all []*rules.Configuration, _ uint64) {
			for _, config := range all {
				configure(config)
			}
		},
		Put:         configure,
		Delete:      configure,
		Highest:     &r.highest.rules,
		Interrupted: func(cause error) { r.Log.Info("reading afresh", "resource", "shardrules", "cause", cause) },
	}
}

func (r *Registration) assignmentsFeed() listwatch.Feed[*rules.ShardAssignment, assignments.Assignment] {
	return listwatch.Feed[*rules.ShardAssignment, assignments.Assignment]{
		Source: r.source("shardassignments", fields.Everything()).Selecting(labels.Set{rules.RulesLabel: r.Rules}.String()).Preferring(r.listAssignmentsAtOnce),
		Keep: func(stored *rules.ShardAssignment) (assignments.Assignment, error) {
			return assignments.Reduce(stored), nil
		},
		Replace: func(all []assignments.Assignment, version uint64) {
			r.Assignments.Replace(all, version)
			r.following.Store(true)
			r.Assignments.NotifyReportChanged()
		},
		Put:     func(assignment assignments.Assignment) { r.Assignments.Apply(assignment, false) },
		Delete:  func(assignment assignments.Assignment) { r.Assignments.Apply(assignment, true) },
		Highest: &r.highest.assignments,
		Interrupted: func(cause error) {
			r.following.Store(false)
			r.Log.Info("reading afresh", "resource", "shardassignments", "cause", cause)
		},
	}
}

func (r *Registration) source(resource string, selector fields.Selector) listwatch.Source {
	client := cache.NewListWatchFromClient(r.api, resource, metav1.NamespaceAll, selector)
	return listwatch.NewSource(client.ListWithContext, client.WatchWithContext)
}
