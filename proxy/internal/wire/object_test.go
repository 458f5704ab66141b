package wire

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/ownership"
)

func TestObject(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		object := configMap("a", 10)
		checkMeta(t, must(f.codec.Object(f.encode(object))), metaOf(object))

		status := &metav1.Status{TypeMeta: core("Status"), ListMeta: metav1.ListMeta{Continue: "next"}}
		options := &metav1.DeleteOptions{TypeMeta: core("DeleteOptions"), GracePeriodSeconds: new(int64(1))}
		for _, object := range []runtime.Object{status, options} {
			checkMeta(t, must(f.codec.Object(f.encode(object))), &Meta{})
		}

		if _, err := f.codec.Object(f.encode(configMap("a", MaxObject))); !errors.Is(err, ErrTooLarge) {
			t.Errorf("an object past the limit: %v", err)
		}
	})
}

// jsonBodies has what each request body means, or nil if it must be refused.
var jsonBodies = map[string]*ownership.Object{
	`{}`:                                   {},
	`{ "metadata" : null }`:                {},
	`{"Metadata":{"name":"a"}}`:            {},
	`{"metadata":{"Name":"b","name":"a"}}`: {Name: "a"},
	`{"met\u0061data":{"n\u0061me":"\u0061\ud83d"}}`:                       {Name: "a\ufffd"},
	"{\"metadata\":{\"name\":\"\xff\"}}":                                   {Name: "\ufffd"},
	`{"data":{"metadata":"\\"},"metadata":{"name":"a"}}`:                   {Name: "a"},
	`{"spec":{"metadata":{"name":"b"}},"metadata":{"name":"a"}}`:           {Name: "a"},
	`{"metadata":{"labels":{"b":"1","a":null,"\u0062":"2"}}}`:              {Labels: []ownership.Label{{Key: "a"}, {Key: "b", Value: "2"}}},
	`{"metadata":{"name":null,"labels":null,"ownerReferences":[null]}}`:    {Owners: []ownership.Owner{{}}},
	`{"apiVersion":"db/v1","kind":"Table","metadata":{"name":"a"}}`:        {Name: "a"},
	`{"metadata":{"name":"a"},"rows":[{"object":{"metadata":{}}}]}`:        {Name: "a"},
	`{"metadata":{"name":"a"},"metadata":{"namespace":"b"}}`:               nil,
	`{"metadata":{"labels":{"a":"1"},"labels":{"b":"2"}}}`:                 nil,
	`{"metadata":{"ownerReferences":[{"name":"a","name":null}]}}`:          nil,
	`{"metadata":{"ownerReferences":[{"name":"a"}],"ownerReferences":[]}}`: nil,
	`{"metadata":{"labels":{"a":1}}}`:                                      nil,
	`{"metadata":[]}`:                                                      nil,
	`{"metadata":{}}{"metadata":{"name":"a"}}`:                             nil,
	`{"metadata":{"name":"a"}`:                                             nil,
	`[]`:                                                                   nil,
	``:                                                                     nil,
	`{"apiVersion":"meta.k8s.io/v1","kind":"Table","APIVersion":"v1","Kind":"ConfigMap",` +
		`"metadata":{"labels":{"a":"1"}},"rows":[{"object":{"metadata":{}}}]}`: nil,
}

func TestJSONRequestBodies(t *testing.T) {
	for body, want := range jsonBodies {
		got, err := JSON.Object([]byte(body))
		if (err == nil) != (want != nil) {
			t.Errorf("%s: got %+v, %v; want %+v", body, got, err, want)
		} else if want != nil {
			checkMeta(t, got, &Meta{Object: *want})
		}
	}
}

// repeatedMetadata is two protobuf messages joined, which a decoder merges.
func repeatedMetadata() []byte {
	second := configMap("b", 1)
	second.Labels = map[string]string{"app": "other", "added": "yes"}
	return wrapInEnvelope(typeMeta{"v1", "ConfigMap"}, slices.Concat(must(configMap("a", 1).Marshal()), must(second.Marshal())))
}

