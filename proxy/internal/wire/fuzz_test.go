package wire

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// The fuzz targets compare each parser with the decoder that the API server and client-go use. A parser
// may refuse what that decoder accepts. It may never read it differently, nor refuse what a real encoder writes.
// `make fuzz` runs them much faster than `go test -fuzz` does.

type unmarshaler interface{ Unmarshal([]byte) error }

// formatOf lets one target serve both codecs.
func formatOf(data []byte) format {
	if bytes.HasPrefix(data, []byte(protobufMagic)) {
		return protobufFormat
	}
	return jsonFormat
}

// decode is the real decoder, but for any kind. Every object can be read as its metadata alone.
func (f format) decode(data []byte, into unmarshaler) error {
	if f.codec == JSON {
		return kjson.Unmarshal(data, into)
	}
	var envelope runtime.Unknown
	if err := runtime.DecodeInto(f.object, data, &envelope); err != nil {
		return err
	}
	if envelope.Kind == "Status" || envelope.Kind == "DeleteOptions" || envelope.APIVersion == "meta.k8s.io/v1beta1" {
		return errors.New("its fields are numbered differently")
	}
	return into.Unmarshal(envelope.Raw)
}

// decodeObject reads anything but a Table.
func (f format) decodeObject(data []byte) (*metav1.PartialObjectMetadata, bool) {
	object := &metav1.PartialObjectMetadata{}
	err := f.decode(data, object)
	return object, err == nil && object.Kind != "Table"
}

// isPlainJSON rules out repeated keys, which no server writes.
func isPlainJSON(data []byte) bool {
	return jsontext.Value(data).IsValid(jsontext.AllowInvalidUTF8(true))
}

// hasEvenName is the filter of the fuzzed lists.
func hasEvenName(name string) bool { return name == "" || name[0]%2 == 0 }

// renamed is the new name of whatever is renamed. It has to be escaped in JSON.
const renamed = `re"named`

func rename(object metav1.Object) {
	if object.GetName() != "" {
		object.SetName(renamed)
	}
}

func renameItem(meta *Meta) string {
	if meta.Name == "" {
		return ""
	}
	return renamed
}
