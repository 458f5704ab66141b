package wire

import (
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/watch"
)

// Event is one event of a watch.
type Event struct {
	Type   watch.EventType
	Object []byte
	// Meta is empty for an ERROR. For a Table it is the row's.
	Meta *Meta
}

// eventFormat is the part of reading a watch that depends on the codec.
type eventFormat interface {
	// parseEvent reads the event that data starts with, and returns its framed length, or errShort.
	parseEvent(data []byte, event *Event) (int, error)
	// hasEvent says whether data holds enough for parseEvent not to return errShort. It continues where the last call
	// with the same progress stopped, so that an event that arrives in many pieces is scanned once.
	hasEvent(data []byte, progress *nesting) bool
	// padding returns the number of bytes at the start of data that belong to no event.
	padding(data []byte) int
}

// EventReader splits a watch into events.
type EventReader struct {
	format eventFormat
	window window
	idle   []byte
	event  Event
	meta   Meta
}

func newEventReader(src io.Reader, format eventFormat) *EventReader {
	idle := make([]byte, idleSize)
	return &EventReader{format: format, window: window{src: src, buffer: idle}, idle: idle}
}

// Next waits for one event, which is valid until the next call. The error is io.EOF only if the
// stream ended between two events.
func (r *EventReader) Next() (*Event, error) {
	r.resetEvent()
	for r.skipPadding(); len(r.window.pending()) == 0; r.skipPadding() {
		r.window.moveTo(r.idle, nil)
		if err := r.window.read(); err != nil {
			return nil, err
		}
	}
	n, err := r.format.parseEvent(r.window.pending(), &r.event)
	if errors.Is(err, errShort) {
		r.resetEvent()
		for progress := (nesting{}); !r.format.hasEvent(r.window.pending(), &progress); {
			if err := r.window.read(); err != nil {
				return nil, unexpected(err)
			}
		}
		n, err = r.format.parseEvent(r.window.pending(), &r.event)
	}
	if err == nil && n > MaxObject {
		err = errObjectTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("reading a watch event: %w", err)
	}
	r.window.consume(n)
	return &r.event, nil
}

// Buffered says whether Next would return without reading, in which case a flush can wait.
func (r *EventReader) Buffered() bool {
	r.skipPadding()
	return r.format.hasEvent(r.window.pending(), &nesting{})
}

func (r *EventReader) skipPadding() { r.window.consume(r.format.padding(r.window.pending())) }

func (r *EventReader) resetEvent() {
	r.meta.reset()
	r.event = Event{Meta: &r.meta}
}

// eventType returns the constant for an event type. Unlike name, that does not point into the buffer.
func eventType(name string) (watch.EventType, error) {
	for _, known := range [...]watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error} {
		if name == string(known) {
			return known, nil
		}
	}
	return "", fmt.Errorf("unknown event type %.32q", name)
}

var errNoEventObject = errors.New("the event has no object")
