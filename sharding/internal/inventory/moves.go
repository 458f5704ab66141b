package inventory

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// routesShown is how many pairs of shards a summary names.
const routesShown = 5

// everyShard is where a unit goes whose kinds stop being root kinds, because its roots become shared objects.
const everyShard = "every shard"

// Route is a pair of shards. The empty name stands for held.
type Route struct{ From, To string }

// Moves counts the units that an edit of the spec would move, at once or when they can.
type Moves struct {
	// ByPins has the units whose pins the edit changes, and ByRules the others.
	ByPins, ByRules Counts[Route]
	// Unknown counts the assigned roots of kinds that cannot be read. The edit may move any of them.
	Unknown int32
}

// Moves compares two specs by judging the units under each. It needs Roots.ReadFor to hold for both, but neither spec
// to be in force, so it also counts an edit that was made while no controller ran. If before is nil, it compares
// the other spec with the assignments.
func (inv *Inventory) Moves(before, after *rules.Policy, override units.Override) Moves {
	if before == nil {
		return inv.movesFromAssignments(after, override)
	}
	only := inv.affectedRoots(before, after)
	moves := Moves{ByPins: Counts[Route]{}, ByRules: Counts[Route]{}}
	earlier := map[rules.RootReference]bound{}
	for unit := range inv.judgeAll(before, override, only) {
		for _, root := range unit.Roots {
			earlier[root] = bound{unit.Destination, unit.Proposed.Shard}
		}
		if !unit.New && !slices.ContainsFunc(unit.Roots, func(root rules.RootReference) bool { return after.IsRoot(root.GroupKind) }) {
			moves.ByRules.add(Route{unit.Shard, everyShard}, 1)
		}
	}
	for unit := range inv.judgeAll(after, override, only) {
		for _, root := range unit.Roots {
			assignment := inv.Assignments.Get(root)
			was, known := earlier[root]
			if !known || assignment == nil || assignment.Spec.Deleted != nil {
				continue
			}
			route, moved := newRoute(assignment.Spec.Shard, was, unit)
			if !moved {
				continue
			}
			counts := moves.ByRules
			if !slices.Equal(before.PinsOn(unit.Roots...), unit.Pins) {
				counts = moves.ByPins
			}
			counts.add(route, 1)
			break
		}
	}
	for kind, status := range inv.Roots.Kinds() {
		if !status.Loaded && status.Err != nil && after.IsRoot(kind) {
			moves.Unknown += inv.Assignments.ofKind(kind)
		}
	}
	return moves
}

// movesFromAssignments counts the units that a policy takes from where they rest, other than by a pin.
func (inv *Inventory) movesFromAssignments(policy *rules.Policy, override units.Override) Moves {
	moves := Moves{ByRules: Counts[Route]{}}
	for unit := range inv.judgeAll(policy, override, nil) {
		assignment := inv.Assignments.Get(unit.Lead)
		if assignment == nil || len(unit.Pins) > 0 {
			continue
		}
		at := &assignment.Spec
		// No owners have been followed yet, so a root that seems to be a unit of its own may be a part of another.
		leads := at.Unit == nil || slices.Contains(unit.Roots, at.Unit.Lead)
		if leads && at.Deleted == nil && !at.Draining && at.Shard != unit.Destination {
			moves.ByRules.add(Route{at.Shard, unit.Destination}, 1)
		}
	}
	return moves
}

// bound is the Destination of a unit, and the shard that was proposed for it.
type bound struct{ destination, proposed string }

// newRoute says where an edit sends a root of this shard. A move that was due before the edit is not the edit's.
func newRoute(shard string, before bound, after *units.Unit) (route Route, moved bool) {
	if after.Destination != shard && after.Destination != before.destination {
		return Route{shard, after.Destination}, true
	}
	// A failover only puts off a move to a shard that has no operator.
	proposed := after.Proposed.Shard
	return Route{shard, proposed}, len(after.Pins) == 0 && proposed != shard && proposed != before.proposed
}

// affectedRoots narrows down the roots that an edit may move, so that a small edit of a large fleet is counted quickly.
// It returns nil if it cannot.
func (inv *Inventory) affectedRoots(before, after *rules.Policy) rootSet {
	now := inv.Units.Summary()
	if !now.Judged || now.Rules.Policy != before {
		return nil
	}
	next := now.Rules
	next.Policy = after
	queued := inv.Units.queued() // Their records may be out of date. They are read first, since a worker may finish one meanwhile.
	unaffected := inv.Unaffected(next)
	if unaffected == nil {
		return nil
	}
	return unaffected.except.Union(queued)
}

// judgeAll judges by any policy the units of some roots or, if that set is nil, of all.
func (inv *Inventory) judgeAll(policy *rules.Policy, override units.Override, only rootSet) iter.Seq[*units.Unit] {
	return func(yield func(*units.Unit) bool) {
		roots, unitOf := only.UnsortedList(), inv.Roots.Unit
		if only == nil {
			roots, unitOf = inv.Roots.readBy(policy)
		}
		judge, judged := inv.judge(ActiveRules{Policy: policy}, override), sets.New[rules.RootReference]()
		for _, ref := range roots {
			if judged.Has(ref) {
				continue
			}
			if members := unitOf(ref); len(members) > 0 {
				unit := judge.Unit(members)
				if judged.Insert(unit.Roots...); !yield(&unit) {
					return
				}
			}
		}
	}
}

// readBy returns the roots that a policy would have, and a function that is to them what Roots.Unit is to those in force.
func (r *Roots) readBy(policy *rules.Policy) (refs []rules.RootReference, unitOf func(rules.RootReference) []units.Member) {
	r.mu.RLock()
	if (ActiveRules{Policy: r.policy}).readsRootsLike(ActiveRules{Policy: policy}) {
		r.mu.RUnlock()
		return r.All(), r.Unit
	}
	var objects []Object
	for name, kind := range r.kinds {
		if policy.IsRoot(name) {
			objects = kind.appendObjects(objects)
		}
	}
	r.mu.RUnlock()

	roots, graph := r.read(units.NewReader(policy), objects), units.NewGraph()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, root := range roots {
		// Owners are not followed again. A root whose owners are not known counts as a unit of its own.
		if known := r.graph.Get(root.Ref); known != nil && known.UID == root.UID && known.LookedUp() {
			root = new(*root)
			root.Traced, root.Finding = known.Traced, known.Finding
		}
		graph.Put(root)
		refs = append(refs, root.Ref)
	}
	return refs, func(ref rules.RootReference) []units.Member { return graph.Unit(ref, r.assignments.Get) }
}

// Limited is the number of moves that spec.maxMovesPerEdit is compared with.
func (m Moves) Limited() int32 { return m.ByRules.Total() + m.Unknown }

// DescribeRoutes gives counts as in "3 from stable to canary, 1 from stable to held", the largest first.
func DescribeRoutes(counts ...Counts[Route]) string {
	sum := Counts[Route]{}
	for _, part := range counts {
		for route, count := range part {
			sum.add(route, count)
		}
	}
	var parts []string
	for _, route := range slices.SortedFunc(maps.Keys(sum), func(a, b Route) int {
		return cmp.Or(cmp.Compare(sum[b], sum[a]), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	}) {
		parts = append(parts, fmt.Sprintf("%d from %s to %s", sum[route], cmp.Or(route.From, "held"), cmp.Or(route.To, "held")))
	}
	if len(parts) > routesShown {
		parts = append(parts[:routesShown], "and more")
	}
	return strings.Join(parts, ", ")
}
