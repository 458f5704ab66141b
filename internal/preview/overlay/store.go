package overlay

import (
	"hash/maphash"
	"maps"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/resourceversion"
)

// firstVersion is below every resourceVersion that the overlay gives out, and above any that etcd will reach. So a
// written object is newer than the real one for clients that compare. Real objects keep their resourceVersions, which
// some operators copy into what they write.
const firstVersion = uint64(4e18)

// entry is an object that has been written. It is never changed, only replaced.
type entry struct {
	// original is the real object at the first write, and current is the object after the last. Either may be nil.
	// They are kept as JSON, which is several times smaller than the decoded form.
	original, current []byte
	// version is the resourceVersion of the last write, and first is that of the first.
	version, first uint64
	// created means that current was created in the overlay, and so is not the real object of its name, if there is one.
	created bool
}

// position is how far a client has read: up to one resourceVersion of the API server's, and one of the overlay's.
type position struct {
	real    string
	overlay uint64
}

// store holds the written objects, and tells watches of each write.
type store struct {
	// writing makes the writes to one object take turns, from reading it to storing the result.
	writing [256]sync.Mutex
	seed    maphash.Seed

	mu      sync.Mutex // guards the fields below
	version uint64
	entries map[schema.GroupResource]map[Key]*entry
	// revealed are the objects that the client has written back from their disguise to what they really are.
	revealed sets.Set[Key]
	// positions has the meaning of each resourceVersion that was given to a list or a bookmark.
	positions     map[uint64]position
	subscriptions map[*subscription]schema.GroupResource
}

func newStore() *store {
	return &store{
		seed: maphash.MakeSeed(), version: firstVersion, entries: map[schema.GroupResource]map[Key]*entry{}, revealed: sets.New[Key](),
		positions: map[uint64]position{}, subscriptions: map[*subscription]schema.GroupResource{},
	}
}

func (s *store) lock(key Key) (unlock func()) {
	mu := &s.writing[maphash.Comparable(s.seed, key)%uint64(len(s.writing))]
	mu.Lock()
	return mu.Unlock
}

func (s *store) get(key Key) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[key.GroupResource][key]
}

func (s *store) isRevealed(key Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revealed.Has(key)
}

// put stores the result of a write, and gives it its resourceVersion. For a delete, after is nil.
func (s *store) put(found *state, after *unstructured.Unstructured) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	next := &entry{version: s.version, first: s.version, created: found.shown == nil}
	if found.entry != nil {
		next.original, next.first, next.created = found.entry.original, found.entry.first, next.created || found.entry.created
	} else {
		next.original = encodeObject(found.real)
	}
	if after != nil {
		after.SetResourceVersion(strconv.FormatUint(s.version, 10))
		next.current = encodeObject(after)
	}
	if s.entries[found.key.GroupResource] == nil {
		s.entries[found.key.GroupResource] = map[Key]*entry{}
	}
	s.entries[found.key.GroupResource][found.key] = next
	s.publish(found.key, change{before: found.shown, after: after, version: s.version})
}

// reveal ends an object's disguise. Nothing else is kept of it.
func (s *store) reveal(found *state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revealed.Insert(found.key)
	s.publish(found.key, change{before: found.shown, after: found.real, version: s.version})
}

func (s *store) publish(key Key, c change) {
	for subscription, resource := range s.subscriptions {
		if resource == key.GroupResource {
			subscription.add(c)
		}
	}
}

// snapshot is the entries of one resource at one moment.
type snapshot struct {
	entries map[Key]*entry
	version uint64
}

// snapshot returns the entries of a resource. A subscription, which may be nil, gets every later write.
func (s *store) snapshot(resource schema.GroupResource, subscription *subscription) snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if subscription != nil {
		s.subscriptions[subscription] = resource
	}
	return snapshot{entries: maps.Clone(s.entries[resource]), version: s.version}
}

func (s *store) unsubscribe(subscription *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.subscriptions, subscription)
}

func (s *store) all() map[Key]*entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[Key]*entry{}
	for _, entries := range s.entries {
		maps.Copy(all, entries)
	}
	return all
}

// versionOf returns a resourceVersion from which a watch resumes at a position.
func (s *store) versionOf(resource schema.GroupResource, at position) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.entries[resource]) == 0 {
		return at.real
	}
	s.version++
	s.positions[s.version] = at
	return strconv.FormatUint(s.version, 10)
}

// positionOf is the inverse of versionOf. The resourceVersion of a real object says nothing about the overlay, so such
// a watch is sent all of it again. That of a written object says nothing about the API server, and real is then empty.
func (s *store) positionOf(version string) position {
	number := resourceversion.Parse(version)
	if number < firstVersion {
		return position{real: version}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, found := s.positions[number]; found {
		return at
	}
	return position{overlay: number}
}
