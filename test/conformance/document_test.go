package conformance_test

import (
	"bytes"
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"shardgate.dev/shardgate/internal/test/harness"
)

var protobufCodec = func() runtime.Serializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(metav1.AddMetaToScheme(scheme))
	utilruntime.Must(metav1beta1.AddMetaToScheme(scheme))
	return protobuf.NewSerializer(scheme, scheme)
}()

func encodeProtobuf(t *testing.T, object runtime.Object) string {
	t.Helper()
	encoded, err := runtime.Encode(protobufCodec, object)
	harness.Check(t, err)
	return string(encoded)
}

// document is what tests look at in any object, list, Table or Status.
type document struct {
	metav1.TypeMeta
	Metadata struct {
		metav1.ObjectMeta
		Continue           string
		RemainingItemCount *int64
	}
	Data              map[string]string
	Items             []document
	ColumnDefinitions []metav1.TableColumnDefinition
	Rows              []struct {
		Cells  []json.RawMessage
		Object *document
	}
	Code int

	json []byte
}

// decode reads JSON, or protobuf by way of the real decoder.
func decode(body []byte) (read document, err error) {
	if bytes.HasPrefix(body, []byte("k8s\x00")) {
		object, err := runtime.Decode(protobufCodec, body)
		if err != nil {
			return read, err
		}
		body = []byte(encode(object))
	}
	read.json = body
	err = json.Unmarshal(body, &read)
	return read, err
}

// names are those of a list's items or a Table's rows, or else the object's own.
func (d document) names() (names []string) {
	for _, item := range d.Items {
		names = append(names, item.Metadata.Name)
	}
	for _, row := range d.Rows {
		names = append(names, string(bytes.Trim(row.Cells[0], `"`)))
	}
	if d.Metadata.Name != "" {
		names = append(names, d.Metadata.Name)
	}
	return names
}

func (d document) endsInitialEvents() bool {
	if len(d.Rows) == 1 && d.Rows[0].Object != nil {
		return d.Rows[0].Object.endsInitialEvents()
	}
	return d.Metadata.Annotations[metav1.InitialEventsAnnotationKey] == "true"
}
