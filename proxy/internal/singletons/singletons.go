// Package singletons lets a shard read back its writes to the singletons that only the default shard stores.
//
// Such a write goes upstream as a dry run. An operator that then waits to see it would wait for ever, so the proxy
// keeps the result as the shard's copy. Gets, lists and watches show the copy until the stored object changes.
// Start with Copies, which the fence writes, and Copies.Wrap, which shows them to reads.
//
// Frozen shows the ConfigMaps of a frozen copy's snapshot in the same way.
package singletons

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/rules"
)

// Key names one object.
type Key = assignments.Object

// IsDryRun says whether a shard's writes to an object are only dry runs: it is a singleton, and the shard is not the default one.
func IsDryRun(config *rules.Configuration, shard string, key Key) bool {
	return config.DefaultShard != shard && ownership.IsSingleton(config.Singletons, key.Resource, key.Namespace, key.Name)
}

// Copy is a singleton as one shard has written it. It is never changed, only replaced.
type Copy struct {
	Object *unstructured.Unstructured
	// Deleted says that the shard has deleted it. Object is then its last state.
	Deleted bool
	// Base is the resourceVersion of the stored object that it stands in for, or 0 if there is none.
	Base uint64
}

// Copies holds a shard's copies. The zero value is ready for use.
type Copies struct {
	mu     sync.Mutex // guards the fields below
	copies map[Key]*Copy
	// shownTo has the queries whose clients may have a copy in their cache.
	shownTo map[query]map[Key]struct{}
	changed chan struct{} // closed when a copy changes
}

// For returns the copy that stands in for the stored object, if there is one. The version is the stored
// object's, or 0 if it is absent. If the stored object has changed since the copy was made, the copy is dropped.
func (c *Copies) For(key Key, version uint64) *Copy {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.copies[key]
	if found != nil && (version > found.Base || version == 0 && found.Base != 0) {
		delete(c.copies, key)
		return nil
	}
	return found
}

// Replace stores next if the current copy is still previous, and says whether it was. A write that changes
// nothing causes no event, since an operator that writes on every event would otherwise loop.
func (c *Copies) Replace(key Key, previous, next *Copy) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copies[key] != previous {
		return false
	}
	if equality.Semantic.DeepEqual(previous, next) {
		return true
	}
	if c.copies == nil {
		c.copies = map[Key]*Copy{}
	}
	c.copies[key] = next
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	return true
}

// nextChange returns a channel that is closed when a copy changes.
func (c *Copies) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// within returns the copies in a query's resource and namespace. It first drops those whose writes are no longer dry runs.
func (c *Copies) within(q query, isDryRun func(Key) bool) map[Key]*Copy {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.copies, func(key Key, _ *Copy) bool { return !isDryRun(key) })
	found := maps.Clone(c.copies)
	maps.DeleteFunc(found, func(key Key, _ *Copy) bool { return !q.covers(key) })
	return found
}

// noteShown records that a query's client may have a copy in its cache.
func (c *Copies) noteShown(q query, key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shownTo == nil {
		c.shownTo = map[query]map[Key]struct{}{}
	}
	if c.shownTo[q] == nil {
		c.shownTo[q] = map[Key]struct{}{}
	}
	c.shownTo[q][key] = struct{}{}
}

// takeOutdated says whether a query's client was shown a copy of an object whose writes are no longer
// dry runs. It forgets those objects, so the client is made to list again only once.
func (c *Copies) takeOutdated(q query, isDryRun func(Key) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.shownTo[q])
	maps.DeleteFunc(c.shownTo[q], func(key Key, _ struct{}) bool { return !isDryRun(key) })
	return len(c.shownTo[q]) < before
}
