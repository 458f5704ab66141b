package inventory

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// ActiveRules is the last valid spec, compiled, with the state that it is applied in. Units are judged by it.
type ActiveRules struct {
	// Policy is nil until a spec has come into force. It stays in use while a newer spec is invalid.
	Policy *rules.Policy
	// Frozen leaves every assigned unit where it is, while the spec is invalid or the ShardRules is being deleted.
	Frozen bool
	// Adopting, if not empty, is the only shard that may be given units yet.
	Adopting string
	// Configuration is what the status tells the proxies. It lags behind Policy while they drain.
	Configuration *rules.Configuration
}

func (a ActiveRules) judgesLike(b ActiveRules) bool {
	return a.Policy == b.Policy && a.Frozen == b.Frozen && a.Adopting == b.Adopting
}

// readsRootsLike says whether both find the same links, health and version in a root.
func (a ActiveRules) readsRootsLike(b ActiveRules) bool {
	return a.Policy == b.Policy || a.Policy != nil &&
		equality.Semantic.DeepEqual(a.Policy.Operator, b.Policy.Operator) &&
		equality.Semantic.DeepEqual(a.Policy.Spec.Versioning, b.Policy.Spec.Versioning)
}

// differsOnlyInRouting says whether the two differ in nothing but the rules, the pins, the default shard and the approval of edits.
func (a ActiveRules) differsOnlyInRouting(b ActiveRules) bool {
	if a.Policy == b.Policy || a.Frozen || b.Frozen || a.Adopting != b.Adopting || a.Configuration.Draining || b.Configuration.Draining {
		return false
	}
	rerouted := *a.Policy.Spec
	rerouted.Rules, rerouted.DefaultShard = b.Policy.Spec.Rules, b.Policy.Spec.DefaultShard
	rerouted.Pins, rerouted.MaxMovesPerEdit, rerouted.ApprovedGeneration = b.Policy.Spec.Pins, b.Policy.Spec.MaxMovesPerEdit, b.Policy.Spec.ApprovedGeneration
	return equality.Semantic.DeepEqual(&rerouted, b.Policy.Spec)
}

// Unaffected returns the records of the units for which the next rules decide what the active ones did, so that an edit
// which moves one unit does not queue it behind all others. It returns none unless only the routing has changed.
func (inv *Inventory) Unaffected(next ActiveRules) sets.Set[*Record] {
	if now := inv.Units.Summary(); !now.Loaded || next.Policy == nil || !now.Rules.differsOnlyInRouting(next) {
		return nil
	}
	// A failover also depends on the parts of a rule that its decision does not show.
	earlier, later := inv.Units.Rules().Policy.Spec.Rules, next.Policy.Spec.Rules
	failsOver := changedFailovers(earlier, later).Union(changedFailovers(later, earlier))
	records := inv.Units.allRecords()
	unaffected := make(sets.Set[*Record], len(records))
	for _, record := range records {
		if !slices.Equal(record.Pins, next.Policy.PinsOn(record.Roots...)) {
			continue
		}
		if ruled, err := next.Policy.Decide(record.Facts); err == nil && record.Doubt == nil && record.RuledAs(ruled) && !failsOver.Has(ruled.Rule) {
			unaffected.Insert(record)
		}
	}
	return unaffected
}

// changedFailovers names the rules of one list that have failoverAfter, and are not in the other list as they are.
func changedFailovers(list, other []rules.Rule) sets.Set[string] {
	names := sets.New[string]()
	for _, rule := range list {
		if rule.FailoverAfter != nil && !slices.ContainsFunc(other, func(r rules.Rule) bool { return equality.Semantic.DeepEqual(rule, r) }) {
			names.Insert(rule.Name)
		}
	}
	return names
}

// Activate puts rules in force and, if they judge differently, has every unit judged again but for the unaffected.
// A unit that has changed since Unaffected looked at it is judged all the same. Only one goroutine may call it.
func (inv *Inventory) Activate(next ActiveRules, unaffected sets.Set[*Record]) {
	if !inv.Units.Rules().readsRootsLike(next) {
		inv.Units.unload()
		inv.Roots.reread(next.Policy)
	}
	inv.Units.activate(next, unaffected)
	if next.Configuration.Draining {
		inv.Handlers.DrainStarted()
	}
}
