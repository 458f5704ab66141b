// Package inventory holds the units of one ShardRules as they are now. It is the only state that the reconcilers share.
//
// An [Inventory] is a set of stores, each with a lock of its own. Package watcher fills them from the API server,
// and package offline from a single read. They make no request themselves, and evaluate no expression under a lock.
// A store first takes in a change and then reports it, so a reconciler that read the old state always runs again.
//
// Start reading at [Units.Claim], which hands a unit to the assignment reconciler.
package inventory

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Inventory is what is known about one ShardRules. Where locks nest, the order is Units, Roots, Assignments.
type Inventory struct {
	// Name is that of the ShardRules.
	Name string
	// Handlers must be set before anything fills the stores.
	Handlers *Handlers

	Roots       *Roots
	Namespaces  *Namespaces
	Assignments *Assignments
	Drains      Drains
	Proxies     *Proxies
	Units       *Units
	Failures    *Failures

	availability atomic.Pointer[units.Availability]
}

// Handlers put work on the reconcilers' queues. They may be called under a store's lock, so they must not block or call back.
type Handlers struct {
	// UnitChanged asks for the unit of a root to be judged.
	UnitChanged func(rules.RootReference, Priority)
	// LookupWanted says that [Roots.TakeLookups] has something to return.
	LookupWanted func()
	// LeasesChanged says that a proxy's Lease has come, changed or gone.
	LeasesChanged func()
	// DrainStarted says that an assignment, or the whole configuration, waits for the proxies to let go.
	DrainStarted func()
	// StatusChanged says that the status of the ShardRules may be out of date.
	StatusChanged func()
	// Progressed says that something has happened for which a new spec may be waiting to come into force.
	Progressed func()
}

// Priority orders the units that wait to be judged.
type Priority int

// The values of Priority, from the lowest.
const (
	PriorityNormal Priority = iota
	// PriorityHandover is for units that no shard may write until their handover ends.
	PriorityHandover
	// PriorityUnassigned is for roots that no shard sees until they are assigned.
	PriorityUnassigned
)

type rootSet = sets.Set[rules.RootReference]

// New returns an empty inventory, with handlers that do nothing.
func New(name string, log *slog.Logger) *Inventory {
	ignore := func() {}
	handlers := &Handlers{
		UnitChanged:  func(rules.RootReference, Priority) {},
		LookupWanted: ignore, LeasesChanged: ignore, DrainStarted: ignore, StatusChanged: ignore, Progressed: ignore,
	}
	inv := &Inventory{Name: name, Handlers: handlers, Units: newUnits(handlers), Failures: newFailures(handlers, log)}
	inv.Assignments = newAssignments(name, handlers, inv.Units.MarkDirty)
	inv.Drains = Drains{inv.Assignments}
	inv.Roots = newRoots(inv.Assignments, handlers, inv.Units.MarkDirty, log)
	inv.Namespaces = newNamespaces(func(namespace string) { inv.Units.MarkDirty(PriorityNormal, inv.Roots.inNamespace(namespace)...) })
	inv.Proxies = newProxies(inv.Assignments.highestVersion, handlers, inv.Units.markShards)
	inv.Units.roots, inv.Units.assignments = inv.Roots, inv.Assignments
	return inv
}

// Registry has the inventory of each ShardRules that this controller serves. The zero value is ready to use.
type Registry struct{ byName sync.Map }

// Get returns the inventory of a ShardRules, or nil.
func (r *Registry) Get(name string) *Inventory {
	if inv, ok := r.byName.Load(name); ok {
		return inv.(*Inventory)
	}
	return nil
}

// Add registers an inventory under its name.
func (r *Registry) Add(inv *Inventory) { r.byName.Store(inv.Name, inv) }

// Remove undoes Add.
func (r *Registry) Remove(inv *Inventory) { r.byName.CompareAndDelete(inv.Name, inv) }
