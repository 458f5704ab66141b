package inventory

import (
	"reflect"
	"time"

	"shardgate.dev/shardgate/rules"
)

// entry is how a Record is stored. Most of a Record is the same for thousands of units, and so they share that part.
type entry struct {
	// shared is the Record without the fields below, and without Watched.
	shared *Record

	facts                  rules.Facts
	roots, reconciled      []rules.RootReference
	created, healthChanged time.Time

	// serial counts the entries in the order in which they were stored.
	serial uint64
	// index is the entry's place in records.all. It is the only field that changes, under the lock of Units.
	index int
}

// record returns nil for a nil entry.
func (e *entry) record() *Record {
	if e == nil {
		return nil
	}
	record := *e.shared
	record.Facts, record.Roots, record.Reconciled, record.Created, record.HealthChanged = e.facts, e.roots, e.reconciled, e.created, e.healthChanged
	return &record
}

// maxShared bounds sharedParts, because some reasons name their unit and are never seen again.
const maxShared = 1000

// sharedParts has the shared parts of recent entries, under the fields in which they most often differ.
type sharedParts map[sharedKey]*Record

type sharedKey struct {
	shard, reason              string
	marks                      int
	healthy, moving, unwatched bool
}

func (s sharedParts) newEntry(record Record) *entry {
	e := &entry{facts: record.Facts, roots: record.Roots, reconciled: record.Reconciled, created: record.Created, healthChanged: record.HealthChanged}
	record.Facts, record.Roots, record.Reconciled, record.Created, record.HealthChanged = rules.Facts{}, nil, nil, time.Time{}, time.Time{}
	record.Watched = nil
	key := sharedKey{record.Shard, record.Target.Reason, len(record.Rollouts), record.Healthy, record.Moving, record.Unwatched}
	if e.shared = s[key]; !reflect.DeepEqual(e.shared, &record) {
		if len(s) >= maxShared {
			clear(s)
		}
		e.shared, s[key] = &record, &record
	}
	return e
}
