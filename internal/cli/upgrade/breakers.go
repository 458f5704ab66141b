package upgrade

import (
	"context"
	"fmt"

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

// checkBreaker refuses to delete the old version unless the new one's breaker is known not to have tripped. It reads the
// breaker itself, because the status of the ShardRules trails it, and shows no trip if it cannot be read.
func (c Cluster) checkBreaker(ctx context.Context, r *recordedRules) error {
	if limits := r.shard(r.To).Limits; limits == nil || limits.Destructive == nil {
		return nil
	}
	lease := &coordinationv1.Lease{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.SystemNamespace, Name: breaker.LeaseName(r.Name, r.To)}, lease); err != nil {
		return client.IgnoreNotFound(err)
	}
	state, err := breaker.Read(lease)
	if err != nil || state.Trip == nil {
		return err
	}
	return fmt.Errorf("the breaker of the new shard has tripped: mend the operator and run `shardgate breaker reset %s --shard %s`, or give up with `shardgate upgrade cancel %[1]s`", r.Name, r.To)
}
