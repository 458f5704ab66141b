package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// leaders returns the Pods that hold the operator's leader Leases, under the names that they have without a proxy.
// It looks in the workloads' namespaces only, and knows a Pod by its name at the start of the holder's identity.
// It fails if such a Pod is not the workloads', since part of the operator would then go around the proxies.
func (c Cluster) leaders(ctx context.Context, spec *rules.ShardRulesSpec, ws workloads) ([]*corev1.Pod, error) {
	operator, err := spec.EffectiveOperator()
	if err != nil {
		return nil, err
	}
	var leaders []*corev1.Pod
	for _, namespace := range ws.namespaces() {
		var leases coordinationv1.LeaseList
		if err := c.List(ctx, &leases, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		pods, err := c.listPods(ctx, client.InNamespace(namespace))
		if err != nil {
			return nil, err
		}
		for _, lease := range leases.Items {
			if !slices.Contains(operator.Leases, lease.Name) || !heldWithin(&lease, 0) {
				continue
			}
			holder, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
			switch i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == holder }); {
			case i < 0:
			case ws.own(pods[i]):
				leaders = append(leaders, pods[i])
			case shardOf(pods[i]) == "":
				return nil, fmt.Errorf("the operator's leader lease %s is held by Pod %s/%s, which is not of %s: "+
					"name all the operator's workloads in one `shardgate adopt`", lease.Name, namespace, holder, ws)
			}
		}
	}
	return leaders, nil
}

// deleteRenamedLeases deletes the leader leases that a shard's proxies have stored as LEASE-SHARD. Its Pods must be gone.
func (c Cluster) deleteRenamedLeases(r *recordedRules, shard string) action {
	return func(ctx context.Context) error {
		if r.shard(shard).KeepLeases {
			return nil
		}
		operator, err := r.Spec.EffectiveOperator()
		if err != nil {
			return err
		}
		var all rules.ShardRulesList
		if err := c.List(ctx, &all); err != nil {
			return err
		}
		for _, entry := range operator.Leases {
			resource, name := rules.ParseLease(entry)
			kind, err := c.RESTMapper().KindFor(resource.WithVersion("v1"))
			if err != nil {
				return err
			}
			var locks metav1.PartialObjectMetadataList
			locks.SetGroupVersionKind(kind)
			if err := c.List(ctx, &locks, client.MatchingFields{"metadata.name": rules.ShardLease(name, shard)}); err != nil {
				return err
			}
			// A second installation of the operator has leases of the same names, in its own namespace.
			hasTwin := slices.ContainsFunc(all.Items, func(other rules.ShardRules) bool {
				return other.Name != r.Name && other.Status.Configuration != nil && slices.Contains(other.Status.Configuration.Leases, entry)
			})
			for _, lock := range locks.Items {
				// A ConfigMap or Endpoints of that name may be anybody's.
				if kind.Kind != "Lease" && lock.Annotations[resourcelock.LeaderElectionRecordAnnotationKey] == "" {
					continue
				}
				if hasTwin && !slices.ContainsFunc(r.Spec.Pods, func(p rules.OperatorPods) bool { return p.Namespace == lock.Namespace }) {
					continue
				}
				lock.SetGroupVersionKind(kind)
				if err := c.deleteExactly(ctx, &lock); err != nil {
					return err
				}
			}
		}
		return nil
	}
}
