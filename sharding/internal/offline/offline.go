// Package offline fills an inventory from one read of the cluster, and judges its units as the controller would.
// It changes nothing. `shardgate plan` uses it.
package offline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/adoption"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Fleet is the inventory of a ShardRules as it was read.
type Fleet struct {
	*inventory.Inventory
	Rules  *rules.ShardRules
	Policy *rules.Policy
	// MissingKind names a root kind that is not installed, if the rules apply all the same.
	MissingKind error
}

// Read reads the fleet of a ShardRules, whose spec need not be the stored one. It fails if the spec is invalid.
func Read(ctx context.Context, c *cluster.Cluster, systemNamespace string, shardRules *rules.ShardRules) (*Fleet, error) {
	return read(ctx, c, shardRules, func(f *Fleet) error { return f.listPlacement(ctx, c, systemNamespace) })
}

// ReadRoots is Read for a cluster in which Shardgate is not installed.
func ReadRoots(ctx context.Context, c *cluster.Cluster, shardRules *rules.ShardRules) (*Fleet, error) {
	return read(ctx, c, shardRules, func(*Fleet) error { return nil })
}

func read(ctx context.Context, c *cluster.Cluster, shardRules *rules.ShardRules, listPlacement func(*Fleet) error) (*Fleet, error) {
	f, err := newFleet(shardRules)
	if err != nil {
		return nil, err
	}
	if err := listPlacement(f); err != nil {
		return nil, cluster.Remedy(err)
	}
	if err := f.listRoots(ctx, c); err != nil {
		return nil, cluster.Remedy(err)
	}
	policy := f.Policy
	statuses := f.Roots.Kinds()
	var fatal bool
	fatal, f.MissingKind = units.CheckKinds(policy, shardRules.Status.Configuration, func(kind rules.GroupKind) bool { return statuses[kind].Loaded })
	if fatal {
		return nil, f.MissingKind
	}

	f.activate()
	lookups := f.Roots.TakeLookups(sets.New(f.Roots.All()...))
	c.Tracer(lookups.Reader.Links).Answer(ctx, policy, lookups.Members)
	f.Roots.StoreLookups(lookups)
	return f, nil
}

func newFleet(shardRules *rules.ShardRules) (*Fleet, error) {
	policy, err := shardRules.Spec.Compile()
	if err != nil {
		return nil, err
	}
	return &Fleet{Inventory: inventory.New(shardRules.Name, slog.Default()), Rules: shardRules, Policy: policy}, nil
}

func (f *Fleet) activate() {
	config := f.Policy.Configuration()
	state := adoption.Next(config, f.Rules.Status.Adoption, f.Proxies.State().Live, maps.Keys(f.Assignments.Shards()))
	f.Activate(inventory.ActiveRules{Policy: f.Policy, Adopting: adoption.OnlyShard(config, state), Configuration: config}, nil)
}

// listPlacement reads what Shardgate has stored: the assignments, and the proxies' Leases.
func (f *Fleet) listPlacement(ctx context.Context, c *cluster.Cluster, systemNamespace string) error {
	assignments, _, err := listwatch.List(ctx, c.Assignments(f.Name), cluster.Whole[*rules.ShardAssignment])
	if err != nil {
		return err
	}
	for _, assignment := range assignments {
		f.Assignments.Put(assignment)
	}
	leases, _, err := listwatch.List(ctx, c.Leases(systemNamespace, f.Name), proxies.Read)
	if err != nil {
		return err
	}
	f.Proxies.Replace(leases)
	return nil
}

// listRoots reads the roots before the namespaces, so that the namespace of each root is known.
func (f *Fleet) listRoots(ctx context.Context, c *cluster.Cluster) error {
	for _, root := range f.Policy.Operator.Roots {
		kind := f.Roots.AddKind(root.GroupKind)
		resource, err := c.Find(ctx, root.GroupKind)
		if errors.Is(err, kinds.ErrNotInstalled) {
			continue
		} else if err != nil {
			return fmt.Errorf("looking for root kind %s: %w", root.Kind, err)
		}
		objects, _, err := listwatch.List(ctx, c.Unstructured(resource), kind.Keep)
		if err != nil {
			return err
		}
		kind.Replace(objects)
	}
	namespaces, _, err := listwatch.List(ctx, c.Namespaces(), cluster.KeepNamespace)
	f.Namespaces.Replace(namespaces)
	return err
}

// Snapshot judges every unit, and returns them in the order of their leads. The override may be nil.
func (f *Fleet) Snapshot(override units.Override) units.Snapshot {
	snapshot, judged := units.Snapshot{Policy: f.Policy, Operators: map[string]units.Operator{}}, sets.New[rules.RootReference]()
	for name, shard := range f.Proxies.State().Live {
		snapshot.Operators[name] = shard.Operator(name).Operator
	}
	for _, ref := range f.Roots.All() {
		if judged.Has(ref) {
			continue
		}
		unit, _ := f.Judge(f.Roots.Unit(ref), f.Units.Rules(), override)
		unit.MayWrite = f.Proxies.Shard(unit.Shard).MayWrite(unit.Roots, f.Assignments.Get)
		judged.Insert(unit.Roots...)
		snapshot.Units = append(snapshot.Units, unit)
	}
	slices.SortFunc(snapshot.Units, func(a, b units.Unit) int { return strings.Compare(a.Lead.String(), b.Lead.String()) })
	return snapshot
}
