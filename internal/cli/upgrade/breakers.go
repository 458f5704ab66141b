package upgrade

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/rules"
)

// deleteBreakers deletes the breakers of shards whose Pods are gone, so that a later shard of the same name does not start tripped.
func (c Cluster) deleteBreakers(rulesName string, shards ...rules.Shard) action {
	return func(ctx context.Context) error {
		for _, shard := range shards {
			lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: c.SystemNamespace, Name: breaker.LeaseName(rulesName, shard.Name)}}
			if err := client.IgnoreNotFound(c.Delete(ctx, lease)); err != nil {
				return err
			}
		}
		return nil
	}
}
