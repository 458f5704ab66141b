package proxylease

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// podCheckEvery is how often the controller looks for the Pod of a silent proxy.
const podCheckEvery = 5 * time.Second

// restarts says whether the configuration in force has `handover: Restart`.
func (r *Reconciler) restarts() bool {
	configuration := r.inventory.Units.Rules().Configuration
	return configuration != nil && configuration.Handover == rules.HandoverRestart
}

// mayWaitOut says whether a silent proxy's Lease may go, which lets its shard's drains end without it.
// Under Restart silence is not enough, because the operator may still be at work on the units that it knew.
func (r *Reconciler) mayWaitOut(ctx context.Context, all proxies.ByLease, proxy *proxies.Proxy) bool {
	summary := r.inventory.Units.Summary()
	switch restart := proxy.Report.Restart; {
	case summary.Rules.Configuration == nil: // The handover is not known yet.
		return restart == nil || restart.Place == ""
	case !r.restarts(), all.Succeeded(proxy, time.Now()), summary.Judged && summary.Units[proxy.Shard] == 0 && !r.drains(proxy.Shard):
		return true
	default:
		return restart != nil && restart.Pod != "" && r.podHasEnded(ctx, restart.Pod)
	}
}

// drains says whether a root is leaving the shard. A root that has just joined a unit elsewhere is not in the shard's count.
func (r *Reconciler) drains(shard string) bool {
	pending, _ := r.inventory.Drains.List()
	return slices.ContainsFunc(pending, func(drain *rules.ShardAssignment) bool { return drain.Spec.Shard == shard })
}

// podHasEnded is false if the controller may not read Pods, which the chart allows only on request.
func (r *Reconciler) podHasEnded(ctx context.Context, key string) bool {
	if time.Since(r.podChecks[key]) < podCheckEvery {
		return false
	}
	for other, checked := range r.podChecks {
		if time.Since(checked) >= podCheckEvery {
			delete(r.podChecks, other)
		}
	}
	r.podChecks[key] = time.Now()
	var pod corev1.Pod
	namespace, name, _ := strings.Cut(key, "/")
	err := r.Cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &pod)
	return apierrors.IsNotFound(err) || err == nil && (pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded)
}
