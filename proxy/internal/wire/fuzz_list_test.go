package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func FuzzJSONList(f *testing.F) {
	for list := range jsonLists {
		f.Add([]byte(list), uint16(7), false)
	}
	f.Add(prettyFormat.encode(configMaps(1, "a", "b")), uint16(100), true)
	jsonFormat.fuzzLists(f)
}

func FuzzProtobufList(f *testing.F) { protobufFormat.fuzzLists(f) }

func (f format) fuzzLists(fuzzer *testing.F) {
	list := configMaps(3, "a", "b", "d")
	list.RemainingItemCount = new(int64(3))
	fuzzer.Add(f.encode(list), uint16(300), true)
	fuzzer.Add(f.encode(configMaps(0)), uint16(5), false)
	fuzzer.Fuzz(f.fuzzList)
}

// filtered is what FilterList has done.
type filtered struct {
	seen     []*Meta
	out      bytes.Buffer
	listMeta ListMeta
}

func (f *filtered) keep(meta *Meta) (bool, error) {
	f.seen = append(f.seen, meta.Clone())
	return hasEvenName(meta.Name), nil
}

// filterSplit is FilterList with a first buffer that ends at split, so that a short list can straddle two
// buffers as a long one does. Where the list is split must make no difference.
func (f format) filterSplit(t *testing.T, list []byte, split uint16, options ListOptions) (*filtered, error) {
	var whole, parts filtered
	var err, partsErr error
	whole.listMeta, err = f.codec.FilterList(&whole.out, bytes.NewReader(list), whole.keep, options)

	in := window{src: bytes.NewReader(list), buffer: make([]byte, int(split)%(len(list)+1))}
	if f.codec == JSON {
		run := &jsonList{dst: &parts.out, in: in, keep: parts.keep, options: options}
		defer run.in.release()
		defer run.out.release()
		parts.listMeta, partsErr = run.filter()
	} else {
		run := &protobufList{in: in, keep: parts.keep, options: options, limit: MaxProtobufList}
		partsErr = run.filter(&parts.out)
		parts.listMeta = run.listMeta
	}
	if (err == nil) != (partsErr == nil) {
		t.Fatalf("in one buffer: %v; in two: %v", err, partsErr)
	}
	if err == nil {
		checkBytes(t, parts.out.Bytes(), whole.out.Bytes())
		checkEqual(t, "the items in two buffers", parts.seen, whole.seen)
		checkEqual(t, "the list's metadata in two buffers", parts.listMeta, whole.listMeta)
	}
	return &whole, err
}

func (f format) fuzzList(t *testing.T, list []byte, split uint16, renames bool) {
	var options ListOptions
	if renames {
		options.Rename = renameItem
	}
	result, err := f.filterSplit(t, list, split, options)
	var got, want metav1.PartialObjectMetadataList
	if err != nil || f.decode(list, &want) != nil || f.codec == JSON && (!isPlainJSON(list) || hasMember(list, "rows")) {
		return
	}
	if len(result.seen) != len(want.Items) {
		t.Fatalf("saw %d of %d items", len(result.seen), len(want.Items))
	}
	for i, seen := range result.seen {
		checkMeta(t, seen, metaOf(&want.Items[i]))
	}
	checkEqual(t, "the list's metadata", result.listMeta, ListMeta{want.ResourceVersion, want.Continue})

	want.RemainingItemCount = nil
	want.Items = slices.DeleteFunc(want.Items, func(item metav1.PartialObjectMetadata) bool { return !hasEvenName(item.Name) })
	for i := 0; renames && i < len(want.Items); i++ {
		rename(&want.Items[i])
	}
	if err := f.decode(result.out.Bytes(), &got); err != nil {
		t.Fatalf("%q: %v", &result.out, err)
	}
	if len(got.Items)+len(want.Items) == 0 {
		got.Items, want.Items = nil, nil
	}
	checkEqual(t, "the filtered list", got, want)
}

func hasMember(object []byte, key string) bool {
	var members map[string]json.RawMessage
	return json.Unmarshal(object, &members) == nil && members[key] != nil
}
