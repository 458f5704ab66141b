package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

var errItemWithoutKind = errors.New("neither an item nor its list has a kind")

// List describes a list without its items.
type List struct {
	ListMeta
	codec Codec
	of    typeMeta
}

// Item is one item of a list. It is valid until the next one is read.
type Item struct {
	Meta *Meta
	// Bytes is the item as it is in the list.
	Bytes []byte

	list    *List
	hasKind bool
}

// ReadItems calls each with every item of a list, which must not be a Table. It keeps none of them.
func ReadItems(codec Codec, src io.Reader, each func(*Item) error) (List, error) {
	reader := &itemReader{list: List{codec: codec}, each: each}
	listMeta, err := codec.FilterList(io.Discard, src, func(*Meta) (bool, error) { return false, nil }, ListOptions{items: reader})
	reader.list.ListMeta = listMeta
	return reader.list, err
}

// itemReader is what FilterList reports to on behalf of ReadItems. It is nil otherwise.
type itemReader struct {
	list List
	item Item
	each func(*Item) error
}

// noteType records whichever parts of the list's type are not empty.
func (r *itemReader) noteType(of typeMeta) {
	if r != nil && of.kind != "" {
		r.list.of.kind = strings.Clone(of.kind)
	}
	if r != nil && of.apiVersion != "" {
		r.list.of.apiVersion = strings.Clone(of.apiVersion)
	}
}

func (r *itemReader) noteItem(item []byte, meta *Meta, hasKind bool) error {
	if r == nil {
		return nil
	}
	if !hasKind && (r.list.of.kind == "" || r.list.of.apiVersion == "") {
		return errItemWithoutKind
	}
	r.item = Item{Meta: meta, Bytes: item, list: &r.list, hasKind: hasKind}
	return r.each(&r.item)
}

// AppendObject appends the item as the API server would send it in a watch. The items of built-in kinds leave their type to the list.
func (i *Item) AppendObject(dst []byte) []byte {
	of := typeMeta{i.list.of.apiVersion, strings.TrimSuffix(i.list.of.kind, "List")}
	switch {
	case i.hasKind:
		return append(dst, i.Bytes...)
	case i.list.codec == Protobuf:
		return appendEnvelope(dst, of, i.Bytes)
	}
	dst = fmt.Appendf(dst, `{"kind":%s,"apiVersion":%s`, quote(of.kind), quote(of.apiVersion))
	members := i.Bytes[1:]
	if bytes.TrimSpace(members)[0] != '}' {
		dst = append(dst, ',')
	}
	return append(dst, members...)
}

// Encode returns a whole list of l's type and resourceVersion. The items are the Bytes of items of that type.
func (l List) Encode(items [][]byte) []byte {
	if l.codec == JSON {
		return fmt.Appendf(nil, `{"kind":%s,"apiVersion":%s,"metadata":{"resourceVersion":%s},"items":[%s]}`+"\n",
			quote(l.of.kind), quote(l.of.apiVersion), quote(l.ResourceVersion), bytes.Join(items, comma))
	}
	raw := appendField(nil, listMetadata, appendField(nil, listResourceVersion, l.ResourceVersion))
	for _, item := range items {
		raw = appendField(raw, listItems, item)
	}
	return appendEnvelope(nil, l.of, raw)
}

// appendEnvelope writes the envelope as the API server does, with an empty content encoding and content type.
func appendEnvelope(dst []byte, of typeMeta, raw []byte) []byte {
	const contentEncoding, contentType = 3, 4
	typeMessage := appendField(appendField(nil, typeAPIVersion, of.apiVersion), typeKind, of.kind)
	dst = appendField(appendField(append(dst, protobufMagic...), envelopeTypeMeta, typeMessage), envelopeRaw, raw)
	return appendField(appendField(dst, contentEncoding, ""), contentType, "")
}

// SetResourceVersion changes the resourceVersion of a bookmark that the API server has sent, and keeps its other bytes.
func (e *Event) SetResourceVersion(codec Codec, version string) error {
	member := func(version string) []byte { return fmt.Appendf(nil, `"resourceVersion":%s`, quote(version)) }
	if codec == JSON {
		e.Object = bytes.Replace(e.Object, member(e.Meta.ResourceVersion), member(version), 1)
	} else {
		e.Object = replaceField([]byte(protobufMagic), e.Object[len(protobufMagic):], version, envelopeRaw, objectMetadata, metaResourceVersion)
	}
	meta, err := codec.Object(e.Object)
	if err != nil || meta.ResourceVersion != version {
		return errors.Join(errors.New("the bookmark's resourceVersion cannot be changed"), err)
	}
	e.Meta = meta
	return nil
}
