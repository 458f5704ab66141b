package inventory

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// Unaffected is the units for which an edit decides what the active rules did: those whose records were stored up to a
// moment, except for some.
type Unaffected struct {
	// upTo is the serial number of the last record that was looked at.
	upTo   uint64
	except rootSet
}

// Unaffected finds the units that the next rules leave alone, so that an edit which moves one unit does not queue it behind all
// others. It returns nil unless only the routing has changed.
//
// It tries only the edited rules on each unit, and all the rules on the units that one of those matches. An edit of the pins
// alone looks at no other unit.
func (inv *Inventory) Unaffected(next ActiveRules) *Unaffected {
	now := inv.Units.Summary()
	if !now.Loaded || next.Policy == nil || !now.Rules.differsOnlyInRouting(next) {
		return nil
	}
	before, after := now.Rules.Policy, next.Policy
	edited, newDefault := editedMatchers(before, after), before.Spec.DefaultShard != after.Spec.DefaultShard
	unaffected, entries := inv.Units.beginSearch(repinned(before, after), len(edited) > 0 || newDefault)
	// A failover also depends on the parts of a rule that its decision does not show.
	failsOver := changedFailovers(before.Spec.Rules, after.Spec.Rules).Union(changedFailovers(after.Spec.Rules, before.Spec.Rules))
	for _, e := range entries {
		if !newDefault && !mayMatch(edited, &e.facts) {
			continue
		}
		if ruled, err := after.Decide(e.facts); err != nil || !e.shared.RuledAs(ruled) || failsOver.Has(ruled.Rule) {
			unaffected.except.Insert(e.roots...)
		}
	}
	return unaffected
}

// beginSearch excepts the units of these roots, and those that are in doubt. It also returns all entries if they are wanted.
func (u *Units) beginSearch(roots []rules.RootReference, wantAll bool) (unaffected *Unaffected, all []*entry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	unaffected = &Unaffected{upTo: u.records.serial, except: rootSet{}}
	for _, ref := range roots {
		if e := u.records.byRoot[ref]; e != nil {
			unaffected.except.Insert(e.roots...)
		}
	}
	for _, e := range u.records.undecided.byLead {
		unaffected.except.Insert(e.roots...)
	}
	if wantAll {
		all = slices.Clone(u.records.all)
	}
	return unaffected, all
}

// editedMatchers returns the matches of the rules that the two policies do not have alike and in the same order. Both decide
// the same for a unit with no root that one of these matches.
func editedMatchers(before, after *rules.Policy) (edited []*rules.Matcher) {
	later, laterMatchers := after.Spec.Rules, after.Matchers()
	for i, matcher := range before.Matchers() {
		rule := before.Spec.Rules[i]
		j := slices.IndexFunc(later, func(other rules.Rule) bool { return other.Name == rule.Name })
		if j < 0 || !equality.Semantic.DeepEqual(rule, later[j]) {
			edited = append(edited, matcher)
			continue
		}
		edited = append(edited, laterMatchers[:j]...)
		later, laterMatchers = later[j+1:], laterMatchers[j+1:]
	}
	return append(edited, laterMatchers...)
}

// mayMatch says whether one of the matches holds, or fails, for any root of a unit.
func mayMatch(matchers []*rules.Matcher, facts *rules.Facts) bool {
	for _, matcher := range matchers {
		if matches, err := matcher.Matches(*facts); matches || err != nil {
			return true
		}
	}
	for i := range facts.OtherRoots {
		if mayMatch(matchers, &facts.OtherRoots[i]) {
			return true
		}
	}
	return false
}

// repinned returns the roots whose pins differ between two policies.
func repinned(before, after *rules.Policy) (roots []rules.RootReference) {
	for _, pin := range slices.Concat(before.Spec.Pins, after.Spec.Pins) {
		if root, err := after.PinnedRoot(pin); err == nil && !slices.Equal(before.PinsOn(root), after.PinsOn(root)) {
			roots = append(roots, root)
		}
	}
	return roots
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
