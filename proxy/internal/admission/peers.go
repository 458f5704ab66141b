package admission

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/labels"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// peers follows the Leases of the proxies of the same ShardRules, in every shard.
type peers struct {
	feed listwatch.Feed[*coordinationv1.Lease, peerLease]
	// loaded is the resourceVersion of the first list.
	loaded string

	mu     sync.RWMutex // guards byName
	byName map[string]peerLease
}

// peerLease is what is kept of a proxy's Lease.
type peerLease struct {
	name, shard string
	renewed     time.Time
	// user is who the proxy and its operator are to the API server, if the proxy says.
	user string
	// admission is nil for a proxy that does not route calls, or that belongs to another of the operator's workloads.
	admission *proxylease.Admission
}

func newPeers(leases coordinationclient.LeaseInterface, rulesName, admissionName string, log *slog.Logger) *peers {
	p := &peers{}
	p.feed = listwatch.Feed[*coordinationv1.Lease, peerLease]{
		Source: listwatch.NewSource(leases.List, leases.Watch).Selecting(labels.Set{rules.RulesLabel: rulesName}.String()),
		Keep: func(lease *coordinationv1.Lease) (peerLease, error) {
			kept := peerLease{name: lease.Name, shard: lease.Labels[proxylease.ShardLabel]}
			if lease.Spec.RenewTime != nil {
				kept.renewed = lease.Spec.RenewTime.Time
			}
			// A report that cannot be read offers no endpoint.
			if report, _ := proxylease.Read(lease); report.Admission != nil {
				if kept.user = report.Admission.User; report.Admission.Name == admissionName {
					kept.admission = report.Admission
				}
			}
			return kept, nil
		},
		Replace:     p.replace,
		Put:         p.put,
		Delete:      p.remove,
		Interrupted: func(cause error) { log.Info("reading afresh", "resource", "leases", "cause", cause) },
	}
	return p
}

func (p *peers) load(ctx context.Context) (err error) {
	p.loaded, err = p.feed.Load(ctx)
	return err
}

// follow watches the Leases until ctx ends. No error ends it sooner.
func (p *peers) follow(ctx context.Context) {
	_ = p.feed.Follow(ctx, p.loaded, func(error) bool { return false })
}

func (p *peers) replace(all []peerLease, _ uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byName = map[string]peerLease{}
	for _, lease := range all {
		p.byName[lease.name] = lease
	}
}

func (p *peers) put(lease peerLease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byName[lease.name] = lease
}

func (p *peers) remove(lease peerLease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byName, lease.name)
}

// of returns the endpoints of a shard. The one whose Lease was renewed last comes first, so a proxy that has been
// killed soon drops to the end. withoutWebhook says that a proxy of the shard reports an operator with no webhook server.
func (p *peers) of(shard string) (endpoints []peer.Endpoint, withoutWebhook bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, lease := range slices.SortedFunc(maps.Values(p.byName), func(a, b peerLease) int { return b.renewed.Compare(a.renewed) }) {
		switch {
		case lease.shard != shard || lease.admission == nil:
		case lease.admission.Address == "":
			withoutWebhook = true
		default:
			endpoints = append(endpoints, lease.admission.Endpoint)
		}
	}
	return endpoints, withoutWebhook
}

// isUserOf says whether any workload of a shard's operator writes as this user.
func (p *peers) isUserOf(shard, user string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, lease := range p.byName {
		if lease.shard == shard && lease.user == user && user != "" {
			return true
		}
	}
	return false
}

// has says whether a Lease names this fingerprint.
func (p *peers) has(fingerprint string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, lease := range p.byName {
		if lease.admission != nil && lease.admission.Fingerprint == fingerprint {
			return true
		}
	}
	return false
}
