package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

const (
	// catchUpWithin is how long a watch is given to deliver what a live read has shown.
	catchUpWithin = 3 * time.Second
	compareEvery  = 50 * time.Millisecond
)

// confirmRoots returns nil once the inventory has the health of every root as it was at the call, or later.
// A watch that is stuck looks like one with nothing to deliver, so only a live read can show that.
func confirmRoots(ctx context.Context, c *cluster.Cluster, inv *inventory.Inventory) error {
	if inv == nil {
		return errors.New("the rules are not being served")
	}
	policy := inv.Units.Rules().Policy
	for kind, status := range inv.Roots.Kinds() {
		if status.Resource == nil || policy == nil || !policy.IsRoot(kind) {
			continue
		}
		err := confirmKind(ctx, c, inv.Roots, *status.Resource)
		if errors.Is(err, controller.ErrWatchBehind) { // A root that was deleted just after the read looks like one that the watch has missed.
			err = confirmKind(ctx, c, inv.Roots, *status.Resource)
		}
		if err != nil {
			return fmt.Errorf("root kind %s: %w", kind.Kind, cluster.Remedy(err))
		}
	}
	return nil
}

func confirmKind(ctx context.Context, c *cluster.Cluster, roots *inventory.Roots, resource kinds.Resource) error {
	known := roots.Versions(resource.Kind)
	live, err := c.Versions(ctx, resource)
	if err != nil {
		return err
	}
	if live.At < newest(known) {
		return errors.New("the API server has gone back to an earlier state, as after a restore of etcd")
	}
	for began := time.Now(); !hasReached(roots.Versions(resource.Kind), live); {
		if time.Since(began) > catchUpWithin {
			return controller.ErrWatchBehind
		}
		if !pause.For(ctx, compareEvery) {
			return ctx.Err()
		}
	}
	return nil
}

// hasReached says whether a watch has delivered every change up to a live read. It delivers in order, so one later change proves that.
func hasReached(known map[rules.RootReference]uint64, live cluster.Versions) bool {
	return newest(known) > live.At || maps.Equal(known, live.Roots)
}

func newest(versions map[rules.RootReference]uint64) (newest uint64) {
	for _, version := range versions {
		newest = max(newest, version)
	}
	return newest
}
