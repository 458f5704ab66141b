package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/watch"
)

func (codec jsonCodec) Events(src io.Reader) *EventReader { return newEventReader(src, codec) }

func (jsonCodec) padding(data []byte) int { return leadingSpace(data) }

func (jsonCodec) hasEvent(data []byte, progress *nesting) bool { return progress.advance(data) }

func (jsonCodec) parseEvent(data []byte, event *Event) (n int, err error) {
	c := cursor{data: data, inWatch: true}
	var typeName string
	var object jsonObject
	for more := c.open('{'); more; more = c.next('}') {
		switch c.key() {
		case "type":
			typeName = c.text()
		case "object":
			object = c.object(event.Meta)
		default:
			c.skip()
		}
	}
	if c.err != nil {
		return 0, c.err
	}
	if event.Type, err = eventType(typeName); err != nil {
		return 0, err
	}
	if !object.found() || data[object.start] != '{' {
		return 0, errNoEventObject
	}
	event.Object = object.of(data)
	switch {
	case event.Type == watch.Error:
		event.Meta.reset()
	case object.isTable():
		row, err := onlyRow(data, object, event.Meta)
		if err != nil {
			return 0, err
		}
		if !row.object.hasMetadata && event.Type != watch.Bookmark {
			return 0, errRowWithoutMetadata
		}
	}
	return c.pos, nil
}

func (jsonCodec) AppendEvent(dst []byte, eventType watch.EventType, object []byte) []byte {
	dst = append(dst, `{"type":"`...)
	dst = append(dst, eventType...)
	dst = append(dst, `","object":`...)
	return append(append(dst, oneLine(object)...), "}\n"...)
}

// oneLine compacts an object that came from a get and may be indented, because many clients split a watch by lines.
func oneLine(object []byte) []byte {
	object = bytes.TrimSpace(object)
	if bytes.IndexByte(object, '\n') < 0 {
		return object
	}
	var compact bytes.Buffer
	if json.Compact(&compact, object) != nil {
		return object // The client's decoder reports it.
	}
	return compact.Bytes()
}

// Unframe keeps the newline, as the API server does.
func (jsonCodec) Unframe(frame []byte) []byte { return frame }

func (jsonCodec) Bookmark(sample []byte, resourceVersion string) ([]byte, error) {
	object, row, err := scanJSON(sample, &Meta{})
	if err != nil {
		return nil, err
	}
	if object.kind == "" {
		return nil, errSampleWithoutKind
	}
	bookmark := appendBookmarkMembers([]byte{'{'}, object.typeMeta, resourceVersion)
	if object.isTable() {
		bookmark = appendBookmarkRows(bookmark, sample, row, resourceVersion)
	}
	return append(bookmark, '}'), nil
}

func appendBookmarkMembers(dst []byte, of typeMeta, resourceVersion string) []byte {
	return fmt.Appendf(dst, `"kind":%s,"apiVersion":%s,"metadata":{"resourceVersion":%s}`,
		quote(of.kind), quote(of.apiVersion), quote(resourceVersion))
}

var errSampleWithoutKind = errors.New("the sample for a bookmark has no kind")
