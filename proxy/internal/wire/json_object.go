package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/internal/ownership"
)

type jsonCodec struct{}

// jsonObject is what a scan learns of an object besides its Meta.
type jsonObject struct {
	typeMeta
	span
	hasMetadata bool
	name        span // the value of metadata.name
	rows        span
}

// keySet has a bit for each key of one object that has been read.
type keySet uint8

// once refuses a repeated key. The API server merges the two values for a built-in kind and takes
// the last for a custom one, so there is no safe way to read it.
func (c *cursor) once(seen *keySet, bit int, key string) {
	if *seen&(1<<bit) != 0 {
		c.fail(fmt.Errorf("the key %q is given twice: remove one", key))
	}
	*seen |= 1 << bit
}

// object consumes an object, and fills in meta.
func (c *cursor) object(meta *Meta) (object jsonObject) {
	meta.reset()
	c.peek()
	object.start = c.pos
	var seen keySet
	for more := c.open('{'); more; more = c.next('}') {
		switch key := c.key(); key {
		case "apiVersion":
			c.once(&seen, 0, key)
			object.apiVersion = c.text()
		case "kind":
			c.once(&seen, 1, key)
			object.kind = c.text()
		case "metadata":
			c.once(&seen, 2, key)
			object.hasMetadata = c.peek() == '{'
			object.name = c.metadata(meta)
		case "rows":
			object.rows = c.skip()
		default:
			c.skip()
		}
	}
	object.end = c.pos
	return object
}

func (c *cursor) metadata(meta *Meta) (name span) {
	var seen keySet
	for more := c.open('{'); more; more = c.next('}') {
		switch key := c.key(); key {
		case "name":
			c.once(&seen, 0, key)
			c.peek()
			name.start = c.pos
			meta.Name = c.text()
			name.end = c.pos
		case "namespace":
			c.once(&seen, 1, key)
			meta.Namespace = c.text()
		case "uid":
			c.once(&seen, 2, key)
			meta.UID = c.text()
		case "resourceVersion":
			c.once(&seen, 3, key)
			meta.ResourceVersion = c.text()
		case "labels":
			c.once(&seen, 4, key)
			for more := c.open('{'); more; more = c.next('}') {
				c.check(meta.addLabel(ownership.Label{Key: c.key(), Value: c.text()}))
			}
			meta.sortLabels()
		case "annotations":
			c.once(&seen, 5, key)
			meta.InitialEventsEnd = c.initialEventsEnd()
		case "ownerReferences":
			c.once(&seen, 6, key)
			for more := c.open('['); more; more = c.next(']') {
				c.check(meta.addOwner(c.owner()))
			}
		default:
			c.skip()
		}
	}
	return name
}

func (c *cursor) initialEventsEnd() (marked bool) {
	for more := c.open('{'); more; more = c.next('}') {
		if c.key() == metav1.InitialEventsAnnotationKey {
			marked = c.text() == "true"
		} else {
			c.skip()
		}
	}
	return marked
}

func (c *cursor) owner() (owner ownership.Owner) {
	var seen keySet
	for more := c.open('{'); more; more = c.next('}') {
		switch key := c.key(); key {
		case "apiVersion":
			c.once(&seen, 0, key)
			owner.APIVersion = c.text()
		case "kind":
			c.once(&seen, 1, key)
			owner.Kind = c.text()
		case "name":
			c.once(&seen, 2, key)
			owner.Name = c.text()
		default:
			c.skip()
		}
	}
	return owner
}

// scanJSON fills in meta from a whole object. For a Table it uses the only row, and returns that too.
func scanJSON(body []byte, meta *Meta) (jsonObject, tableRow, error) {
	if len(body) > MaxObject {
		return jsonObject{}, tableRow{}, errObjectTooLarge
	}
	if !jsontext.Value(body).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return jsonObject{}, tableRow{}, errors.New("the object is not valid JSON")
	}
	c := cursor{data: body}
	object := c.object(meta)
	if c.err != nil || !object.isTable() {
		return object, tableRow{}, c.err
	}
	row, err := onlyRow(body, object, meta)
	return object, row, err
}

func (jsonCodec) Object(body []byte) (*Meta, error) {
	meta := &Meta{}
	object, row, err := scanJSON(body, meta)
	if err == nil && object.isTable() && !row.object.hasMetadata {
		err = errRowWithoutMetadata
	}
	if err != nil {
		return nil, err
	}
	return meta, nil
}

func (jsonCodec) Rename(body []byte, name string) ([]byte, error) {
	var meta Meta
	object, row, err := scanJSON(body, &meta)
	switch {
	case err != nil:
		return nil, err
	case meta.Name == "":
		return body, nil
	case object.isTable():
		return appendEdited(nil, body, row.edits(body, meta.Name, name, false)...), nil
	}
	return appendEdited(nil, body, edit{object.name, quote(name)}), nil
}

func (jsonCodec) Status(status *metav1.Status) []byte {
	typed := *status
	typed.TypeMeta = statusType
	encoded, _ := json.Marshal(&typed) // A Status has only strings and integers.
	return encoded
}

func (jsonCodec) DecodeStatus(object []byte) (*metav1.Status, error) {
	status := &metav1.Status{}
	if err := kjson.Unmarshal(object, status); err != nil {
		return nil, fmt.Errorf("decoding a Status: %w", err)
	}
	if status.Kind != statusType.Kind {
		return nil, fmt.Errorf("want a Status, got kind %.64q", status.Kind)
	}
	return status, nil
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // Any string can be encoded.
	return quoted
}

// edit replaces a span.
type edit struct {
	span
	with []byte
}

// appendEdited appends data with edits applied, which must not overlap. An edit with a zero span is ignored.
func appendEdited(dst, data []byte, edits ...edit) []byte {
	slices.SortFunc(edits, func(a, b edit) int { return a.start - b.start })
	pos := 0
	for _, edit := range edits {
		if edit.found() {
			dst = append(append(dst, data[pos:edit.start]...), edit.with...)
			pos = edit.end
		}
	}
	return append(dst, data[pos:]...)
}
