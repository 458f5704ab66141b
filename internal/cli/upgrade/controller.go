package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/rules"
)

// controllerStartLimit is how long a command waits for a controller that is installed and does not lead yet.
const controllerStartLimit = 2 * time.Minute

// checkController refuses to start what only a controller can finish. It waits for one that may be starting.
func (c Cluster) checkController(ctx context.Context, rulesName string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, controllerStartLimit, errors.New("gave up"))
	defer cancel()
	key := client.ObjectKey{Namespace: c.SystemNamespace, Name: rules.ControllerName}
	return repeat(ctx, func(ctx context.Context) error {
		var (
			lease      coordinationv1.Lease
			shardRules rules.ShardRules
			deployment appsv1.Deployment
		)
		if err := errors.Join(
			client.IgnoreNotFound(c.Get(ctx, key, &lease)),
			client.IgnoreNotFound(c.Get(ctx, client.ObjectKey{Name: rulesName}, &shardRules)),
		); err != nil {
			return err
		}
		// The margin is for this machine's clock, and for a change of leader.
		if heldWithin(&lease, time.Minute) && !heartbeat.Stopped(&shardRules.Status) {
			return nil
		}
		if err := c.Get(ctx, key, &deployment); client.IgnoreNotFound(err) != nil {
			return err
		}
		if ptr.Deref(deployment.Spec.Replicas, 0) > 0 {
			return waitingFor("the controller to start (if that lasts, run `shardgate doctor`)")
		}
		return fmt.Errorf("no controller is running in namespace %s: install one with `shardgate install --image IMAGE`, "+
			"run `shardgate doctor` if you have, or correct --system-namespace", c.SystemNamespace)
	}, func(text string) { _, _ = fmt.Fprintln(c.Progress, text) })
}

// heldWithin says whether a Lease has a holder, and ran out no longer than the margin ago.
func heldWithin(lease *coordinationv1.Lease, margin time.Duration) bool {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < duration+margin
}
