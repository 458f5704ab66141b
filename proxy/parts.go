package proxy

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/internal/member"
	"shardgate.dev/shardgate/proxy/internal/directory"
	"shardgate.dev/shardgate/proxy/internal/fence"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/ledger"
	"shardgate.dev/shardgate/proxy/internal/membership"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
	"shardgate.dev/shardgate/rules"
)

// parts is one proxy, put together.
type parts struct {
	Options
	metrics   *metrics.Metrics
	upstream  *upstream.Client
	ledger    *ledger.Ledger
	directory *directory.Directory
	views     *view.Registry
	leases    *leases.Renamer
	fence     *fence.Fence
	member    *membership.Member
}

func assemble(options Options) (*parts, error) {
	p := &parts{Options: options, metrics: metrics.New(options.Rules, options.Shard)}
	config := upstream.WithTokenRotation(options.Config)
	config.QPS = -1 // a look-up stands in the way of a request that the client has already paced

	var err error
	if p.views, err = view.NewRegistry(options.Kubeconfig+".watches", func() { p.ledger.Announce() }, p.Log); err != nil {
		return nil, err
	}
	if p.directory, err = directory.New(config, p.views.Changed, p.Log); err != nil {
		return nil, err
	}
	p.ledger = ledger.New(options.Shard, p.views, func(links rules.Links) {
		p.directory.Relink(links, p.ledger)
		p.views.Reset()
	}, p.Log)

	if p.upstream, err = upstream.New(config); err != nil {
		return nil, err
	}
	p.leases = &leases.Renamer{Ledger: p.ledger}
	p.upstream.Dedicated, p.upstream.Multiplexed = p.leases.Wrap(p.upstream.Dedicated), p.leases.Wrap(p.upstream.Multiplexed)
	p.fence = &fence.Fence{Ledger: p.ledger, Directory: p.directory, Views: p.views, Upstream: p.upstream, Metrics: p.metrics, Log: p.Log}
	p.member, err = membership.New(membership.Options{
		Config: config, Rules: options.Rules, SystemNamespace: options.SystemNamespace, Ledger: p.ledger, Report: p.report, Log: p.Log,
	})
	return p, err
}

// The Lease has room for a sample of the splits. The metric counts them all.
const maxReportedSplits = 20

func (p *parts) report() member.Report {
	report := p.ledger.Report()
	report.Watches, report.Acquired = p.views.Watches(), p.leases.Acquired()
	if operator := report.Operator; operator != nil {
		p.views.Describe(operator)
		p.leases.Describe(operator)
	}

	byObject := func(a, b member.Split) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	splits := slices.Concat(p.views.Splits(), p.fence.Splits())
	slices.SortFunc(splits, byObject)
	splits = slices.CompactFunc(splits, func(a, b member.Split) bool { return byObject(a, b) == 0 })
	p.metrics.Splits.Set(float64(len(splits)))
	report.Splits = splits[:min(len(splits), maxReportedSplits)]
	return report
}
