package shardrules

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// RetractStale sets Ready to Unknown wherever the heartbeat has stopped. A controller that starts may have to wait
// for its predecessor's Lease, and after a restore of etcd the statuses are as old as the snapshot.
func RetractStale(ctx context.Context, c *cluster.Cluster) error {
	return retract(ctx, c, heartbeat.Stopped, reasonStale, "no controller has kept this status up to date: waiting for one to lead")
}

// RetractRestored sets Ready to Unknown everywhere. It is for a controller that has stopped because etcd was restored.
func RetractRestored(ctx context.Context, c *cluster.Cluster) error {
	all := func(*rules.ShardRulesStatus) bool { return true }
	return retract(ctx, c, all, reasonRestored, "etcd has been restored from a snapshot: waiting for the controller and the proxies to start again")
}

func retract(ctx context.Context, c *cluster.Cluster, applies func(*rules.ShardRulesStatus) bool, reason, message string) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	return cluster.Remedy(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var list rules.ShardRulesList
		if err := c.List(ctx, &list); err != nil {
			return err
		}
		for _, object := range list.Items {
			status := &object.Status
			if !meta.IsStatusConditionTrue(status.Conditions, rules.ConditionReady) || !applies(status) {
				continue
			}
			setConditions(status, metav1.ConditionUnknown, reason, message)
			if err := c.Status().Update(ctx, &object); err != nil {
				return err
			}
		}
		return nil
	}))
}
