package wire

import (
	"bytes"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/ownership"
)

// protobufCodec reads repeated fields as the generated decoders do: the last string wins, and messages merge.
type protobufCodec struct{}

// openEnvelope returns an object's type and its bare message.
func openEnvelope(object []byte) (of typeMeta, raw []byte, err error) {
	if len(object) > MaxObject {
		return of, nil, errObjectTooLarge
	}
	envelope, found := bytes.CutPrefix(object, []byte(protobufMagic))
	if !found {
		return of, nil, errNoMagic
	}
	f := fields{rest: envelope}
	for f.next() {
		switch f.number {
		case envelopeTypeMeta:
			f.check(readTypeMeta(f.bytes(), &of))
		case envelopeRaw:
			raw = f.bytes()
		}
	}
	return of, raw, f.err
}

func wrapInEnvelope(of typeMeta, raw []byte) []byte {
	typeMessage := appendField(appendField(nil, typeAPIVersion, of.apiVersion), typeKind, of.kind)
	return appendField(appendField([]byte(protobufMagic), envelopeTypeMeta, typeMessage), envelopeRaw, raw)
}

func readTypeMeta(message []byte, of *typeMeta) error {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case typeAPIVersion:
			of.apiVersion = f.text()
		case typeKind:
			of.kind = f.text()
		}
	}
	return f.err
}

// scanProtobuf fills in meta from an object in its envelope.
func scanProtobuf(object []byte, meta *Meta) error {
	of, raw, err := openEnvelope(object)
	// In a Status and in DeleteOptions, the first field is not an ObjectMeta.
	if err != nil || of.kind == statusType.Kind || of.kind == "DeleteOptions" {
		return err
	}
	return readObject(raw, meta)
}

// readObject fills in meta from a bare message.
func readObject(message []byte, meta *Meta) error {
	meta.reset()
	f := fields{rest: message}
	for f.next() {
		if f.number == objectMetadata {
			f.check(readObjectMeta(f.bytes(), meta))
		}
	}
	meta.sortLabels()
	return f.err
}

func readObjectMeta(message []byte, meta *Meta) error {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case metaName:
			meta.Name = f.text()
		case metaNamespace:
			meta.Namespace = f.text()
		case metaUID:
			meta.UID = f.text()
		case metaResourceVersion:
			meta.ResourceVersion = f.text()
		case metaLabels:
			f.check(meta.addLabel(f.entry()))
		case metaAnnotations:
			if annotation := f.entry(); annotation.Key == metav1.InitialEventsAnnotationKey {
				meta.InitialEventsEnd = annotation.Value == "true"
			}
		case metaOwners:
			f.check(meta.addOwner(f.owner()))
		}
	}
	return f.err
}

// entry reads the current field as an entry of a map of strings.
func (f *fields) entry() (entry ownership.Label) {
	inner := fields{rest: f.bytes()}
	for inner.next() {
		switch inner.number {
		case entryKey:
			entry.Key = inner.text()
		case entryValue:
			entry.Value = inner.text()
		}
	}
	f.check(inner.err)
	return entry
}

func (f *fields) owner() (owner ownership.Owner) {
	inner := fields{rest: f.bytes()}
	for inner.next() {
		switch inner.number {
		case ownerKind:
			owner.Kind = inner.text()
		case ownerName:
			owner.Name = inner.text()
		case ownerAPIVersion:
			owner.APIVersion = inner.text()
		}
	}
	f.check(inner.err)
	return owner
}

func (protobufCodec) Object(body []byte) (*Meta, error) {
	meta := &Meta{}
	if err := scanProtobuf(body, meta); err != nil {
		return nil, err
	}
	return meta, nil
}

func (codec protobufCodec) Rename(object []byte, name string) ([]byte, error) {
	meta, err := codec.Object(object)
	if err != nil {
		return nil, err
	}
	if meta.Name == "" {
		return object, nil
	}
	return replaceField([]byte(protobufMagic), object[len(protobufMagic):], name, envelopeRaw, objectMetadata, metaName), nil
}

func (protobufCodec) Bookmark(sample []byte, resourceVersion string) ([]byte, error) {
	of, _, err := openEnvelope(sample)
	if err != nil {
		return nil, err
	}
	if of.kind == "" {
		return nil, errSampleWithoutKind
	}
	return wrapInEnvelope(of, appendField(nil, objectMetadata, appendField(nil, metaResourceVersion, resourceVersion))), nil
}

func (protobufCodec) Status(status *metav1.Status) []byte {
	raw, _ := status.Marshal() // A Status has only strings and integers.
	return wrapInEnvelope(typeMeta{statusType.APIVersion, statusType.Kind}, raw)
}

func (protobufCodec) DecodeStatus(object []byte) (*metav1.Status, error) {
	of, raw, err := openEnvelope(object)
	if err != nil {
		return nil, fmt.Errorf("decoding a Status: %w", err)
	}
	if of.kind != statusType.Kind {
		return nil, fmt.Errorf("want a Status, got kind %.64q", of.kind)
	}
	status := &metav1.Status{TypeMeta: statusType}
	if err := status.Unmarshal(raw); err != nil {
		return nil, fmt.Errorf("decoding a Status: %w", err)
	}
	return status, nil
}
