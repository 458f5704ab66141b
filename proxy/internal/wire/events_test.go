package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

var initialEventsEnd = metav1.ObjectMeta{ResourceVersion: "50", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}

func TestEvents(t *testing.T) {
	events := []watch.Event{
		{Type: watch.Added, Object: configMap("a", 1)},
		{Type: watch.Modified, Object: configMap("b", 2*idleSize)},
		{Type: watch.Deleted, Object: configMap("c", 2*chunkSize)},
		{Type: watch.Bookmark, Object: &corev1.ConfigMap{TypeMeta: core("ConfigMap"), ObjectMeta: initialEventsEnd}},
		{Type: watch.Error, Object: &metav1.Status{TypeMeta: core("Status"), ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Code: 410}},
	}
	eachFormat(t, func(t *testing.T, f format) {
		var stream []byte
		for _, event := range events {
			stream = append(stream, f.frame(event.Type, event.Object)...)
		}
		for _, pace := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			reader := f.codec.Events(pace(bytes.NewReader(stream)))
			var clones []*Event
			for range events {
				clones = append(clones, cloneEvent(must(reader.Next())))
			}
			if _, err := reader.Next(); !errors.Is(err, io.EOF) {
				t.Errorf("at the end: %v", err)
			}
			for i, event := range events {
				want := &Meta{}
				if object, ok := event.Object.(metav1.Object); ok {
					want = metaOf(object)
				}
				checkMeta(t, clones[i].Meta, want)
				checkBytes(t, f.codec.AppendEvent(nil, clones[i].Type, clones[i].Object), f.frame(event.Type, event.Object))
			}
		}
	})
}

func TestAppendEvent(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		object := configMap("a", 1)
		frame := f.codec.AppendEvent(nil, watch.Added, f.encode(object))
		checkBytes(t, frame, f.frame(watch.Added, object))

		var message metav1.WatchEvent
		if err := runtime.DecodeInto(f.event, f.codec.Unframe(frame), &message); err != nil || message.Type != "ADDED" {
			t.Errorf("as a WebSocket message: %+v, %v", message, err)
		}
	})
}

type readFunc func([]byte) (int, error)

func (read readFunc) Read(p []byte) (int, error) { return read(p) }

func TestEventsReadNoFurtherThanNeeded(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		frame := f.frame(watch.Added, configMap("a", 1))
		tooFar := readFunc(func([]byte) (int, error) { return 0, errors.New("this read would block") })
		reader := f.codec.Events(io.MultiReader(bytes.NewReader(slices.Concat(frame, frame, frame[:len(frame)-2])), tooFar))
		for _, want := range []bool{true, false} {
			event := must(reader.Next())
			if got := reader.Buffered(); got != want || event.Meta.Name != "a" {
				t.Errorf("Buffered() = %v after %q, want %v", got, event.Meta.Name, want)
			}
		}
	})
}

func TestIdleWatchHoldsASmallBuffer(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		var held int
		idle := readFunc(func(p []byte) (int, error) {
			held = cap(p)
			return 0, io.EOF
		})
		reader := f.codec.Events(io.MultiReader(bytes.NewReader(f.frame(watch.Added, configMap("a", chunkSize/2))), idle))
		must(reader.Next())
		if _, err := reader.Next(); !errors.Is(err, io.EOF) || held != idleSize || reader.window.pooled != nil {
			t.Errorf("waited with %d bytes: %v", held, err)
		}
	})
}

func TestBrokenEvents(t *testing.T) {
	for _, f := range []format{jsonFormat, protobufFormat} {
		frame := f.frame(watch.Added, configMap("a", 1))
		for size := 1; size < len(frame)-1; size++ {
			if _, err := f.codec.Events(bytes.NewReader(frame[:size])).Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s cut at %d: %v", f.name, size, err)
			}
		}
		for _, frame := range [][]byte{f.frame("RENAMED", configMap("a", 1)), f.codec.AppendEvent(nil, watch.Added, null)} {
			if event, err := f.codec.Events(bytes.NewReader(frame)).Next(); err == nil {
				t.Errorf("%q gave %+v", frame, event)
			}
		}
	}
	for codec, start := range map[Codec]string{JSON: `{"type":"ADDED","object":{"data":"`, Protobuf: "\x02\x00\x00\x01"} {
		rest := &endless{with: 'x'}
		_, err := codec.Events(io.MultiReader(bytes.NewBufferString(start), rest)).Next()
		if !errors.Is(err, ErrTooLarge) || rest.read > MaxObject+chunkSize {
			t.Errorf("%T: %v after %d bytes", codec, err, rest.read)
		}
	}
}

func TestBookmark(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		got := must(runtime.Decode(f.object, must(f.codec.Bookmark(f.encode(configMap("a", 1)), "50"))))
		want := &corev1.ConfigMap{TypeMeta: core("ConfigMap"), ObjectMeta: metav1.ObjectMeta{ResourceVersion: "50"}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		if _, err := f.codec.Bookmark(f.encode(&corev1.ConfigMap{}), "50"); err == nil {
			t.Error("made a bookmark of no kind")
		}
	})
	checkBytes(t, must(JSON.Bookmark(jsonFormat.encode(table("a")), "50")), []byte(
		`{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"50"},"columnDefinitions":null,"rows":[{"cells":["",null],`+
			`"object":{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"50"}}}]}`))
}

func tableBookmark() *metav1.Table {
	bookmark := withoutColumns(table())
	bookmark.Rows = []metav1.TableRow{row(initialEventsEnd)}
	return bookmark
}

func TestTableEvents(t *testing.T) {
	next := func(eventType watch.EventType, table *metav1.Table) (*Event, error) {
		return JSON.Events(bytes.NewReader(jsonFormat.frame(eventType, table))).Next()
	}
	checkMeta(t, must(next(watch.Added, table("a"))).Meta, metaOf(configMap("a", 0)))
	checkMeta(t, must(next(watch.Bookmark, table())).Meta, &Meta{ResourceVersion: "41"})
	checkMeta(t, must(next(watch.Bookmark, tableBookmark())).Meta, &Meta{ResourceVersion: "50", InitialEventsEnd: true})
	if _, err := next(watch.Added, withoutObjects(table("a"))); !errors.Is(err, errRowWithoutMetadata) {
		t.Errorf("a row without an object: %v", err)
	}
}

func TestColumns(t *testing.T) {
	encode := jsonFormat.encode
	var columns Columns
	columns.Note(encode(table("hidden")))
	checkBytes(t, columns.Apply(encode(withoutColumns(table("a")))), encode(table("a")))
	checkBytes(t, columns.Apply(encode(withoutColumns(table("b")))), encode(withoutColumns(table("b"))))
	checkBytes(t, columns.Apply(encode(table("fetched"))), encode(withoutColumns(table("fetched"))))

	columns = Columns{StripRowObjects: true}
	custom := []byte(`{"apiVersion":"db/v1","columnDefinitions":[],"kind":"Table","rows":[{"object":{}}]}`)
	for _, other := range [][]byte{custom, JSON.Status(&metav1.Status{}), protobufFormat.encode(configMap("a", 1))} {
		checkBytes(t, columns.Apply(other), other)
	}
	checkBytes(t, columns.Apply(encode(table("a"))), encode(withoutObjects(table("a"))))
	checkBytes(t, columns.Apply(encode(tableBookmark())), encode(tableBookmark()))
}
