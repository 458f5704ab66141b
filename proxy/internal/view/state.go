package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// clientState is whether the client's cache has an object, going by the events that it has been sent.
type clientState uint8

const (
	absent clientState = iota
	present
	unsure // The event that would decide it may have been lost with a connection.
)

// object is one object as a list or the upstream watch returned it.
type object struct {
	namespace, name string
	version         uint64
	visibility.Subject
}

// state holds a view's objects: what the API server has, what the client has been sent, and the difference.
// The client is owed an event for each object in that difference. state does no I/O and is not safe for concurrent use.
type state struct {
	entries   map[string]*entry // by namespace/name
	byRef     refIndex
	owed      map[*entry]struct{}     // the entries for which the client is owed an event
	owedByRef map[assignments.Ref]int // counts the owed entries of each owner and root
	stale     map[*entry]struct{}     // the entries whose visibility must be looked at again
	splits    map[*entry]struct{}     // the visible entries whose roots are in several shards
	// position is the resourceVersion up to which the upstream watch has been applied.
	position uint64
	// streamed is the newest version that was relayed to the client. If position is lower, the view has been rewound.
	streamed uint64
	history  history
}

func newState() *state {
	return &state{
		entries: map[string]*entry{}, byRef: newRefIndex(),
		owed: map[*entry]struct{}{}, owedByRef: map[assignments.Ref]int{}, stale: map[*entry]struct{}{}, splits: map[*entry]struct{}{},
	}
}

func (s *state) find(namespace, name string) *entry { return s.entries[namespace+"/"+name] }

// recordListed records an object of a list, or of a WatchList's initial events. The client has been sent it if it is visible.
func (s *state) recordListed(o object, sight visibility.Sight) {
	e := s.put(o, sight)
	if e.client = absent; sight.Visible {
		e.client = present
	}
}

// observe applies an upstream event, and returns the event that the client gets for it, if any.
func (s *state) observe(eventType watch.EventType, o object, sight visibility.Sight) watch.EventType {
	s.position = max(s.position, o.version)
	if e := s.find(o.namespace, o.name); e != nil && e.client == unsure && o.version < e.version {
		return "" // The event is a repeat after a rewind, and the client may have the newer version.
	}
	e := s.put(o, sight)
	before := e.client
	var out watch.EventType
	switch wanted := sight.Visible && !sight.Waits || before == present && sight.Waits; {
	case eventType == watch.Deleted:
		s.drop(e)
		if before != absent {
			out = watch.Deleted
		}
	case wanted && before == present:
		out = watch.Modified
	case wanted:
		out, e.client = watch.Added, present
	case before != absent && !sight.Waits:
		out, e.client = watch.Deleted, absent
	}
	if out != "" {
		s.streamed = max(s.streamed, o.version)
		s.history.add(sentEvent{version: o.version, position: s.position, entry: e, before: before})
	}
	return out
}

// markStale marks the entries that depend on ref as stale.
func (s *state) markStale(ref assignments.Ref) {
	for e := range s.byRef.entries(ref) {
		s.stale[e] = struct{}{}
	}
}

// reevaluate applies the new visibility of an unchanged object. If the client's cache disagrees, the client is owed an event.
func (s *state) reevaluate(e *entry, sight visibility.Sight) {
	delete(s.stale, e)
	s.clearOwed(e)
	s.link(e, e.links(), sight)
	if agreed := e.client == present && sight.Visible || e.client == absent && !sight.Visible; agreed || sight.Waits {
		return
	}
	e.shouldHave = sight.Visible
	s.owed[e] = struct{}{}
	for _, ref := range e.chain() {
		s.owedByRef[ref]++
	}
}

// fetchable says whether the client is owed an event that only a fetch can supply. An object that is
// newer than the position is not fetched, because it would take the client ahead of the upstream watch.
func (s *state) fetchable(e *entry) bool {
	_, owed := s.owed[e]
	return owed && !e.ahead && e.version <= s.position
}

// inject applies a fetched object, and returns the event that the client gets for it, if any. It accepts only
// the version that the upstream watch last brought. With any other, the client would see the object's versions out of order.
func (s *state) inject(e *entry, version uint64) watch.EventType {
	if !s.fetchable(e) || version < e.version {
		return ""
	}
	if e.ahead = version > e.version; e.ahead {
		return ""
	}
	s.history.add(sentEvent{version: version, position: s.position, entry: e, before: e.client, injected: true})
	s.clearOwed(e)
	if e.shouldHave {
		e.client = present
		return watch.Added
	}
	e.client = absent
	return watch.Deleted
}

// recordPosition records that the client was sent the position, in a bookmark or as the version of a list.
func (s *state) recordPosition() { s.recordResumePoint(s.position) }

// recordResumePoint records that a client which resumes from version has everything up to the position.
func (s *state) recordResumePoint(version uint64) {
	s.history.add(sentEvent{version: version, position: s.position})
}

func (s *state) put(o object, sight visibility.Sight) *entry {
	e := s.find(o.namespace, o.name)
	if e == nil || e.uid() != o.UID {
		client := absent
		if e != nil {
			client = e.client
			s.drop(e)
		}
		e = &entry{id: o.namespace + "/" + o.name + o.UID, keyLength: uint16(len(o.namespace) + 1 + len(o.name)), client: client}
		s.entries[e.key()] = e
	}
	s.clearOwed(e)
	e.version, e.ahead = o.version, false
	s.link(e, o.Links, sight)
	return e
}

func (s *state) drop(e *entry) {
	s.clearOwed(e)
	s.link(e, e.links(), visibility.Sight{}) // The links stay, because a rewind may restore the entry.
	delete(s.stale, e)
	delete(s.entries, e.key())
}

func (s *state) clearOwed(e *entry) {
	if _, owed := s.owed[e]; !owed {
		return
	}
	delete(s.owed, e)
	for _, ref := range e.chain() {
		if s.owedByRef[ref]--; s.owedByRef[ref] == 0 {
			delete(s.owedByRef, ref)
		}
	}
}

func (s *state) link(e *entry, links []assignments.Ref, sight visibility.Sight) {
	if sight.Split && sight.Visible {
		s.splits[e] = struct{}{}
	} else {
		delete(s.splits, e)
	}
	if !slices.Equal(e.chain(), sight.Chain) {
		for _, ref := range e.chain() {
			s.byRef.remove(ref, e)
		}
		for _, ref := range sight.Chain {
			s.byRef.add(ref, e)
		}
	}
	e.setRefs(links, sight.Chain)
}
