// Package wire splits Kubernetes responses, in JSON and in protobuf, without decoding them.
// It parses metadata only, and copies the objects that are kept byte for byte.
//
// Start with Codec, in this file. The json_ and protobuf_ files implement it, each with one file
// for objects, lists and events. buffer.go has the input and output buffers that both share.
package wire

import (
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// MaxObject is the size limit of one object or event.
	MaxObject = 32 << 20
	// MaxProtobufList is the size limit of the items kept from one protobuf list. They have to be
	// buffered, because the list starts with its length.
	MaxProtobufList = 1 << 30

	// These two bound the memory that one object's Meta takes. No valid object that fits in etcd's 1.5 MiB has as many.
	maxLabels = 1 << 18
	maxOwners = 1 << 17
)

// ErrTooLarge is wrapped by the error for input past MaxObject or MaxProtobufList, and for an object with
// more labels or ownerReferences than can be stored.
var ErrTooLarge = errors.New("too large to filter")

var (
	errObjectTooLarge = fmt.Errorf("%w: an object is over %d MiB", ErrTooLarge, MaxObject>>20)
	errListTooLarge   = fmt.Errorf("%w: a protobuf list is over %d MiB; ask for it in pages", ErrTooLarge, MaxProtobufList>>20)
	errTooManyLabels  = fmt.Errorf("%w: an object has over %d labels", ErrTooLarge, maxLabels)
	errTooManyOwners  = fmt.Errorf("%w: an object has over %d ownerReferences", ErrTooLarge, maxOwners)
	errNotAList       = errors.New("the response is not a list")
	// errShort means that the data ends within a value. On a stream, more of it may follow.
	errShort = io.ErrUnexpectedEOF
)

// The two codecs.
var (
	JSON     Codec = jsonCodec{}
	Protobuf Codec = protobufCodec{}
)

// Codec reads and writes one wire format. It is safe for concurrent use.
type Codec interface {
	// Object reads the metadata of a whole object, from a response or a request body. For a Table of one row
	// it returns the row's, and for an object without metadata an empty Meta. It returns either what the API server
	// would read, or an error. The result shares its strings with body.
	Object(body []byte) (*Meta, error)
	// FilterList copies a list or a Table, leaving out remainingItemCount and the items for which keep returns false.
	// After an error, dst may have a part of the list, but never a whole one.
	FilterList(dst io.Writer, src io.Reader, keep func(*Meta) (bool, error), options ListOptions) (ListMeta, error)
	// Rename replaces metadata.name, and a Table row's name cell. An object with no name is returned as it is.
	Rename(object []byte, name string) ([]byte, error)

	// Events returns a reader that splits a watch into events.
	Events(src io.Reader) *EventReader
	// AppendEvent appends one framed event.
	AppendEvent(dst []byte, eventType watch.EventType, object []byte) []byte
	// Unframe returns the WebSocket message for one framed event.
	Unframe(frame []byte) []byte
	// Bookmark returns the object of a BOOKMARK event, with the same kind and format as sample.
	Bookmark(sample []byte, resourceVersion string) ([]byte, error)

	// Status encodes an error response, or the object of an ERROR event.
	Status(status *metav1.Status) []byte
	// DecodeStatus is the reverse of Status. Any other kind of object is an error.
	DecodeStatus(object []byte) (*metav1.Status, error)
}

// ListMeta is the metadata of a list. It owns its strings.
type ListMeta struct{ ResourceVersion, Continue string }

// ListOptions are the changes that FilterList makes to the items.
type ListOptions struct {
	// StripRowObjects removes the object from each row of a Table, as includeObject=None would.
	StripRowObjects bool
	// Rename, if set, returns an item's new name, or "" to leave it.
	Rename func(*Meta) string
	// Extra has whole objects in the codec's format, which are added to the items. A Table gets none.
	Extra [][]byte

	items *itemReader
}

func (o ListOptions) newName(meta *Meta) string {
	if o.Rename == nil {
		return ""
	}
	return o.Rename(meta)
}

// For returns the codec for a Content-Type.
func For(contentType string) (Codec, error) {
	switch mediaType, _ := splitMediaType(contentType); mediaType {
	case runtime.ContentTypeJSON:
		return JSON, nil
	case runtime.ContentTypeProtobuf:
		return Protobuf, nil
	}
	return nil, fmt.Errorf("cannot filter content of type %q: use %s or %s", contentType, runtime.ContentTypeJSON, runtime.ContentTypeProtobuf)
}

// Accept narrows an Accept header to the formats that can be filtered.
func Accept(header string) string {
	var named, wildcards []string
	for clause := range strings.SplitSeq(header, ",") {
		switch mediaType, parameters := splitMediaType(clause); mediaType {
		case runtime.ContentTypeJSON, runtime.ContentTypeProtobuf:
			named = append(named, mediaType+parameters)
		case "*/*", "application/*":
			wildcards = append(wildcards, runtime.ContentTypeJSON+parameters)
		}
	}
	if len(named)+len(wildcards) == 0 {
		return runtime.ContentTypeJSON
	}
	// A named type beats a wildcard, wherever it stands.
	return strings.Join(append(named, wildcards...), ",")
}

// splitMediaType leaves the parameters as they were written, from their first semicolon.
func splitMediaType(text string) (mediaType, parameters string) {
	mediaType, _, _ = strings.Cut(text, ";")
	return strings.ToLower(strings.TrimSpace(mediaType)), strings.TrimSpace(text[len(mediaType):])
}

// typeMeta is an object's apiVersion and kind.
type typeMeta struct{ apiVersion, kind string }

// isMetaAPI distinguishes the API server's own Table and PartialObjectMetadata from custom kinds with those names.
func isMetaAPI(apiVersion string) bool { return strings.HasPrefix(apiVersion, metav1.GroupName+"/") }

func (t typeMeta) isTable() bool { return t.kind == "Table" && isMetaAPI(t.apiVersion) }

func (t typeMeta) isList() bool { return strings.HasSuffix(t.kind, "List") }

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
