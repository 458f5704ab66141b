// Package failover keeps the time for the rules that have failoverAfter: how long each shard has had no operator, and whose
// turn it is to return. It makes no request. Package units decides where a unit goes, and the move is an ordinary handover,
// so a mistake here can cause a needless move, but never two writers.
package failover

import (
	"context"
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/sharding/internal/inventory"
)

const tickEvery = 500 * time.Millisecond

// Timer serves one ShardRules.
type Timer struct{ inventory *inventory.Inventory }

// New returns a timer that has not started.
func New(inv *inventory.Inventory) *Timer { return &Timer{inventory: inv} }

// Start keeps the inventory's availability current until ctx ends.
func (t *Timer) Start(ctx context.Context) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	var past history
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			t.tick(&past, time.Now())
		}
	}
}

func (t *Timer) tick(past *history, now time.Time) {
	inv := t.inventory
	summary := inv.Units.Summary()
	if !summary.Loaded {
		return
	}
	policy, live := summary.Rules.Policy, inv.Proxies.State().Live
	runs := map[string][]string{}
	for _, shard := range policy.Spec.Shards {
		runs[shard.Name] = live[shard.Name].Runs(shard.Name)
	}
	past.observe(runs, now)
	next, before := past.availability(now), inv.Availability()
	next.Returning = before.Returning
	// A snapshot takes a pass over all units, so none is taken for as long as the failed shards stay down.
	if next.Working.HasAny(slices.Collect(maps.Keys(summary.FailedOver))...) || before.Returning.Len() > 0 {
		if fleet := inv.Snapshot(); fleet != nil {
			next.Returning = past.returning(fleet, before.Returning, now)
		}
	}
	inv.SetAvailability(next)
}
