package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

const (
	// catchUpWithin is how long a watch is given to bring what a live read has shown.
	catchUpWithin = 3 * time.Second
	compareEvery  = 50 * time.Millisecond
)

// Confirm returns nil once the snapshots of a ShardRules have the health of every root as it was at the call, or later.
// A watch that is stuck looks like one with nothing to tell, so only a live read can show that.
func (fs *Fleets) Confirm(ctx context.Context, shardRules string) error {
	f := fs.get(shardRules)
	if f == nil {
		return errors.New("the rules are not being served")
	}
	f.mu.Lock()
	resources := map[*kind]cluster.Resource{}
	for _, k := range f.kinds {
		if k.resource != nil && f.inForce(k) {
			resources[k] = *k.resource
		}
	}
	f.mu.Unlock()
	for k, resource := range resources {
		err := f.confirmKind(ctx, k, resource)
		if errors.Is(err, errBehind) { // A root that was deleted just after the read looks like one that the watch has missed.
			err = f.confirmKind(ctx, k, resource)
		}
		if err != nil {
			return fmt.Errorf("root kind %s: %w", k.Kind, cluster.Remedy(err))
		}
	}
	return nil
}

func (f *fleet) confirmKind(ctx context.Context, k *kind, resource cluster.Resource) error {
	received := f.newestVersion(k)
	live, err := f.cluster.Versions(ctx, k.GroupKind, resource)
	if err != nil {
		return err
	}
	if live.At < received {
		return errors.New("the API server has gone back to an earlier state, as after a restore of etcd")
	}
	for began := time.Now(); !f.hasReached(k, live); {
		if time.Since(began) > catchUpWithin {
			return errBehind
		}
		if !pause.For(ctx, compareEvery) {
			return ctx.Err()
		}
	}
	return nil
}

func (f *fleet) newestVersion(k *kind) (newest uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, root := range k.roots {
		newest = max(newest, resourceversion.Parse(root.version))
	}
	return newest
}

// hasReached says whether the watch of a kind has brought every change up to a live read.
func (f *fleet) hasReached(k *kind, live cluster.Versions) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	current := 0
	for ref, root := range k.roots {
		switch version := resourceversion.Parse(root.version); {
		case version > live.At:
			return true // A watch delivers in order.
		case version == live.Roots[ref]:
			current++
		}
	}
	return current == len(live.Roots) && current == len(k.roots)
}

// stale returns the failure of a watch that the units' health depends on, if one is failing.
func (f *fleet) stale() error {
	for _, root := range f.force.policy.Operator.Roots {
		if k := f.kinds[root.GroupKind]; k != nil && k.err != nil {
			return fmt.Errorf("following root kind %s: %w", k.Kind, k.err)
		}
	}
	for _, feed := range []activity{followLeases, followAssignments, followNamespaces} {
		if err := f.faults[feed]; err != nil {
			return fmt.Errorf("%s: %w", feed, err)
		}
	}
	return nil
}

// healthy goes by the roots as they were last received. A unit's record lags while a worker waits for a write.
func (f *fleet) healthy(roots []rules.RootReference) bool {
	return !slices.ContainsFunc(roots, func(ref rules.RootReference) bool {
		root := f.graph.Get(ref)
		return root != nil && !root.Healthy
	})
}
