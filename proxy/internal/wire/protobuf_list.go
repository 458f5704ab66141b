package wire

import (
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// protobufList holds the state of one call of FilterList.
type protobufList struct {
	in      window
	keep    func(*Meta) (bool, error)
	options ListOptions
	limit   int

	// The output is head, body and tail. head ends with the length of body, the filtered list.
	head, tail []byte
	body       spool

	metadataField, itemsField protowire.Number // zero until the envelope has named a list
	listMeta                  ListMeta
	meta                      Meta
}

func (protobufCodec) FilterList(dst io.Writer, src io.Reader, keep func(*Meta) (bool, error), options ListOptions) (ListMeta, error) {
	list := &protobufList{in: window{src: src}, keep: keep, options: options, limit: MaxProtobufList}
	if err := list.filter(dst); err != nil {
		return ListMeta{}, fmt.Errorf("filtering a protobuf list: %w", err)
	}
	return list.listMeta, nil
}

func (l *protobufList) filter(dst io.Writer) error {
	defer l.in.release()
	defer l.body.release()
	if err := l.readHead(); err != nil {
		return err
	}
	if err := l.readBody(); err != nil {
		return err
	}
	for _, object := range l.options.Extra {
		_, raw, err := openEnvelope(object)
		if err != nil {
			return err
		}
		l.body.add(appendField(nil, l.itemsField, raw))
	}
	if err := l.readTail(); err != nil {
		return err
	}
	if _, err := dst.Write(appendFieldHeader(l.head, envelopeRaw, l.body.size)); err != nil {
		return err
	}
	l.body.add(l.tail)
	return l.body.flush(dst)
}

// takeField consumes a whole field, and returns a fields whose current field it is.
func (l *protobufList) takeField() (f fields, err error) {
	f.whole, err = l.in.take(func(data []byte) (n int, err error) {
		if f.fieldHeader, err = readFieldHeader(data); err != nil {
			return 0, err
		}
		if f.payload > MaxObject {
			return 0, errObjectTooLarge
		}
		if n = f.size + int(f.payload); n > len(data) {
			return 0, errShort
		}
		return n, nil
	})
	return f, err
}

// readHead reads the magic and the type.
func (l *protobufList) readHead() error {
	magic, err := l.in.take(func(data []byte) (int, error) {
		if len(data) < len(protobufMagic) {
			return 0, errShort
		}
		return len(protobufMagic), nil
	})
	if err != nil {
		return err
	}
	if string(magic) != protobufMagic {
		return errNoMagic
	}
	f, err := l.takeField()
	if err != nil {
		return err
	}
	var of typeMeta
	if f.number != envelopeTypeMeta || readTypeMeta(f.bytes(), &of) != nil || !of.isList() {
		return errNotAList
	}
	l.options.items.noteType(of)
	l.head = append([]byte(protobufMagic), f.whole...)
	l.metadataField, l.itemsField = listMetadata, listItems
	if of == (typeMeta{"meta.k8s.io/v1beta1", "PartialObjectMetadataList"}) {
		l.metadataField, l.itemsField = listItems, listMetadata
	}
	return nil
}

func (l *protobufList) readBody() error {
	var raw fieldHeader
	_, err := l.in.take(func(data []byte) (n int, err error) {
		raw, err = readFieldHeader(data)
		return raw.size, err
	})
	if err != nil {
		return err
	}
	if raw.number != envelopeRaw || !raw.delimited {
		return errNotAList
	}
	for left := raw.payload; left > 0; {
		f, err := l.takeField()
		if err != nil {
			return err
		}
		if uint64(len(f.whole)) > left {
			return errMalformedProtobuf
		}
		left -= uint64(len(f.whole))
		switch f.number {
		case l.itemsField:
			f.check(l.filterItem(&f))
		case l.metadataField:
			f.check(l.copyListMeta(f.bytes()))
		default:
			l.body.add(f.whole)
		}
		if f.err != nil {
			return f.err
		}
		if l.body.size > l.limit {
			return errListTooLarge
		}
	}
	return nil
}

func (l *protobufList) filterItem(item *fields) error {
	if item.check(readObject(item.bytes(), &l.meta)); item.err != nil {
		return item.err
	}
	if err := l.options.items.noteItem(item.bytes(), &l.meta, false); err != nil {
		return err
	}
	if kept, err := l.keep(&l.meta); err != nil || !kept {
		return err
	}
	if name := l.options.newName(&l.meta); name != "" {
		l.body.add(replaceField(nil, item.whole, name, item.number, objectMetadata, metaName))
	} else {
		l.body.add(item.whole)
	}
	return nil
}

func (l *protobufList) copyListMeta(message []byte) error {
	var kept []byte
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case listResourceVersion:
			l.listMeta.ResourceVersion = strings.Clone(f.text())
		case listContinue:
			l.listMeta.Continue = strings.Clone(f.text())
		case listRemainingItems:
			continue
		}
		kept = append(kept, f.whole...)
	}
	l.body.add(appendField(nil, l.metadataField, kept))
	return f.err
}

// readTail reads the rest of the envelope.
func (l *protobufList) readTail() error {
	for {
		if atEnd, err := l.in.atEnd(); atEnd || err != nil {
			return err
		}
		f, err := l.takeField()
		if err != nil {
			return err
		}
		// A decoder would let a second type or body replace the list that has just been filtered.
		if f.number == envelopeTypeMeta || f.number == envelopeRaw {
			return errMalformedProtobuf
		}
		if l.tail = append(l.tail, f.whole...); len(l.tail) > MaxObject {
			return errObjectTooLarge
		}
	}
}
