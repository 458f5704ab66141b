package upgrade

import (
	"cmp"
	"context"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// proxy is what a proxy's Lease says about the operator behind it.
type proxy struct {
	hostname string
	proxylease.Operator
}

func (c Cluster) proxiesOf(ctx context.Context, rulesName, shard string) ([]proxy, error) {
	var leases coordinationv1.LeaseList
	if err := c.List(ctx, &leases, client.InNamespace(c.SystemNamespace), client.MatchingLabels{rules.RulesLabel: rulesName, rules.ShardLabel: shard}); err != nil {
		return nil, err
	}
	var proxies []proxy
	for _, lease := range leases.Items {
		report, _ := proxylease.Read(&lease) // An unreadable report shows no operator.
		proxies = append(proxies, proxy{ptr.Deref(lease.Spec.HolderIdentity, ""), ptr.Deref(report.Operator, proxylease.Operator{})})
	}
	return proxies, nil
}

// runsIn says whether the proxy is known to be a Pod's. That is never so on the host's network, where the hostname is the node's.
func (p proxy) runsIn(pod *corev1.Pod) bool { return p.hostname == cmp.Or(pod.Spec.Hostname, pod.Name) }

// elect says whether each workload has a running Pod in the shard that takes part in a leader election.
// The rules alone cannot tell, because a preset names the lease of an operator whose election may be turned off.
func (c Cluster) elect(ctx context.Context, rulesName string, ws workloads, shard string) (bool, error) {
	proxies, err := c.proxiesOf(ctx, rulesName, shard)
	if err != nil {
		return false, err
	}
	for _, w := range ws {
		pods, err := c.podsIn(ctx, w, shard)
		if err != nil || !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return isRunning(pod) && slices.ContainsFunc(proxies, func(p proxy) bool { return p.runsIn(pod) && len(p.Elects) > 0 })
		}) {
			return false, err
		}
	}
	return len(ws) > 0, nil
}

// awaitRunning waits until each workload has a running Pod in the shard, and returns those Pods.
func (c Cluster) awaitRunning(ctx context.Context, ws workloads, shard string) ([]*corev1.Pod, error) {
	var running []*corev1.Pod
	for _, w := range ws {
		pods, err := c.podsIn(ctx, w, shard)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(pods, isRunning) {
			return nil, waitingFor("%s to run (%s)", w, describePods(pods))
		}
		running = append(running, slices.DeleteFunc(pods, isTerminating)...)
	}
	return running, nil
}

// awaitCandidates waits until the workloads run in the shard, and compete for its leader leases.
func (c Cluster) awaitCandidates(rulesName string, ws workloads, shard string) action {
	return func(ctx context.Context) error {
		if _, err := c.awaitRunning(ctx, ws, shard); err != nil {
			return err
		}
		if elect, err := c.elect(ctx, rulesName, ws, shard); err != nil || elect {
			return err
		}
		return waitingFor("%s to ask for the leader lease", ws)
	}
}

// awaitOperator waits until the workloads run in the shard, lead if they elect a leader, and read the roots through a proxy.
func (c Cluster) awaitOperator(rulesName string, ws workloads, shard string) action {
	return func(ctx context.Context) error {
		pods, err := c.awaitRunning(ctx, ws, shard)
		if err != nil {
			return err
		}
		proxies, err := c.proxiesOf(ctx, rulesName, shard)
		if err != nil {
			return err
		}
		var elects, leads []string
		readsRoots := false
		for _, p := range proxies {
			if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return p.runsIn(pod) || pod.Spec.HostNetwork }) {
				elects, leads = append(elects, p.Elects...), append(leads, p.Leads...)
				readsRoots = readsRoots || len(p.Watching)+len(p.Listing) > 0
			}
		}
		for _, lease := range distinct(elects) {
			if !slices.Contains(leads, lease) {
				return waitingFor("%s to acquire the leader lease %s", ws, lease)
			}
		}
		if !readsRoots {
			return waitingFor("%s to watch the roots through its proxy", ws)
		}
		return nil
	}
}

// awaitNoProxy waits until a shard has no proxy Lease. A Pod can be gone from the API while its containers still run,
// but a proxy's Lease goes only when none of its writes can still commit.
func (c Cluster) awaitNoProxy(rulesName, shard string) action {
	return func(ctx context.Context) error {
		proxies, err := c.proxiesOf(ctx, rulesName, shard)
		if err != nil || len(proxies) == 0 {
			return err
		}
		return waitingFor("the proxy of shard %s in %s to stop (one that was killed is given %s)", shard, proxies[0].hostname, proxylease.WaitOut)
	}
}
