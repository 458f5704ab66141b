// Package gaps notices what an operator does that the rules fail to describe, for the proxy's report.
// Rewrites follows its writes to shared objects, and HiddenReads its gets of objects that another shard has.
// Neither changes the answer to any request. The function proxylease.Gaps turns the reports into advice.
package gaps

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

const (
	// remembered outlasts the longest back-off of a work queue, 1,000 s, so that a gap does not come and go between retries.
	remembered = 20 * time.Minute
	// maxObjects bounds the objects that are followed.
	maxObjects = 512
)

// recent holds what has lately been seen of some objects. Its owner locks it.
type recent[T any] map[proxylease.Object]*entry[T]

type entry[T any] struct {
	seen  T
	count int
	last  time.Time
}

// get returns an object's entry, which is new if the object has been forgotten.
// To make room it drops the entry that has counted least, so that a burst of other objects does not hide a gap.
func (r recent[T]) get(object proxylease.Object, now time.Time) *entry[T] {
	if found := r[object]; found != nil && now.Sub(found.last) <= remembered {
		return found
	}
	if r.expire(now); len(r) >= maxObjects {
		delete(r, slices.MinFunc(slices.Collect(maps.Keys(r)), func(a, b proxylease.Object) int {
			return cmp.Or(cmp.Compare(r[a].count, r[b].count), r[a].last.Compare(r[b].last))
		}))
	}
	r[object] = &entry[T]{last: now}
	return r[object]
}

func (r recent[T]) expire(now time.Time) {
	maps.DeleteFunc(r, func(_ proxylease.Object, e *entry[T]) bool { return now.Sub(e.last) > remembered })
}

// counted returns the objects that have reached a count. They are sorted by name,
// so that proxies which have room for only a few of them report the same ones.
func (r recent[T]) counted(least int, now time.Time) (objects []proxylease.Object) {
	r.expire(now)
	for object, e := range r {
		if e.count >= least {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b proxylease.Object) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
	})
	return objects
}
