package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// belief is what the client has been told about one object.
type belief uint8

const (
	absent belief = iota
	present
	unsure // the event that would decide it may have been lost with a connection
)

// object is one object as a list or the upstream watch gave it.
type object struct {
	namespace, name string
	version         uint64
	visibility.Subject
}

// entry is all that is kept of an object, hidden or not.
type entry struct {
	id           string // namespace/name, then the UID, in one allocation
	version      uint64
	links, chain []assignments.Ref
	keyLength    uint16
	told         belief
	wanted       bool // what the client should believe; meaningful while the entry is owed
	ahead        bool // a fetch found a newer version, so the stream will bring the object
}

func (e *entry) key() string { return e.id[:e.keyLength] }
func (e *entry) uid() string { return e.id[e.keyLength:] }

// state is one view: what upstream has, what the client has been told, and the difference that it is owed.
// It does no I/O and is not safe for concurrent use.
type state struct {
	entries map[string]*entry
	byRef   map[assignments.Ref][]*entry
	owed    map[*entry]struct{}
	owing   map[assignments.Ref]int // the owed entries of each ref
	suspect map[*entry]struct{}     // to be reconsidered
	splits  map[*entry]struct{}
	// position is the resourceVersion up to which the upstream watch has been applied.
	position uint64
	// streamed is the newest version that was relayed to the client. A position behind it has been rewound.
	streamed uint64
	history  history
}

func newState() *state {
	return &state{
		entries: map[string]*entry{}, byRef: map[assignments.Ref][]*entry{},
		owed: map[*entry]struct{}{}, owing: map[assignments.Ref]int{}, suspect: map[*entry]struct{}{}, splits: map[*entry]struct{}{},
	}
}

func (s *state) find(namespace, name string) *entry { return s.entries[namespace+"/"+name] }

// list records an object that a list, or the start of a WatchList, has given or withheld.
func (s *state) list(o object, sight visibility.Sight) {
	e := s.put(o, sight)
	if e.told = absent; sight.Visible {
		e.told = present
	}
}

// observe applies an upstream event, and returns the event that the client gets for it, if any.
func (s *state) observe(eventType watch.EventType, o object, sight visibility.Sight) watch.EventType {
	s.position = max(s.position, o.version)
	if e := s.find(o.namespace, o.name); e != nil && e.told == unsure && o.version < e.version {
		return "" // repeated after a rewind, and the client may have the newer one
	}
	e := s.put(o, sight)
	before := e.told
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
		out, e.told = watch.Added, present
	case before != absent && !sight.Waits:
		out, e.told = watch.Deleted, absent
	}
	if out != "" {
		s.streamed = max(s.streamed, o.version)
		s.history.add(sent{version: o.version, position: s.position, entry: e, before: before})
	}
	return out
}

// question marks the entries that depend on ref as suspect.
func (s *state) question(ref assignments.Ref) {
	for _, e := range s.byRef[ref] {
		s.suspect[e] = struct{}{}
	}
}

// reconsider applies a new sight of an unchanged object.
func (s *state) reconsider(e *entry, sight visibility.Sight) {
	delete(s.suspect, e)
	s.forgive(e)
	s.link(e, sight)
	if agreed := e.told == present && sight.Visible || e.told == absent && !sight.Visible; agreed || sight.Waits {
		return
	}
	e.wanted = sight.Visible
	s.owed[e] = struct{}{}
	for _, ref := range e.chain {
		s.owing[ref]++
	}
}

// fetchable says whether the client is owed an event that only a fetch can supply.
// An object newer than the position would take the client ahead of the stream.
func (s *state) fetchable(e *entry) bool {
	_, owed := s.owed[e]
	return owed && !e.ahead && e.version <= s.position
}

// inject takes a fetched object, and returns the event that the client gets for it, if any.
// Only the very version that the stream last gave will do: any other would bend the object's history.
func (s *state) inject(e *entry, version uint64) watch.EventType {
	if !s.fetchable(e) || version < e.version {
		return ""
	}
	if e.ahead = version > e.version; e.ahead {
		return ""
	}
	s.history.add(sent{version: version, position: s.position, entry: e, before: e.told, injected: true})
	s.forgive(e)
	if e.wanted {
		e.told = present
		return watch.Added
	}
	e.told = absent
	return watch.Deleted
}

// mark records that the client was given the position, in a bookmark or as the version of a list.
func (s *state) mark() { s.markAs(s.position) }

// markAs records that a client which resumes from version has everything up to the position.
func (s *state) markAs(version uint64) { s.history.add(sent{version: version, position: s.position}) }

func (s *state) put(o object, sight visibility.Sight) *entry {
	e := s.find(o.namespace, o.name)
	if e == nil || e.uid() != o.UID {
		told := absent
		if e != nil {
			told = e.told
			s.drop(e)
		}
		e = &entry{id: o.namespace + "/" + o.name + o.UID, keyLength: uint16(len(o.namespace) + 1 + len(o.name)), told: told}
		s.entries[e.key()] = e
	}
	s.forgive(e)
	e.version, e.links, e.ahead = o.version, o.Links, false
	s.link(e, sight)
	return e
}

func (s *state) drop(e *entry) {
	s.forgive(e)
	s.link(e, visibility.Sight{})
	delete(s.suspect, e)
	delete(s.entries, e.key())
}

func (s *state) forgive(e *entry) {
	if _, owed := s.owed[e]; !owed {
		return
	}
	delete(s.owed, e)
	for _, ref := range e.chain {
		if s.owing[ref]--; s.owing[ref] == 0 {
			delete(s.owing, ref)
		}
	}
}

func (s *state) link(e *entry, sight visibility.Sight) {
	if sight.Split && sight.Visible {
		s.splits[e] = struct{}{}
	} else {
		delete(s.splits, e)
	}
	if !slices.Equal(e.chain, sight.Chain) {
		for _, ref := range e.chain {
			if s.byRef[ref] = slices.DeleteFunc(s.byRef[ref], func(other *entry) bool { return other == e }); len(s.byRef[ref]) == 0 {
				delete(s.byRef, ref)
			}
		}
		for _, ref := range sight.Chain {
			s.byRef[ref] = append(s.byRef[ref], e)
		}
	}
	e.chain = sight.Chain
}
