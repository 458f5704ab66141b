package watcher

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

const (
	retryLookupsEvery = 5 * time.Second
	// Owners are not watched, and may be created or adopted after the root that they own.
	followOwnersEvery = 30 * time.Second
)

// lookups follows the owners of roots and looks for their children. It works in batches
// and not from a work queue, because one list of children answers for many roots.
type lookups struct {
	cluster   *cluster.Cluster
	inventory *inventory.Inventory
	wanted    chan struct{}
}

func newLookups(c *cluster.Cluster, inv *inventory.Inventory) lookups {
	l := lookups{cluster: c, inventory: inv, wanted: make(chan struct{}, 1)}
	inv.Handlers.LookupWanted = func() {
		select {
		case l.wanted <- struct{}{}:
		default:
		}
	}
	return l
}

// run takes all that is asked for during one batch as the next.
func (l lookups) run(ctx context.Context) {
	retry, followOwners := time.Tick(retryLookupsEvery), time.Tick(followOwnersEvery)
	roots, failed := l.inventory.Roots, sets.New[rules.RootReference]()
	for {
		var again sets.Set[rules.RootReference]
		select {
		case <-ctx.Done():
			return
		case <-l.wanted:
		case <-retry:
			again, failed = failed, sets.New[rules.RootReference]()
		case <-followOwners:
			again = sets.New(roots.Owned()...)
		}
		batch := roots.TakeLookups(again)
		if len(batch.Members) == 0 {
			continue
		}
		l.cluster.Tracer(batch.Reader.Links).Answer(ctx, batch.Policy, batch.Members)
		if ctx.Err() != nil {
			return
		}
		failed.Insert(roots.StoreLookups(batch)...)
		if !l.inventory.Units.Summary().Loaded {
			l.inventory.Handlers.Progressed()
		}
	}
}