func TestRepeatedProtobufFields(t *testing.T) {
	twoEnvelopes := append(protobufFormat.encode(configMap("a", 1)), protobufFormat.encode(configMap("b", 1))[len(protobufMagic):]...)
	for _, body := range [][]byte{repeatedMetadata(), twoEnvelopes} {
		want := must(runtime.Decode(protobufFormat.object, body)).(*corev1.ConfigMap)
		checkMeta(t, must(Protobuf.Object(body)), metaOf(want))
	}
}

func TestObjectOfTable(t *testing.T) {
	checkMeta(t, must(JSON.Object(jsonFormat.encode(table("a")))), metaOf(configMap("a", 0)))
	for _, table := range []*metav1.Table{table(), table("a", "b"), withoutObjects(table("a"))} {
		if meta, err := JSON.Object(jsonFormat.encode(table)); err == nil {
			t.Errorf("got %+v from rows %v", meta, table.Rows)
		}
	}
}

func TestRename(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		object := configMap("a", 200)
		before := f.encode(object)
		object.Name = "a-canary"
		checkBytes(t, must(f.codec.Rename(before, object.Name)), f.encode(object))

		object.Name = ""
		checkBytes(t, must(f.codec.Rename(f.encode(object), "b")), f.encode(object))

		if _, err := f.codec.Rename(before[:len(before)/2], "b"); err == nil {
			t.Error("half an object was renamed")
		}
	})

	renamed, want := objectMeta("a"), table()
	renamed.Name = "b"
	want.Rows = []metav1.TableRow{row(renamed)}
	checkBytes(t, must(JSON.Rename(jsonFormat.encode(table("a")), "b")), jsonFormat.encode(want))
}

func TestStatus(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		status := metav1.Status{Status: metav1.StatusFailure, Code: 410, Reason: metav1.StatusReasonExpired, Message: `too "old"`}
		encoded := f.codec.Status(&status)
		status.TypeMeta = core("Status")
		if diff := cmp.Diff(&status, must(runtime.Decode(f.object, encoded))); diff != "" {
			t.Errorf("Status (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff(&status, must(f.codec.DecodeStatus(f.encode(&status)))); diff != "" {
			t.Errorf("DecodeStatus (-want +got):\n%s", diff)
		}
		if _, err := f.codec.DecodeStatus(f.encode(configMap("a", 1))); err == nil {
			t.Error("a ConfigMap was taken for a Status")
		}
	})
}

// An empty entry takes two or three bytes of a request, and ten times as many in memory.
func TestLimitsOnLabelsAndOwners(t *testing.T) {
	protobufWith := func(field protowire.Number) func(int) []byte {
		return func(count int) []byte {
			return wrapInEnvelope(typeMeta{"v1", "ConfigMap"}, appendField(nil, objectMetadata, bytes.Repeat(appendField(nil, field, ""), count)))
		}
	}
	jsonWith := func(template, entry string) func(int) []byte {
		return func(count int) []byte { return fmt.Appendf(nil, template, strings.Repeat(entry+",", count-1)+entry) }
	}
	for name, test := range map[string]struct {
		codec Codec
		body  func(count int) []byte
		limit int
	}{
		"JSON labels":     {JSON, jsonWith(`{"metadata":{"labels":{%s}}}`, `"":""`), maxLabels},
		"JSON owners":     {JSON, jsonWith(`{"metadata":{"ownerReferences":[%s]}}`, `{}`), maxOwners},
		"protobuf labels": {Protobuf, protobufWith(metaLabels), maxLabels},
		"protobuf owners": {Protobuf, protobufWith(metaOwners), maxOwners},
	} {
		if _, err := test.codec.Object(test.body(test.limit)); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if _, err := test.codec.Object(test.body(test.limit + 1)); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s past the limit: %v", name, err)
		}
	}
}
