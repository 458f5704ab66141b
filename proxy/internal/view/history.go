package view

import "slices"

// sent is one event that went to the client, with what is needed to take it back.
type sent struct {
	version  uint64 // what the client would resume from
	position uint64
	entry    *entry // nil for a bookmark
	before   belief
	injected bool
}

func (e sent) streamed() bool { return e.entry != nil && !e.injected }

// A cut connection loses what the socket buffers held. A client that lost more than this relists.
const historyLength = 1024

// history is the latest events sent, oldest first.
type history struct {
	events []sent
	// forgotten is the position of the last event that no longer fits.
	forgotten uint64
	// injectedAt is the position at which an event was last injected.
	injectedAt uint64
}

func (h *history) add(event sent) {
	if len(h.events) == 2*historyLength {
		h.forgotten = h.events[historyLength-1].position
		h.events = slices.Delete(h.events, 0, historyLength)
	}
	h.events = append(h.events, event)
	if event.injected {
		h.injectedAt = event.position
	}
}

// ending is what is known of the end of the client's last connection.
type ending uint8

const (
	cut      ending = iota
	finished        // the proxy wrote the whole response
	received        // and the client has since used the same connection, so it has read it
)

// fit is how well a resume point matches a view.
type fit uint8

const (
	unrelated fit = iota
	ambiguous
	exact
)

// locate finds the first and the last event after which the client would resume from version.
// There can be several: a move does not advance the position, and an injected object has its own old version.
func (h *history) locate(version uint64, end ending) (first, last int, result fit) {
	first, last = -1, -1
	for i, event := range h.events {
		if event.version == version {
			if last = i; first < 0 {
				first = i
			}
		}
	}
	switch {
	case first < 0 && version <= h.forgotten:
		return 0, 0, ambiguous
	case first < 0:
		return 0, 0, unrelated
	case end == received && last == len(h.events)-1:
		return last, last, exact
	}
	for i := last; i > first; i-- {
		// A shard's copy of a singleton is streamed with the version before it, and again on each connection.
		if h.events[i].streamed() && h.events[i].version != version {
			if end == cut {
				return 0, 0, ambiguous
			}
			// A finished response is seldom lost, and not as far back as the last time the version was sent.
			return i + slices.IndexFunc(h.events[i:], func(event sent) bool { return event.version == version }), last, exact
		}
	}
	return first, last, exact
}

// rewind takes the view back to what a client that resumes from version has seen.
func (s *state) rewind(version uint64, end ending) {
	first, last, _ := s.history.locate(version, end)
	for i, event := range slices.Backward(s.history.events) {
		if i <= first {
			break
		}
		if event.entry == nil {
			continue
		}
		// No fetch can bring an event that was streamed, nor an object that is gone. The stream must repeat them.
		if event.streamed() || s.entries[event.entry.key()] != event.entry {
			s.position = min(s.position, s.history.events[i-1].position)
		}
		e := s.restore(event.entry)
		if e.told = event.before; i <= last {
			e.told = unsure
		}
		s.suspect[e] = struct{}{}
	}
	s.history = history{events: []sent{{version: version, position: s.position}}}
}

// restore brings back an entry whose deletion the client has not seen.
func (s *state) restore(e *entry) *entry {
	if current := s.entries[e.key()]; current != e {
		if current != nil {
			s.drop(current)
		}
		s.entries[e.key()] = e
	}
	return e
}

// doubt marks the objects on which two views disagree, when either could be the client's.
func (s *state) doubt(other *state) {
	for key, e := range s.entries {
		if twin := other.entries[key]; twin != nil && twin.version == e.version && twin.told != e.told {
			e.told = unsure
			s.suspect[e] = struct{}{}
		}
	}
}

// hasEventAfter says whether an object was sent after the client had been given version.
func (h *history) hasEventAfter(version uint64) bool {
	first := slices.IndexFunc(h.events, func(event sent) bool { return event.version == version })
	return first >= 0 && slices.ContainsFunc(h.events[first+1:], func(event sent) bool { return event.entry != nil })
}

// endsAt says whether the last event that was sent had this version.
func (h *history) endsAt(version uint64) bool {
	return len(h.events) > 0 && h.events[len(h.events)-1].version == version
}
