package wire

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// protobufMagic starts every object, before its runtime.Unknown envelope.
const protobufMagic = "k8s\x00"

// Field numbers, from apimachinery's generated.proto files.
const (
	envelopeTypeMeta, envelopeRaw    = 1, 2
	typeAPIVersion, typeKind         = 1, 2
	objectMetadata                   = 1
	metaName, metaNamespace          = 1, 3
	metaUID, metaResourceVersion     = 5, 6
	metaLabels, metaAnnotations      = 11, 12
	metaOwners                       = 13
	entryKey, entryValue             = 1, 2
	ownerKind, ownerName             = 1, 3
	ownerAPIVersion                  = 5
	listMetadata, listItems          = 1, 2
	listResourceVersion              = 2
	listContinue, listRemainingItems = 3, 4
	eventTypeField, eventObject      = 1, 2
	extensionRaw                     = 1
)

var (
	errMalformedProtobuf = errors.New("malformed protobuf")
	errNoMagic           = fmt.Errorf("%w: it does not start with %q", errMalformedProtobuf, protobufMagic)
)

// fieldHeader is the start of a field: all of it but the payload of a length-delimited one.
type fieldHeader struct {
	number    protowire.Number
	delimited bool
	size      int
	payload   uint64
}

func readFieldHeader(data []byte) (fieldHeader, error) {
	// Nearly all of an object's fields have a small number, and most are short.
	if len(data) >= 2 && data[0]&0x87 == byte(protowire.BytesType) && data[0] >= 8 && data[1] < 0x80 {
		return fieldHeader{protowire.Number(data[0] >> 3), true, 2, uint64(data[1])}, nil
	}
	number, wireType, tagSize := protowire.ConsumeTag(data)
	if tagSize < 0 {
		return fieldHeader{}, parseError(tagSize)
	}
	header := fieldHeader{number: number, delimited: wireType == protowire.BytesType}
	switch wireType {
	case protowire.BytesType:
		header.payload, header.size = protowire.ConsumeVarint(data[tagSize:])
	case protowire.VarintType, protowire.Fixed32Type, protowire.Fixed64Type:
		header.size = protowire.ConsumeFieldValue(number, wireType, data[tagSize:])
	default: // Kubernetes has no groups.
		return fieldHeader{}, errMalformedProtobuf
	}
	if header.size < 0 {
		return fieldHeader{}, parseError(header.size)
	}
	header.size += tagSize
	return header, nil
}

func parseError(code int) error {
	if errors.Is(protowire.ParseError(code), errShort) {
		return errShort
	}
	return errMalformedProtobuf
}

// fields walks a whole message: for f := (fields{rest: message}); f.next(); { switch f.number { ... } }.
type fields struct {
	rest []byte
	err  error

	fieldHeader
	whole []byte // the current field, with its header
}

func (f *fields) next() bool {
	if len(f.rest) == 0 || f.err != nil {
		return false
	}
	var err error
	if f.fieldHeader, err = readFieldHeader(f.rest); err != nil || f.payload > uint64(len(f.rest)-f.size) {
		f.err = errMalformedProtobuf
		return false
	}
	end := f.size + int(f.payload)
	f.whole, f.rest = f.rest[:end], f.rest[end:]
	return true
}

// bytes is the payload of the current field, which must be length-delimited.
func (f *fields) bytes() []byte {
	if !f.delimited {
		f.err = errMalformedProtobuf
		return nil
	}
	return f.whole[f.size:]
}

func (f *fields) text() string { return alias(f.bytes()) }

// check records the error from a nested message.
func (f *fields) check(err error) {
	if err != nil {
		f.err = err
	}
}

func appendFieldHeader(dst []byte, number protowire.Number, payload int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(payload))
}

func appendField[T string | []byte](dst []byte, number protowire.Number, payload T) []byte {
	return append(appendFieldHeader(dst, number, len(payload)), payload...)
}

func fieldSize(number protowire.Number, payload int) int {
	return protowire.SizeTag(number) + protowire.SizeBytes(payload)
}

// replaceField appends message to dst, with a new payload for each field at path. message must have been read without error before.
func replaceField(dst, message []byte, payload string, path ...protowire.Number) []byte {
	for f := (fields{rest: message}); f.next(); {
		switch {
		case f.number != path[0]:
			dst = append(dst, f.whole...)
		case len(path) == 1:
			dst = appendField(dst, f.number, payload)
		default:
			dst = appendField(dst, f.number, replaceField(nil, f.bytes(), payload, path[1:]...))
		}
	}
	return dst
}
