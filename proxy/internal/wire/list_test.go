package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
)

func filter(t *testing.T, codec Codec, list []byte, options ListOptions, names ...string) ([]byte, ListMeta) {
	t.Helper()
	var out bytes.Buffer
	keep := func(meta *Meta) (bool, error) {
		checkMeta(t, meta, metaOf(configMap(meta.Name, 0)))
		return slices.Contains(names, meta.Name), nil
	}
	listMeta, err := codec.FilterList(&out, iotest.DataErrReader(bytes.NewReader(list)), keep, options)
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), listMeta
}

func TestFilterList(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for _, size := range []int{1, chunkSize / 2, 3 * chunkSize} {
			list := configMaps(size, "a", "b", "c", "d")
			list.RemainingItemCount = new(int64(7))
			for _, names := range [][]string{{"a", "b", "c", "d"}, {"a"}, {"d"}, {"b", "c"}, {}} {
				got, listMeta := filter(t, f.codec, f.encode(list), ListOptions{}, names...)
				checkBytes(t, bytes.Replace(got, []byte("[\n  ]"), []byte("[]"), 1), f.encode(configMaps(size, names...)))
				if want := (ListMeta{"42", "next"}); listMeta != want {
					t.Errorf("got %+v, want %+v", listMeta, want)
				}
			}
		}
	})
}

// The end of the first buffer falls on each byte of the second item, and of what follows it, in turn.
func TestFilterListAcrossBuffers(t *testing.T) {
	for _, f := range []format{jsonFormat, protobufFormat} {
		const marker = "padding"
		list := configMaps(1, "a", "b")
		want := f.encode(configMaps(1, "b"))
		for shift := range len(f.encode(list)) + len(marker) {
			list.Items[0].Data[marker] = strings.Repeat("x", chunkSize-shift)
			got, _ := filter(t, f.codec, f.encode(list), ListOptions{}, "b")
			checkBytes(t, got, want)
		}
	}
}

func TestFilterPartialObjectMetadataList(t *testing.T) {
	lists := func(names ...string) []runtime.Object {
		var items []metav1.PartialObjectMetadata
		for _, name := range names {
			items = append(items, partial(objectMeta(name)))
		}
		const kind = "PartialObjectMetadataList"
		listMeta := metav1.ListMeta{ResourceVersion: "42"}
		return []runtime.Object{
			&metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind}, ListMeta: listMeta, Items: items},
			&metav1beta1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1beta1", Kind: kind}, ListMeta: listMeta, Items: items},
		}
	}
	eachFormat(t, func(t *testing.T, f format) {
		for i, list := range lists("a", "b") {
			got, listMeta := filter(t, f.codec, f.encode(list), ListOptions{}, "b")
			if checkBytes(t, got, f.encode(lists("b")[i])); listMeta.ResourceVersion != "42" {
				t.Errorf("got %+v", listMeta)
			}
		}
	})
}

var jsonLists = map[string]string{
	`{"apiVersion":"a/v1","items":[{"data":{"metadata":{}},"metadata":{"name":"a"}},{"metadata":{"name":"b"},"z":1e400}],"kind":"Things",` +
		`"metadata":{"continue":"x","remainingItemCount":1,"resourceVersion":"2"}}`: `{"apiVersion":"a/v1","items":[{"metadata":{"name":"b"},"z":1e400}],` +
		`"kind":"Things","metadata":{"continue":"x","resourceVersion":"2"}}`,
	`{"metadata":{"remainingItemCount":1,"new":true},"items":null}`: `{"metadata":{"new":true},"items":null}`,
	`{"metadata":{"remainingItemCount":1},"items":[]}`:              `{"metadata":{},"items":[]}`,
	`{"kind":"ThingList"}`:                      `{"kind":"ThingList"}`,
	`{"kind":"Secret","metadata":{"name":"a"}}`: "",
	`{"items":[]} {"items":[{}]}`:               "",
	`{"items":{"a":{}}}`:                        "",
	`{"items":[{},]}`:                           "",
	`{"rows":[{"cells":["b"],"object":null}]}`:  "",
	`[{}]`: "",
	`null`: "",
}

