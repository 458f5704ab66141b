package view

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
)

// shortcut is a way to answer a large read that costs the API server less than the client's own request would.
// The client gets the same objects, and whenever a shortcut fails, its own request is sent instead.
type shortcut string

const (
	byList     shortcut = "list"     // See watchlist.go.
	byMetadata shortcut = "metadata" // See smallshard.go.
	byCache    shortcut = "cache"    // See freshcache.go.
)

const (
	// largeFleet is the number of roots from which a shortcut saves more than its extra requests cost.
	largeFleet = 200
	// smallShare says that a shard is small if it has at most one root in so many.
	smallShare = 50
	// shortcutMemory is how long a failed shortcut is not tried again for its query.
	shortcutMemory = 10 * time.Minute
	maxFailures    = 1024
	// probeTimeout is for a request that returns no object. The API server waits up to 3 s for its cache.
	probeTimeout = 5 * time.Second
	// noObject is a label selector that matches nothing.
	noObject = "shardgate.dev/none,!shardgate.dev/none"
)

type failedShortcut struct {
	shortcut
	query
}

// mayTry says whether a shortcut suits a view. Only reads of all namespaces take one, since others are mostly small.
func (r *readRequest) mayTry(way shortcut, v *view) bool {
	q := v.query
	// A shard's copies of singletons follow the client's own requests. Events have no watch cache.
	// A list with a shardSelector has metadata of its own, which the proxy does not write.
	hasCopies := slices.ContainsFunc(r.Assignments.Configuration().Singletons, func(s rules.Singleton) bool {
		return s.Group == q.Group && s.Resource == q.Resource
	})
	if q.Namespace != "" || v.selectsOneName || v.selectedRoot != "" || hasCopies || q.Resource == "events" || q.Shards != "" {
		return false
	}
	if _, failed := r.Registry.failedShortcuts.Get(failedShortcut{way, q}); failed {
		return false
	}
	ours, all := r.Assignments.Share()
	return all >= largeFleet && (way != byMetadata || ours*smallShare <= all)
}

// giveUp records that a shortcut has failed, unless that is because the client has gone.
func (r *readRequest) giveUp(ctx context.Context, way shortcut, q query, cause error) {
	if ctx.Err() == nil {
		r.Log.Debug("a shortcut failed, so the read is made in full", "resource", r.info.Resource, "shortcut", way, "cause", cause)
		r.Registry.failedShortcuts.Add(failedShortcut{way, q}, nil, shortcutMemory)
	}
}
