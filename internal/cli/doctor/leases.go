package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

func (e *examination) listOtherLeases(ctx context.Context) error {
	var list coordinationv1.LeaseList
	if err := e.client.List(ctx, &list); err != nil {
		return err
	}
	e.otherLeases = slices.DeleteFunc(list.Items, func(l coordinationv1.Lease) bool {
		isShardgates := l.Namespace == e.systemNamespace && (l.Name == sharding.ControllerLease || l.Labels[proxylease.ShardLabel] != "")
		isKubernetes := l.Namespace == corev1.NamespaceNodeLease || l.Namespace == metav1.NamespaceSystem && strings.HasPrefix(l.Name, "kube-")
		return isShardgates || isKubernetes
	})
	return nil
}

func (e *examination) checkLeases(r *rules.ShardRules) {
	config := r.Status.Configuration
	for _, shard := range config.Shards {
		proxies := e.proxies(r.Name, shard)
		for _, name := range config.Leases {
			if strings.Contains(name, "/") && slices.ContainsFunc(proxies, isOlder) {
				e.add("leases", Problem, remedyFor(r, "restart its operator", "run `shardgate inject` on its operator with this release's image"),
					"a proxy of shard %s of %s is too old to rename the leader lock %s, so two replicas of that shard can lead", shard, r.Name, name)
			}
			if acquired(proxies, name) {
				e.add("leases", OK, "", "shard %s of %s has acquired lease %s through its proxy", shard, r.Name, name)
			} else if len(proxies) > 0 {
				e.add("leases", Warning, "wait if it has just started. Otherwise read the operator's log, check the name in spec.leases, and "+replaceTokenRemedy(r),
					"shard %s of %s has not acquired lease %s through its proxy", shard, r.Name, name)
			}
		}
		for _, lease := range e.otherLeases {
			if heldBeside(&lease, proxies) && !slices.ContainsFunc(e.allRules, func(r rules.ShardRules) bool { return covers(r.Status.Configuration, lease.Name) }) {
				e.add("leases", Problem, fmt.Sprintf("add %s to spec.leases of ShardRules %s, then restart its operators", lease.Name, r.Name),
					"an operator of %s holds Lease %s/%s, which no ShardRules lists, so only one shard can lead", r.Name, lease.Namespace, lease.Name)
			}
		}
	}

	for _, lease := range e.otherLeases {
		if slices.Contains(config.Leases, lease.Name) && holder(&lease) != "" && !acquired(e.proxies(r.Name, config.KeepLeases), lease.Name) && !e.heldForOtherRules(&lease, r.Name) {
			e.add("leases", Problem, remedyFor(r, "stop that operator, or make spec.pods select it and restart it",
				"put that operator behind the proxy with `shardgate inject`, adding --in-cluster if it ignores KUBECONFIG, or stop it"),
				"%s holds Lease %s/%s without a proxy, so it writes to every unit of %s", holder(&lease), lease.Namespace, lease.Name, r.Name)
		}
	}
}

// heldForOtherRules reports whether a Lease was acquired through a proxy of another ShardRules,
// as happens when one operator is installed twice.
func (e *examination) heldForOtherRules(lease *coordinationv1.Lease, rulesName string) bool {
	others := slices.DeleteFunc(slices.Clone(e.systemLeases), func(proxy coordinationv1.Lease) bool {
		of := proxy.Labels[rules.RulesLabel]
		return of == "" || of == rulesName || holder(&proxy) == "" || !acquired([]coordinationv1.Lease{proxy}, lease.Name)
	})
	return heldBeside(lease, others)
}

func acquired(proxies []coordinationv1.Lease, lease string) bool {
	return slices.ContainsFunc(proxies, func(proxy coordinationv1.Lease) bool {
		report, err := proxylease.Read(&proxy)
		return err == nil && slices.Contains(report.Acquired, lease)
	})
}

// isOlder reports whether a proxy is from a release that cannot rename locks in ConfigMaps and Endpoints.
func isOlder(proxy coordinationv1.Lease) bool {
	report, err := proxylease.Read(&proxy)
	return err == nil && report.IsOlder()
}

// heldBeside reports whether a Lease is held from the same Pod as one of the proxies' Leases.
// Election libraries identify a candidate by its host name, often with a suffix.
func heldBeside(lease *coordinationv1.Lease, proxies []coordinationv1.Lease) bool {
	return slices.ContainsFunc(proxies, func(proxy coordinationv1.Lease) bool {
		suffix, found := strings.CutPrefix(holder(lease), holder(&proxy))
		return found && (suffix == "" || suffix[0] == '_' || suffix[0] == '-')
	})
}

// covers reports whether a stored Lease is one of the configuration's leader leases, or a shard's copy of one.
func covers(config *rules.Configuration, stored string) bool {
	return config != nil && slices.ContainsFunc(config.Leases, func(lease string) bool {
		return stored == lease || slices.ContainsFunc(config.Shards, func(shard string) bool { return stored == rules.ShardLease(lease, shard) })
	})
}
