package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	jsonserializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/ownership"
)

var scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(metav1.AddMetaToScheme(scheme))
	utilruntime.Must(metav1beta1.AddMetaToScheme(scheme))
	return scheme
}()

// format pairs a codec with the serializers that the API server and client-go use.
type format struct {
	name   string
	codec  Codec
	object runtime.Serializer
	event  runtime.Serializer
	framer runtime.Framer
}

func jsonSerializer(pretty bool) runtime.Serializer {
	return jsonserializer.NewSerializerWithOptions(jsonserializer.DefaultMetaFactory, scheme, scheme, jsonserializer.SerializerOptions{Pretty: pretty})
}

var (
	jsonFormat     = format{"json", JSON, jsonSerializer(false), jsonSerializer(false), jsonserializer.Framer}
	prettyFormat   = format{"pretty", JSON, jsonSerializer(true), jsonSerializer(false), jsonserializer.Framer}
	protobufFormat = format{"protobuf", Protobuf, protobuf.NewSerializer(scheme, scheme), protobuf.NewRawSerializer(scheme, scheme), protobuf.LengthDelimitedFramer}
)

func eachFormat(t *testing.T, test func(*testing.T, format)) {
	for _, f := range []format{jsonFormat, prettyFormat, protobufFormat} {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func must[T any](value T, err error) T {
	utilruntime.Must(err)
	return value
}

func (f format) encode(object runtime.Object) []byte { return must(runtime.Encode(f.object, object)) }

func (f format) frame(eventType watch.EventType, object runtime.Object) []byte {
	var frame bytes.Buffer
	event := &metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: f.encode(object)}}
	utilruntime.Must(streaming.NewEncoder(f.framer.NewFrameWriter(&frame), f.event).Encode(event))
	return frame.Bytes()
}

func core(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func objectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: "team", Name: name, UID: "4f2c", ResourceVersion: "41",
		Labels:          map[string]string{"app": "search", "cluster": name},
		Annotations:     map[string]string{"note": `{"metadata":{"name":"decoy\\"}} ] é`},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "owner", UID: "9", Controller: new(true)}},
	}
}

// configMap has about size bytes of data.
func configMap(name string, size int) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: core("ConfigMap"), ObjectMeta: objectMeta(name), Data: map[string]string{"metadata": strings.Repeat("x", size)}}
}

func configMaps(size int, names ...string) *corev1.ConfigMapList {
	list := &corev1.ConfigMapList{TypeMeta: core("ConfigMapList"), ListMeta: metav1.ListMeta{ResourceVersion: "42", Continue: "next"}, Items: []corev1.ConfigMap{}}
	for _, name := range names {
		item := configMap(name, size)
		item.TypeMeta = metav1.TypeMeta{}
		list.Items = append(list.Items, *item)
	}
	return list
}

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("item-", i))
	}
	return names
}

func partial(meta metav1.ObjectMeta) metav1.PartialObjectMetadata {
	return metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: meta}
}

func row(meta metav1.ObjectMeta) metav1.TableRow {
	return metav1.TableRow{Cells: []any{meta.Name, 3}, Object: runtime.RawExtension{Raw: must(json.Marshal(partial(meta)))}}
}

func table(names ...string) *metav1.Table {
	table := &metav1.Table{
		TypeMeta:          metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "Table"},
		ListMeta:          metav1.ListMeta{ResourceVersion: "41"},
		ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Name", Type: "string"}, {Name: "Size", Type: "integer"}},
	}
	for _, name := range names {
		table.Rows = append(table.Rows, row(objectMeta(name)))
	}
	return table
}

func withoutColumns(table *metav1.Table) *metav1.Table {
	table.ColumnDefinitions = nil
	return table
}

func withoutObjects(table *metav1.Table) *metav1.Table {
	for i := range table.Rows {
		table.Rows[i].Object = runtime.RawExtension{}
	}
	return table
}

func metaOf(object metav1.Object) *Meta {
	return &Meta{
		Object: *ownership.ObjectOf(object), UID: string(object.GetUID()), ResourceVersion: object.GetResourceVersion(),
		InitialEventsEnd: object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true",
	}
}

// checkEqual calls cmp, which costs more than the parsers do, only if the values may differ.
func checkEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if reflect.DeepEqual(got, want) {
		return
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func checkMeta(t testing.TB, got, want *Meta) {
	t.Helper()
	sorted := func(meta *Meta) *Meta {
		meta = meta.Clone()
		slices.SortFunc(meta.Labels, func(a, b ownership.Label) int { return strings.Compare(a.Key, b.Key) })
		return meta
	}
	checkEqual(t, "metadata", sorted(got), sorted(want))
}

func checkBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("\n got %.2000q\nwant %.2000q", got, want)
	}
}

func keepAll(*Meta) (bool, error) { return true, nil }

// endless repeats a byte for ever, and counts how often.
type endless struct {
	with byte
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return copy(p, bytes.Repeat([]byte{e.with}, len(p))), nil
}

// cloneEvent returns a copy that stays valid after the next event is read.
func cloneEvent(e *Event) *Event {
	return &Event{Type: e.Type, Object: bytes.Clone(e.Object), Meta: e.Meta.Clone()}
}
