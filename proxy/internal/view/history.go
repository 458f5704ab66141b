package view

import "slices"

// sentEvent is one event that was sent to the client, with what is needed to undo it.
type sentEvent struct {
	version  uint64 // the resourceVersion that the client would resume from after this event
	position uint64 // the view's position after this event
	entry    *entry // nil for a bookmark
	before   clientState
	injected bool // The event came from a fetch, and not from the upstream watch.
}

func (e sentEvent) streamed() bool { return e.entry != nil && !e.injected }

// historyLength is the least number of events that a history keeps. A cut connection loses
// whatever its socket buffers held, and a client that has lost more events than this must list again.
const historyLength = 1024

// history holds the latest events that were sent, oldest first.
type history struct {
	events []sentEvent
	// forgotten is the position of the last event that was dropped to make room.
	forgotten uint64
	// injectedAt is the position at which an event was last injected.
	injectedAt uint64
}

func (h *history) add(event sentEvent) {
	if len(h.events) == 2*historyLength {
		h.forgotten = h.events[historyLength-1].position
		h.events = slices.Delete(h.events, 0, historyLength)
	}
	h.events = append(h.events, event)
	if event.injected {
		h.injectedAt = event.position
	}
}

// connectionEnd is what the proxy knows of how the client's last connection ended.
type connectionEnd uint8

const (
	cut      connectionEnd = iota // The connection broke, so the last events may have been lost.
	finished                      // The proxy wrote the whole response.
	received                      // The client has since sent a request on the same connection, so it has read the whole response.
)

// resumeMatch is how well the resourceVersion of a resume matches a view's history.
type resumeMatch uint8

const (
	unrelated resumeMatch = iota // The view never sent this version.
	ambiguous                    // The view may have sent it, but what the client has cannot be worked out.
	exact                        // The view can be rewound to it.
)

// locate finds the first and the last event after which the client would resume from version.
// There can be several: a move does not advance the position, and an injected object has its own old version.
func (h *history) locate(version uint64, end connectionEnd) (first, last int, result resumeMatch) {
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
		// A shard's copy of a singleton is streamed with the previous event's version, and again on each connection.
		if h.events[i].streamed() && h.events[i].version != version {
			if end == cut {
				return 0, 0, ambiguous
			}
			// A finished response is seldom lost, and not as far back as the last time the version was sent.
			return i + slices.IndexFunc(h.events[i:], func(event sentEvent) bool { return event.version == version }), last, exact
		}
	}
	return first, last, exact
}

// rewind takes the view back to what a client that resumes from version has seen.
// Objects whose events the client may or may not have received become unsure.
func (s *state) rewind(version uint64, end connectionEnd) {
	first, last, _ := s.history.locate(version, end)
	for i, event := range slices.Backward(s.history.events) {
		if i <= first {
			break
		}
		if event.entry == nil {
			continue
		}
		// A fetch cannot replace a streamed event or bring a deleted object, so the upstream watch must repeat them.
		if event.streamed() || s.entries[event.entry.key()] != event.entry {
			s.position = min(s.position, s.history.events[i-1].position)
		}
		e := s.restore(event.entry)
		if e.client = event.before; i <= last {
			e.client = unsure
		}
		s.stale[e] = struct{}{}
	}
	s.history = history{events: []sentEvent{{version: version, position: s.position}}}
}

// restore puts back an entry whose deletion the client has not seen.
func (s *state) restore(e *entry) *entry {
	if current := s.entries[e.key()]; current != e {
		if current != nil {
			s.drop(current)
		}
		s.entries[e.key()] = e
	}
	return e
}

// markDisagreements marks as unsure the objects on which two views disagree, when either could be the client's.
func (s *state) markDisagreements(other *state) {
	for key, e := range s.entries {
		if twin := other.entries[key]; twin != nil && twin.version == e.version && twin.client != e.client {
			e.client = unsure
			s.stale[e] = struct{}{}
		}
	}
}

// hasEventAfter says whether an object was sent after the client had been given version.
func (h *history) hasEventAfter(version uint64) bool {
	first := slices.IndexFunc(h.events, func(event sentEvent) bool { return event.version == version })
	return first >= 0 && slices.ContainsFunc(h.events[first+1:], func(event sentEvent) bool { return event.entry != nil })
}

// endsAt says whether the last event that was sent had this version.
func (h *history) endsAt(version uint64) bool {
	return len(h.events) > 0 && h.events[len(h.events)-1].version == version
}