func TestFilterJSONShapes(t *testing.T) {
	for list, want := range jsonLists {
		var got strings.Builder
		_, err := JSON.FilterList(&got, strings.NewReader(list), func(meta *Meta) (bool, error) { return meta.Name == "b", nil }, ListOptions{})
		if got.String() != want || (err != nil) != (want == "") {
			t.Errorf("%s:\n got %s, %v\nwant %s", list, &got, err, want)
		}
	}
}

func TestFilterTable(t *testing.T) {
	list := jsonFormat.encode(table("a", "b", "c"))
	got, _ := filter(t, JSON, list, ListOptions{}, "a", "c")
	checkBytes(t, got, jsonFormat.encode(table("a", "c")))

	got, _ = filter(t, JSON, list, ListOptions{StripRowObjects: true, Rename: func(*Meta) string { return "z" }}, "b")
	checkBytes(t, got, jsonFormat.encode(withoutObjects(table("z"))))
}

func TestFilterListRenames(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		want := configMaps(1, "a", "b")
		list := f.encode(want)
		want.Items[1].Name = "longer"
		rename := func(meta *Meta) string { return map[string]string{"b": "longer"}[meta.Name] }
		got, _ := filter(t, f.codec, list, ListOptions{Rename: rename}, "a", "b")
		checkBytes(t, got, f.encode(want))
	})
}

func TestFilterListFails(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		list, cause := f.encode(configMaps(1, "a", "b")), errors.New("cause")
		check := func(src io.Reader, keep func(*Meta) (bool, error), want error) {
			t.Helper()
			var out bytes.Buffer
			if _, err := f.codec.FilterList(&out, src, keep, ListOptions{}); !errors.Is(err, want) || out.Len() > 0 {
				t.Errorf("got %q, %v; want %v", &out, err, want)
			}
		}
		check(bytes.NewReader(list), func(*Meta) (bool, error) { return false, cause }, cause)
		check(io.MultiReader(bytes.NewReader(list), iotest.ErrReader(cause)), keepAll, cause)
		check(bytes.NewReader(f.encode(configMap("a", 1))), keepAll, errNotAList)
		const optionalTail = 4 // protobuf's two empty envelope fields
		for size := range len(list) - optionalTail {
			check(bytes.NewReader(list[:size]), keepAll, io.ErrUnexpectedEOF)
		}
	})
}

func TestListLimits(t *testing.T) {
	protobufStart := wrapInEnvelope(typeMeta{"v1", "PodList"}, nil)
	protobufStart = appendFieldHeader(appendFieldHeader(protobufStart[:len(protobufStart)-2], envelopeRaw, 1<<30), listItems, MaxObject+1)
	for codec, start := range map[Codec][]byte{JSON: []byte(`{"items":[{"data":"`), Protobuf: protobufStart} {
		rest := &endless{with: 'x'}
		_, err := codec.FilterList(io.Discard, io.MultiReader(bytes.NewReader(start), rest), keepAll, ListOptions{})
		if !errors.Is(err, ErrTooLarge) || rest.read > MaxObject+chunkSize {
			t.Errorf("%T: %v after %d bytes", codec, err, rest.read)
		}
	}

	list := &protobufList{in: window{src: bytes.NewReader(protobufFormat.encode(configMaps(600, "a", "b")))}, keep: keepAll, limit: 1000}
	if err := list.filter(io.Discard); !errors.Is(err, ErrTooLarge) {
		t.Errorf("kept items past the limit: %v", err)
	}
}

func TestNoAllocationPerObject(t *testing.T) {
	const count = 1000
	for _, f := range []format{jsonFormat, protobufFormat} {
		list, events := f.encode(configMaps(100, numbered(count)...)), bytes.Repeat(f.frame("ADDED", configMap("a", 100)), count)
		allocations := testing.AllocsPerRun(3, func() {
			must(f.codec.FilterList(io.Discard, bytes.NewReader(list), keepAll, ListOptions{}))
			reader := f.codec.Events(bytes.NewReader(events))
			for range count {
				must(reader.Next())
			}
		})
		if allocations > count/10 {
			t.Errorf("%s: %v allocations for %d items and as many events", f.name, allocations, count)
		}
	}
}
