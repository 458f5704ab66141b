// Package fleet is the controller proper. For each ShardRules it follows the roots, the assignments and
// the proxies' Leases, and brings the assignments to what the rules say.
package fleet

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Hook lets rollouts override the rules.
type Hook interface {
	// WaitForSync returns once Override can answer. Nothing is judged before.
	WaitForSync(ctx context.Context) error
	// Override is asked at each judgement, under the fleet's lock. It may return nil.
	Override(shardRules string) units.Override
}

// Fleets runs a fleet for each ShardRules, while this controller leads.
type Fleets struct {
	Cluster         *cluster.Cluster
	SystemNamespace string
	Log             *slog.Logger
	// Hook may be set until the manager starts.
	Hook Hook

	mu      sync.Mutex // guards running
	running map[string]*fleet
}

// SetUp adds the fleets to a manager.
func (fs *Fleets) SetUp(mgr manager.Manager) error {
	fs.running = map[string]*fleet{}
	// The manager gives up the leader's Lease only after this has returned.
	err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		for _, f := range fs.all() {
			f.stop()
		}
		return nil
	}))
	if err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).For(&rules.ShardRules{}).Complete(reconcile.Func(
		func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, fs.reconcile(ctx, mgr.GetClient(), request.Name)
		}))
}

func (fs *Fleets) reconcile(ctx context.Context, cache client.Reader, name string) error {
	object := &rules.ShardRules{}
	err := cache.Get(ctx, client.ObjectKey{Name: name}, object)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if f := fs.get(name); f != nil {
		if f.uid == object.UID {
			f.observe(object)
			return nil
		}
		// Its assignments stay: shards keep the units they have.
		f.stop()
		fs.mu.Lock()
		delete(fs.running, name)
		fs.mu.Unlock()
	}
	if fs.Hook != nil {
		if err := fs.Hook.WaitForSync(ctx); err != nil {
			return err
		}
	}
	// A new leader must not start from a spec older than its predecessor's.
	object = &rules.ShardRules{}
	if err := fs.Cluster.Get(ctx, client.ObjectKey{Name: name}, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if ctx.Err() == nil {
		fs.running[name] = start(context.WithoutCancel(ctx), fs, object)
	}
	return nil
}

func (fs *Fleets) get(name string) *fleet {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.running[name]
}

func (fs *Fleets) all() []*fleet {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.running))
}

// Snapshot returns the units of a ShardRules. There is none while the rules are invalid or being
// deleted, while their links change, or until every unit has been judged by them.
func (fs *Fleets) Snapshot(shardRules string) (units.Snapshot, bool) {
	f := fs.get(shardRules)
	if f == nil {
		return units.Snapshot{}, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.judging() || f.force.frozen || f.force.published.Draining {
		return units.Snapshot{}, false
	}
	snapshot := units.Snapshot{
		Policy: f.force.policy, Generation: f.force.generation, Stale: f.stale(),
		Units: make([]units.Unit, 0, len(f.tally.records)), Operators: map[string]units.Operator{},
	}
	live := f.live // It is replaced, never changed.
	attendance := map[string]roster.Attendance{}
	for name, shard := range live {
		attendance[name] = shard.Attendance(name)
		snapshot.Operators[name] = attendance[name].Operator
	}
	for record := range f.tally.records {
		unit := record.Unit
		unit.Watched = func(shard string) bool { return live[shard].Watched(record.Roots) }
		unit.MayWrite = live[unit.Shard].MayWrite(unit.Roots, f.ledger.get)
		unit.Unattended = attendance[unit.Shard].Lacks(unit.Shard, unit.Roots, f.ledger.get)
		unit.Healthy = unit.Healthy && f.healthy(unit.Roots)
		if unit.Apart != nil { // A link that is removed at its other end does not have this unit judged again.
			if members := f.graph.Unit(unit.Lead, f.ledger.get); len(members) > 0 {
				unit.Apart = members[0].Apart
			}
		}
		snapshot.Units = append(snapshot.Units, unit)
	}
	return snapshot, true
}

// Rejudge has the units of these roots judged again, soon. With none it has all of them judged,
// and there is no Snapshot until that is done.
func (fs *Fleets) Rejudge(shardRules string, roots ...rules.RootReference) {
	f := fs.get(shardRules)
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(roots) == 0 {
		f.touchAll()
	}
	for _, ref := range roots {
		f.touch(ref, ordinary)
	}
}
