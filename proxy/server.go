package proxy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/admission"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/fence"
	"shardgate.dev/shardgate/proxy/internal/gaps"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/limits"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/registration"
	"shardgate.dev/shardgate/proxy/internal/restart"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// server is one proxy, with all its components.
type server struct {
	Options
	metrics      *metrics.Metrics
	upstream     *upstream.Client
	assignments  *assignments.Tracker
	resolver     *visibility.Resolver
	views        *view.Registry
	leases       *leases.Renamer
	fence        *fence.Fence
	reads        *view.Server
	registration *registration.Registration
	restarter    *restart.Restarter
	// admission is nil unless the proxy routes admission calls.
	admission       *admission.Server
	admissionReport atomic.Pointer[proxylease.Admission]
}

// newServer wires the components together. It makes no request.
func newServer(ctx context.Context, options Options) (*server, error) {
	s := &server{Options: options, metrics: metrics.New(options.Rules, options.Shard)}
	config := upstream.WithTokenRotation(options.Config)
	config.QPS = -1 // Look-ups are not rate limited: each delays a request that the client has already paced.

	var err error
	if s.views, err = view.NewRegistry(options.Kubeconfig+".watches", func() { s.assignments.NotifyReportChanged() }, s.Log); err != nil {
		return nil, err
	}
	if s.resolver, err = visibility.New(config, s.views.Handovers.Changed, s.Log); err != nil {
		return nil, err
	}
	s.assignments = assignments.New(options.Shard, s.views.Handovers, func(links rules.Links) {
		s.resolver.Relink(links, s.assignments)
		s.views.ExpireAll()
	}, s.Log)
	if err := s.prepareRestarts(); err != nil {
		return nil, err
	}

	if s.upstream, err = upstream.New(config); err != nil {
		return nil, err
	}
	// Leader leases are renamed in the transports, so that reads and the fence deal only in the client's names.
	s.leases = &leases.Renamer{Assignments: s.assignments}
	s.upstream.Dedicated, s.upstream.Multiplexed = s.leases.Wrap(s.upstream.Dedicated), s.leases.Wrap(s.upstream.Multiplexed)
	peers := leases.NewPeers(options.Rules, options.Shard)
	s.upstream.Dedicated, s.upstream.Multiplexed = peers.Wrap(s.upstream.Dedicated), peers.Wrap(s.upstream.Multiplexed)
	coordination, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	s.fence = &fence.Fence{
		Assignments: s.assignments, Resolver: s.resolver, Views: s.views.Objects, Upstream: s.upstream, Metrics: s.metrics, Log: s.Log,
		Breaker:  limits.NewBreaker(options.Rules, coordination.Leases(options.SystemNamespace), s.assignments, s.metrics, s.Log),
		Pacer:    limits.NewPacer(s.assignments, s.metrics),
		Rewrites: gaps.NewRewrites(s.assignments), ShardsByAge: func() []string { return s.registration.ShardsByAge() },
		ShardsInUse: func(ctx context.Context) ([]string, error) { return s.registration.ShardsInUse(ctx) },
	}

	// Reads show the shard's copies of singletons, and its frozen ConfigMaps. The fence must see the stored objects.
	withCopies := *s.upstream
	if options.FrozenConfigMaps != "" {
		frozen, err := singletons.LoadFrozen(options.FrozenConfigMaps)
		if err != nil {
			return nil, fmt.Errorf("reading the frozen ConfigMaps: %w", err)
		}
		withCopies.Dedicated, withCopies.Multiplexed = frozen.Wrap(withCopies.Dedicated), frozen.Wrap(withCopies.Multiplexed)
	}
	withCopies.Dedicated = s.fence.Singletons.Wrap(withCopies.Dedicated, s.assignments)
	release := &upstream.Release{Transport: s.upstream.Multiplexed}
	s.reads = &view.Server{Registry: s.views, Resolver: s.resolver, Assignments: s.assignments, Upstream: &withCopies, Release: release, Metrics: s.metrics, Log: s.Log}
	if s.reads.HiddenReads, err = gaps.NewHiddenReads(config, s.assignments, s.views.Activity.Watches, s.metrics, s.Log); err != nil {
		return nil, err
	}

	s.registration, err = registration.New(registration.Options{
		Config: config, Release: release, Rules: options.Rules, SystemNamespace: options.SystemNamespace, Assignments: s.assignments, Report: s.report, Log: s.Log,
	})
	if err != nil {
		return nil, err
	}
	return s, s.listenForAdmission(ctx, config)
}

func (s *server) close() {
	if s.admission != nil {
		s.admission.Close()
	}
	s.views.Close()
	s.assignments.Close()
	s.resolver.Close()
}

// maxReportedSplits keeps the proxy Lease small. The metric counts all splits.
const maxReportedSplits = 20

// report collects what the proxy tells the controller in its Lease.
func (s *server) report() proxylease.Report {
	follows := s.assignments.Restarts() // It is read first, so that it holds for every drain that the report acknowledges.
	report := s.assignments.Report()
	report.Watches, report.Acquired = s.views.Activity.Watches(), s.leases.Acquired()
	report.Admission = s.admissionReport.Load()
	report.Features = append(report.Features, proxylease.FeatureLimits, proxylease.FeatureLargeUnits)
	report.Breaker, report.Refusals = s.fence.Breaker.Report(), s.fence.Refusals()
	report.Rewrites, report.HiddenReads = s.fence.Rewrites.Report(), s.reads.HiddenReads.Report()
	report.Restart = s.restarter.Report(follows)
	if operator := report.Operator; operator != nil {
		s.views.Activity.Describe(operator)
		s.leases.Describe(operator)
	}

	byObject := func(a, b proxylease.Split) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	splits := slices.Concat(s.views.Objects.Splits(), s.fence.Splits())
	slices.SortFunc(splits, byObject)
	splits = slices.CompactFunc(splits, func(a, b proxylease.Split) bool { return byObject(a, b) == 0 })
	s.metrics.Splits.Set(float64(len(splits)))
	report.Splits = splits[:min(len(splits), maxReportedSplits)]
	return report
}
