package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

// The scanners may refuse what the real decoders accept. They may never read it differently, nor
// refuse what a real encoder writes.

type unmarshaler interface{ Unmarshal([]byte) error }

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

func (f format) decodeObject(data []byte) (*metav1.PartialObjectMetadata, bool) {
	object := &metav1.PartialObjectMetadata{}
	err := f.decode(data, object)
	return object, err == nil && object.Kind != "Table"
}

func (f format) fuzzObject(t *testing.T, body []byte) {
	got, err := f.codec.Object(body)
	want, valid := f.decodeObject(body)
	if !valid {
		return
	}
	clean := f.encode(want)
	if decoded, valid := f.decodeObject(clean); valid {
		checkMeta(t, must(f.codec.Object(clean)), metaOf(decoded))
	}
	if err != nil {
		return
	}
	checkMeta(t, got, metaOf(want))
	if f.codec == JSON {
		checkAsCustomResource(t, body, got)
	}

	if want.Name != "" {
		want.Name = "renamed"
	}
	renamed, _ := f.decodeObject(must(f.codec.Rename(body, "renamed")))
	if diff := cmp.Diff(want, renamed); diff != "" {
		t.Errorf("renamed (-want +got):\n%s", diff)
	}
}

// checkAsCustomResource decodes into maps first, where a repeated key replaces what a struct would merge.
func checkAsCustomResource(t *testing.T, body []byte, got *Meta) {
	var content map[string]any
	if kjson.Unmarshal(body, &content) != nil {
		return
	}
	if want, valid := jsonFormat.decodeObject(must(json.Marshal(content))); valid {
		checkMeta(t, got, metaOf(want))
	}
}

func hasEvenName(name string) bool { return name == "" || name[0]%2 == 0 }

func (f format) fuzzList(t *testing.T, list []byte) {
	var out bytes.Buffer
	var seen []*Meta
	listMeta, err := f.codec.FilterList(&out, bytes.NewReader(list), func(meta *Meta) (bool, error) {
		seen = append(seen, meta.Clone())
		return hasEvenName(meta.Name), nil
	}, ListOptions{})
	var got, want metav1.PartialObjectMetadataList
	if err != nil || f.decode(list, &want) != nil || f.codec == JSON && !isPlainJSONList(list) {
		return
	}
	if len(seen) != len(want.Items) {
		t.Fatalf("saw %d of %d items", len(seen), len(want.Items))
	}
	for i := range seen {
		checkMeta(t, seen[i], metaOf(&want.Items[i]))
	}
	if listMeta != (ListMeta{want.ResourceVersion, want.Continue}) {
		t.Errorf("got %+v from %+v", listMeta, want.ListMeta)
	}
	want.RemainingItemCount = nil
	want.Items = slices.DeleteFunc(want.Items, func(item metav1.PartialObjectMetadata) bool { return !hasEvenName(item.Name) })
	if err := f.decode(out.Bytes(), &got); err != nil {
		t.Fatalf("%q: %v", &out, err)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("filtered (-want +got):\n%s", diff)
	}
}

// isPlainJSONList rules out a Table, and repeated keys, which no server writes.
func isPlainJSONList(list []byte) bool {
	var members map[string]json.RawMessage
	return jsontext.Value(list).IsValid(jsontext.AllowInvalidUTF8(true)) && json.Unmarshal(list, &members) == nil && members["rows"] == nil
}

func (f format) fuzzEvents(t *testing.T, stream []byte) {
	whole, trickled := f.codec.Events(bytes.NewReader(stream)), f.codec.Events(iotest.OneByteReader(bytes.NewReader(stream)))
	frames := f.framer.NewFrameReader(io.NopCloser(bytes.NewReader(stream)))
	frame := make([]byte, len(stream))
	for {
		got, err := whole.Next()
		if err != nil {
			return
		}
		n, err := frames.Read(frame)
		var want metav1.WatchEvent
		if f.codec == JSON {
			err = errors.Join(err, kjson.Unmarshal(frame[:n], &want))
		} else {
			err = errors.Join(err, want.Unmarshal(frame[:n]))
		}
		if err != nil {
			return
		}
		for _, got := range []*Event{got, must(trickled.Next())} {
			if checkBytes(t, got.Object, want.Object.Raw); string(got.Type) != want.Type {
				t.Errorf("got type %s, want %s", got.Type, want.Type)
			}
			if object, valid := f.decodeObject(want.Object.Raw); valid && got.Type != watch.Error {
				checkMeta(t, got.Meta, metaOf(object))
			}
		}
	}
}

func (f format) fuzz(fuzzer *testing.F) {
	list := configMaps(3, "a", "b", "c", "d")
	list.RemainingItemCount = new(int64(3))
	bookmark := partial(initialEventsEnd)
	fuzzer.Add(f.encode(configMap("a", 3)))
	fuzzer.Add(f.encode(list))
	fuzzer.Add(slices.Concat(f.frame(watch.Added, configMap("a", 3)), f.frame(watch.Bookmark, &bookmark)))
	fuzzer.Fuzz(func(t *testing.T, data []byte) {
		f.fuzzObject(t, data)
		f.fuzzList(t, data)
		f.fuzzEvents(t, data)

		// These have no real counterpart, and must only not panic.
		_, _ = f.codec.Bookmark(data, "1")
		(&Columns{StripRowObjects: true}).Dress(data)
		_, _ = f.codec.FilterList(io.Discard, bytes.NewReader(data), keepAll, ListOptions{StripRowObjects: true, Rename: func(*Meta) string { return "b" }})
	})
}

func FuzzJSON(f *testing.F) {
	for body := range jsonBodies {
		f.Add([]byte(body))
	}
	for list := range jsonLists {
		f.Add([]byte(list))
	}
	f.Add(prettyFormat.encode(configMaps(1, "a", "b")))
	f.Add(jsonFormat.encode(table("a")))
	f.Add(jsonFormat.frame(watch.Added, table("a")))
	jsonFormat.fuzz(f)
}

func FuzzProtobuf(f *testing.F) {
	f.Add(repeatedMetadata())
	protobufFormat.fuzz(f)
}
