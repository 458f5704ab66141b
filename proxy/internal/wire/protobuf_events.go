package wire

import (
	"encoding/binary"
	"io"

	"k8s.io/apimachinery/pkg/watch"
)

// frameHeader is the size of the length that precedes each event.
const frameHeader = 4

func (codec protobufCodec) Events(src io.Reader) *EventReader { return newEventReader(src, codec) }

func (protobufCodec) padding([]byte) int { return 0 }

func (protobufCodec) hasEvent(data []byte, _ *nesting) bool {
	if len(data) < frameHeader {
		return false
	}
	size := binary.BigEndian.Uint32(data)
	return size > MaxObject || int(size) <= len(data)-frameHeader
}

func (codec protobufCodec) parseEvent(data []byte, event *Event) (n int, err error) {
	if !codec.hasEvent(data, nil) {
		return 0, errShort
	}
	size := binary.BigEndian.Uint32(data)
	if size > MaxObject {
		return 0, errObjectTooLarge
	}
	n = frameHeader + int(size)
	var typeName string
	f := fields{rest: data[frameHeader:n]}
	for f.next() {
		switch f.number {
		case eventTypeField:
			typeName = f.text()
		case eventObject:
			extension := fields{rest: f.bytes()}
			for extension.next() {
				if extension.number == extensionRaw {
					event.Object = extension.bytes()
				}
			}
			f.check(extension.err)
		}
	}
	if f.err != nil {
		return 0, f.err
	}
	if event.Type, err = eventType(typeName); err != nil {
		return 0, err
	}
	if len(event.Object) == 0 {
		return 0, errNoEventObject
	}
	if event.Type == watch.Error {
		return n, nil
	}
	return n, scanProtobuf(event.Object, event.Meta)
}

func (protobufCodec) AppendEvent(dst []byte, eventType watch.EventType, object []byte) []byte {
	extension := fieldSize(extensionRaw, len(object))
	dst = binary.BigEndian.AppendUint32(dst, uint32(fieldSize(eventTypeField, len(eventType))+fieldSize(eventObject, extension)))
	dst = appendField(dst, eventTypeField, string(eventType))
	return appendField(appendFieldHeader(dst, eventObject, extension), extensionRaw, object)
}

func (protobufCodec) Unframe(frame []byte) []byte { return frame[frameHeader:] }
