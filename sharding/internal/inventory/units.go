package inventory

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// Units keeps the outcome of each unit's last judgement, and knows which units must be judged again.
type Units struct {
	roots       *Roots
	assignments *Assignments
	handlers    *Handlers

	mu    sync.Mutex // guards the fields below
	rules ActiveRules
	// loaded is false until enough roots are known to form whole units. stopped is true for good once the
	// assignments are being removed. No unit can be claimed unless it is loaded and not stopped.
	loaded, stopped bool
	records         *records

	// clock counts changes, so that a Claim can tell which came after it. rulesChanged is its value at the last change of rules.
	clock, rulesChanged uint64
	// dirty has the roots whose units must be judged again, each with the clock's value at its last change.
	dirty map[rules.RootReference]uint64
	// unjudged has the dirty roots that have no record by the active rules. The counts are not whole until it is empty.
	unjudged rootSet
	// claimed has the roots that workers have now, each with the dirty roots that wait for it.
	claimed map[rules.RootReference][]rules.RootReference
}

func newUnits(handlers *Handlers) *Units {
	return &Units{
		handlers: handlers, records: newRecords(), unjudged: rootSet{},
		dirty: map[rules.RootReference]uint64{}, claimed: map[rules.RootReference][]rules.RootReference{},
	}
}

// Rules returns the active rules.
func (u *Units) Rules() ActiveRules {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.rules
}

// Summary returns the counts of the units. Its cost does not depend on how many there are.
func (u *Units) Summary() Summary {
	u.mu.Lock()
	defer u.mu.Unlock()
	summary := u.records.summary()
	summary.Rules, summary.Loaded, summary.Judged = u.rules, u.loaded, u.judged()
	return summary
}

// BlockedPins returns the units whose pins have no effect, in the order of their leads.
func (u *Units) BlockedPins() (blocked []*Record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, e := range u.records.pinBlocked.byLead {
		blocked = append(blocked, e.record())
	}
	slices.SortFunc(blocked, func(a, b *Record) int { return cmp.Compare(a.Lead.String(), b.Lead.String()) })
	return blocked
}

func (u *Units) judged() bool { return u.loaded && len(u.unjudged) == 0 }

// judgedRecords returns the records with the rules that they were all judged by. It returns nothing while some are not.
func (u *Units) judgedRecords() (ActiveRules, []*entry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.judged() {
		return ActiveRules{}, nil
	}
	return u.rules, slices.Clone(u.records.all)
}

// queued returns the roots that wait to be judged again, or are being judged.
func (u *Units) queued() rootSet {
	u.mu.Lock()
	defer u.mu.Unlock()
	return sets.KeySet(u.dirty).Union(sets.KeySet(u.claimed))
}

// together says whether the roots were all in one unit when they were last judged.
func (u *Units) together(roots []rules.RootReference) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return !slices.ContainsFunc(roots, func(ref rules.RootReference) bool { return u.records.byRoot[ref] != u.records.byRoot[roots[0]] })
}

// Stop refuses all further claims, and says whether the last one has ended.
func (u *Units) Stop() (idle bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stopped = true
	return len(u.claimed) == 0
}

// MarkDirty has the units of these roots judged again.
func (u *Units) MarkDirty(priority Priority, roots ...rules.RootReference) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, ref := range roots {
		u.mark(ref, priority)
	}
}

func (u *Units) mark(ref rules.RootReference, priority Priority) {
	u.clock++
	u.dirty[ref] = u.clock
	u.handlers.UnitChanged(ref, priority)
}

// markShards has the units judged again that are in these shards, or bound for them.
func (u *Units) markShards(shards sets.Set[string]) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, e := range u.records.all {
		if shards.HasAny(e.shared.Shard, e.shared.Target.Shard, e.shared.Destination) {
			u.mark(e.facts.Lead, PriorityNormal)
		}
	}
	// A claimed unit may be about to get such a record.
	for ref := range u.claimed {
		u.mark(ref, PriorityNormal)
	}
}

// unload refuses claims until activate finds the roots complete again.
func (u *Units) unload() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.clock++
	u.loaded, u.rulesChanged = false, u.clock
}

func (u *Units) activate(next ActiveRules, unaffected *Unaffected) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.dirty)+len(u.unjudged) == 0 { // A map keeps the memory of the most entries that it has ever had.
		u.dirty, u.unjudged = map[rules.RootReference]uint64{}, rootSet{}
	}
	before, wasLoaded := u.rules, u.loaded
	u.rules, u.loaded = next, wasLoaded || u.roots.complete()
	// The end of a drain counts as a change, because the assignments of a removed root kind are kept until then.
	unchanged := wasLoaded && before.judgesLike(next) && (!before.Configuration.Draining || next.Configuration.Draining)
	if unchanged || !u.loaded {
		return
	}

	u.clock++
	u.rulesChanged = u.clock
	if unaffected == nil {
		u.unjudged.Insert(u.roots.All()...).Insert(u.assignments.roots()...)
		unaffected = &Unaffected{}
	}
	maps.Copy(u.unjudged, unaffected.except)
	if u.records.serial > unaffected.upTo {
		for _, e := range u.records.all {
			if e.serial > unaffected.upTo {
				u.unjudged.Insert(e.roots...)
			}
		}
	}
	// The record of a dirty root is out of date, and a claimed one is being judged by the earlier rules.
	u.unjudged.Insert(slices.Collect(maps.Keys(u.dirty))...).Insert(slices.Collect(maps.Keys(u.claimed))...)
	for ref := range u.unjudged {
		u.mark(ref, PriorityNormal)
	}
	u.handlers.StatusChanged()
	if u.judged() {
		u.handlers.Progressed()
	}
}
