// Package singletons lets a shard read back its writes to the singletons that only the default shard stores.
//
// Such a write goes upstream as a dry run. An operator that then waits to see it would wait for ever, so the proxy
// keeps the result as the shard's copy. Gets, lists and watches show the copy until the stored object changes.
package singletons

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/rules"
)

// Key names one object.
type Key struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// IsDryRun says whether an object is a singleton that only another shard really writes.
func IsDryRun(config *rules.Configuration, shard string, key Key) bool {
	return config.DefaultShard != shard && slices.ContainsFunc(config.Singletons, func(s rules.Singleton) bool {
		return s.Group == key.Resource.Group && s.Resource == key.Resource.Resource && s.Name == key.Name && (s.Namespace == "" || s.Namespace == key.Namespace)
	})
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
	mu     sync.Mutex // guards the rest
	copies map[Key]*Copy
	// shownTo has the queries whose clients may have a copy in their cache.
	shownTo map[query]map[Key]struct{}
	changed chan struct{} // closed when a copy is put
}

// Over returns the copy, if any, that stands in for the stored object, which is at a version or absent if that is 0.
// A copy of an earlier state is forgotten.
func (c *Copies) Over(key Key, version uint64) *Copy {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.copies[key]
	if found != nil && (version > found.Base || version == 0 && found.Base != 0) {
		delete(c.copies, key)
		return nil
	}
	return found
}

// Replace puts a copy in the place of previous, and says whether that was still there. A write that changes
// nothing causes no event, or an operator that writes on every event would never rest.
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

// nextChange returns a channel that is closed when a copy is put.
func (c *Copies) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// within returns the copies in a query's resource and namespace.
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

// takeMisled says, once, that a query's client was shown a copy of something that the shard now really writes.
func (c *Copies) takeMisled(q query, isDryRun func(Key) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.shownTo[q])
	maps.DeleteFunc(c.shownTo[q], func(key Key, _ struct{}) bool { return !isDryRun(key) })
	return len(c.shownTo[q]) < before
}
