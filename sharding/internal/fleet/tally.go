package fleet

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// record is a unit as it was when its last job ended.
type record struct {
	units.Unit
	unwatched bool
	// trouble is why its assignments could not be written.
	trouble error
}

// tally keeps the counts behind the status and the metrics, so that neither takes a pass over the fleet.
type tally struct {
	records sets.Set[*record]
	ofRoot  map[rules.RootReference]*record
	// These count by shard. Held units are under the empty name.
	units, moving, unhealthy, unwatched counter[string]
	// These are what the Ready condition gives examples of.
	troubled, doubted, unseen, waiting examples
}

func newTally() *tally {
	return &tally{
		records: sets.New[*record](), ofRoot: map[rules.RootReference]*record{},
		units: counter[string]{}, moving: counter[string]{}, unhealthy: counter[string]{}, unwatched: counter[string]{},
	}
}

// replace gives roots a new record, or none. It returns the other roots that shared a record with them.
func (t *tally) replace(roots []rules.RootReference, next *record) (parted []rules.RootReference) {
	if next != nil {
		next.HealthChanged = time.Now()
		if earlier := t.ofRoot[next.Lead]; earlier != nil && earlier.Healthy == next.Healthy {
			next.HealthChanged = earlier.HealthChanged
		}
	}
	kept := sets.New(roots...)
	for _, ref := range roots {
		earlier := t.ofRoot[ref]
		if earlier == nil {
			continue
		}
		t.records.Delete(earlier)
		t.count(earlier, -1)
		for _, other := range earlier.Roots {
			delete(t.ofRoot, other)
			if !kept.Has(other) {
				parted = append(parted, other)
			}
		}
	}
	if next != nil {
		t.records.Insert(next)
		t.count(next, 1)
		for _, ref := range roots {
			t.ofRoot[ref] = next
		}
	}
	return parted
}

func (t *tally) count(r *record, delta int32) {
	add := func(c counter[string], holds bool) {
		if holds {
			c.add(r.Shard, delta)
		}
	}
	add(t.units, !r.New)
	add(t.moving, r.Moving)
	add(t.unhealthy, !r.New && !r.Healthy)
	add(t.unwatched, r.unwatched)

	t.troubled.set(r, delta > 0 && r.trouble != nil)
	t.doubted.set(r, delta > 0 && r.Doubt != nil)
	t.unseen.set(r, delta > 0 && r.unwatched)
	t.waiting.set(r, delta > 0 && r.Awaited != "")
}

func (c counter[K]) total() (total int32) {
	for _, count := range c {
		total += count
	}
	return total
}

// examples is a set of records that offers the same one for as long as it can, so that the status keeps still.
type examples struct {
	byLead map[rules.RootReference]*record
	shown  rules.RootReference
}

func (e *examples) set(r *record, in bool) {
	if !in {
		delete(e.byLead, r.Lead)
		return
	}
	if e.byLead == nil {
		e.byLead = map[rules.RootReference]*record{}
	}
	e.byLead[r.Lead] = r
}

// pick returns nil if the set is empty.
func (e *examples) pick() *record {
	if e.byLead[e.shown] == nil {
		for e.shown = range e.byLead {
			break
		}
	}
	return e.byLead[e.shown]
}
