package fleet

import (
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
)

// screen returns the records that the next force would leave as they are, so that an edit which moves
// one unit does not queue it behind the whole fleet. It returns none unless only the routing has changed.
func (f *fleet) screen(next force) (unaffected sets.Set[*record]) {
	f.mu.Lock()
	var records []*record
	if f.open && next.policy != nil && f.force.onlyRoutesUnlike(next) {
		records = f.tally.records.UnsortedList()
	}
	f.mu.Unlock()

	// A record never changes, so a slow expression need not hold the lock.
	unaffected = make(sets.Set[*record], len(records))
	for _, r := range records {
		if ruled, err := next.policy.Decide(r.Facts); err == nil && r.Doubt == nil && r.RuledAs(ruled) {
			unaffected.Insert(r)
		}
	}
	return unaffected
}

// onlyRoutesUnlike says whether two forces differ in nothing but the list of rules and the default shard.
func (a force) onlyRoutesUnlike(b force) bool {
	if a.policy == b.policy || a.frozen || b.frozen || a.adopting != b.adopting || a.published.Draining || b.published.Draining {
		return false
	}
	rerouted := *a.policy.Spec
	rerouted.Rules, rerouted.DefaultShard = b.policy.Spec.Rules, b.policy.Spec.DefaultShard
	return equality.Semantic.DeepEqual(&rerouted, b.policy.Spec)
}

// touchAffected is touchAll, but for the units that screen has let off and that nothing has touched since.
func (f *fleet) touchAffected(unaffected sets.Set[*record]) {
	f.epoch++
	for r := range f.tally.records {
		if !unaffected.Has(r) {
			f.unjudged.Insert(r.Roots...)
		}
	}
	for ref := range f.dirty {
		f.unjudged.Insert(ref)
	}
	f.touchUnjudged()
}
