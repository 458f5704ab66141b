// Package registration keeps a proxy's Lease alive and its ledger fed, in the order that one writer depends on:
// the Lease first, then a consistent read, and both again after any lapse.
package registration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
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
	"shardgate.dev/shardgate/rules"
)

// Options says what a Member serves.
type Options struct {
	Config          *rest.Config
	Rules           string
	SystemNamespace string
	Assignments     *assignments.Tracker
	Report          func() proxylease.Report
	Log             *slog.Logger
}

// Member is one proxy's presence in the cluster.
type Member struct {
	Options
	api       *rest.RESTClient
	leases    coordinationclient.LeaseInterface
	leaseName string
	holder    string
	lease     *coordinationv1.Lease
	joined    chan struct{}
	joinOnce  sync.Once

	// highest shows when etcd has been restored. Versions compare only within a resource.
	highest struct{ lease, rules, assignments resourceversion.Highest }
	// following is true from a list of the assignments until their watch breaks.
	following atomic.Bool

	lastObstacle string // so that each is logged once
}

// New returns a member that has not yet joined.
func New(options Options) (*Member, error) {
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
	host, _ := os.Hostname() // only for people who read the Lease
	return &Member{
		Options: options, api: api, leases: coordination.Leases(options.SystemNamespace), holder: host, joined: make(chan struct{}),
		// A name per process: the Lease of one that was killed must stand until its writes are over.
		leaseName: fmt.Sprintf("%s-%s-%s", options.Rules, options.Assignments.Shard(), rand.String(10)),
	}, nil
}

// Joined is closed once the ledger has been filled for the first time.
func (m *Member) Joined() <-chan struct{} { return m.joined }

// Run follows the controller until ctx ends. It fails only if the proxy cannot start, or etcd has been restored.
// A new process then reads everything afresh, and makes its operator do so too.
func (m *Member) Run(ctx context.Context) error {
	if err := m.awaitConfiguration(ctx); err != nil {
		return err
	}
	for {
		err := m.serveTerm(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if isRestored(err) {
			return fmt.Errorf("%w. Start this proxy again, as Kubernetes does for a sidecar", err)
		}
		select {
		case <-m.joined:
		default:
			return m.explain(err)
		}
		m.Log.Warn("every fence is shut until the proxy has joined again", "cause", err)
		pause.For(ctx, retrySpacing)
	}
}

func isRestored(err error) bool { return errors.Is(err, resourceversion.ErrRestored) }

// serveTerm lasts from joining to the next lapse.
func (m *Member) serveTerm(ctx context.Context) error {
	joined, err := m.join(ctx)
	if err != nil {
		return err
	}
	defer m.Assignments.Lapse()
	m.Assignments.Renewed(joined)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.keepAlive(ctx, joined) })
	group.Go(func() error {
		configuration, assignments := m.configuration(), m.assignments()
		configurationVersion, err := configuration.List(ctx)
		if err != nil {
			return err
		}
		if m.Assignments.Configuration() == nil {
			return m.noSuchRules()
		}
		assignmentsVersion, err := assignments.List(ctx)
		if err != nil {
			return err
		}
		m.Assignments.Joined()
		m.joinOnce.Do(func() { close(m.joined) })
		group.Go(func() error {
			return configuration.Keep(ctx, configurationVersion, isRestored, m.Log.With("resource", "shardrules"))
		})
		return assignments.Keep(ctx, assignmentsVersion, isRestored, m.Log.With("resource", "shardassignments"))
	})
	return group.Wait()
}

func (m *Member) configuration() listwatch.Source[*rules.ShardRules, *rules.Configuration] {
	// With the rules deleted or made anew there is none, and the last one stays in force.
	apply := func(config *rules.Configuration, _ bool) {
		if config != nil {
			m.Assignments.Configure(config)
		}
	}
	return listwatch.Source[*rules.ShardRules, *rules.Configuration]{
		From:    cache.NewListWatchFromClient(m.api, "shardrules", "", fields.OneTermEqualSelector("metadata.name", m.Rules)),
		Reduce:  func(stored *rules.ShardRules) *rules.Configuration { return stored.Status.Configuration },
		Apply:   apply,
		Highest: &m.highest.rules,
		Replace: func(all []*rules.Configuration, _ string) {
			for _, config := range all {
				apply(config, false)
			}
		},
	}
}

func (m *Member) assignments() listwatch.Source[*rules.ShardAssignment, assignments.Assignment] {
	return listwatch.Source[*rules.ShardAssignment, assignments.Assignment]{
		From: cache.NewFilteredListWatchFromClient(m.api, "shardassignments", "", func(options *metav1.ListOptions) {
			options.LabelSelector = labels.Set{rules.RulesLabel: m.Rules}.String()
		}),
		Reduce: assignments.Reduce, Apply: m.Assignments.Apply, Highest: &m.highest.assignments,
		Replace: func(all []assignments.Assignment, version string) {
			m.Assignments.Replace(all, version)
			m.following.Store(true)
			m.Assignments.Announce()
		},
		Interrupted: func() { m.following.Store(false) },
	}
}
