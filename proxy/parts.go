package proxy

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/fence"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/registration"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// parts is one proxy, put together.
type parts struct {
	Options
	metrics     *metrics.Metrics
	upstream    *upstream.Client
	assignments *assignments.Tracker
	resolver    *visibility.Resolver
	views       *view.Registry
	leases      *leases.Renamer
	fence       *fence.Fence
	member      *registration.Member
}

func assemble(options Options) (*parts, error) {
	p := &parts{Options: options, metrics: metrics.New(options.Rules, options.Shard)}
	config := upstream.WithTokenRotation(options.Config)
	config.QPS = -1 // a look-up stands in the way of a request that the client has already paced

	var err error
	if p.views, err = view.NewRegistry(options.Kubeconfig+".watches", func() { p.assignments.NotifyReportChanged() }, p.Log); err != nil {
		return nil, err
	}
	if p.resolver, err = visibility.New(config, p.views.Handovers.Changed, p.Log); err != nil {
		return nil, err
	}
	p.assignments = assignments.New(options.Shard, p.views.Handovers, func(links rules.Links) {
		p.resolver.Relink(links, p.assignments)
		p.views.ExpireAll()
	}, p.Log)

	if p.upstream, err = upstream.New(config); err != nil {
		return nil, err
	}
	p.leases = &leases.Renamer{Assignments: p.assignments}
	p.upstream.Dedicated, p.upstream.Multiplexed = p.leases.Wrap(p.upstream.Dedicated), p.leases.Wrap(p.upstream.Multiplexed)
	p.fence = &fence.Fence{Assignments: p.assignments, Resolver: p.resolver, Views: p.views.Objects, Upstream: p.upstream, Metrics: p.metrics, Log: p.Log}
	p.member, err = registration.New(registration.Options{
		Config: config, Rules: options.Rules, SystemNamespace: options.SystemNamespace, Assignments: p.assignments, Report: p.report, Log: p.Log,
	})
	return p, err
}

// The Lease has room for a sample of the splits. The metric counts them all.
const maxReportedSplits = 20

func (p *parts) report() proxylease.Report {
	report := p.assignments.Report()
	report.Watches, report.Acquired = p.views.Activity.Watches(), p.leases.Acquired()
	if operator := report.Operator; operator != nil {
		p.views.Activity.Describe(operator)
		p.leases.Describe(operator)
	}

	byObject := func(a, b proxylease.Split) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	splits := slices.Concat(p.views.Objects.Splits(), p.fence.Splits())
	slices.SortFunc(splits, byObject)
	splits = slices.CompactFunc(splits, func(a, b proxylease.Split) bool { return byObject(a, b) == 0 })
	p.metrics.Splits.Set(float64(len(splits)))
	report.Splits = splits[:min(len(splits), maxReportedSplits)]
	return report
}
