package inventory

import (
	"k8s.io/apimachinery/pkg/api/equality"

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

// Activate puts rules in force and, if they judge differently, has every unit judged again but for the unaffected.
// A unit that has changed since Unaffected looked at it is judged all the same. Roots.ReadFor must hold for the
// policy. Only one goroutine may call it.
func (inv *Inventory) Activate(next ActiveRules, unaffected *Unaffected) {
	if !inv.Units.Rules().readsRootsLike(next) {
		inv.Units.unload()
		inv.Roots.reread(next.Policy)
	}
	inv.Units.activate(next, unaffected)
	if next.Configuration.Draining {
		inv.Handlers.DrainStarted()
	}
}
