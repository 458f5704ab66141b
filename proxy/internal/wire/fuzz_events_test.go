package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

func FuzzJSONEvents(f *testing.F) {
	f.Add(jsonFormat.frame(watch.Added, table("a")))
	f.Add([]byte(` {"object":{"metadata":{"name":"a"}},` + "\n" + `"type":"DELETED"} {"type":"MODIFIED","object":{` + "\n}}"))
	jsonFormat.fuzzStreams(f)
}

func FuzzProtobufEvents(f *testing.F) { protobufFormat.fuzzStreams(f) }

func (f format) fuzzStreams(fuzzer *testing.F) {
	bookmark := partial(initialEventsEnd)
	fuzzer.Add(slices.Concat(f.frame(watch.Added, configMap("a", 3)), f.frame(watch.Bookmark, &bookmark)))
	fuzzer.Add(f.frame(watch.Error, &metav1.Status{TypeMeta: statusType, Code: 410}))
	fuzzer.Fuzz(f.fuzzEvents)
}

func (f format) fuzzEvents(t *testing.T, stream []byte) {
	whole, trickled := f.codec.Events(bytes.NewReader(stream)), f.codec.Events(iotest.OneByteReader(bytes.NewReader(stream)))
	decodeNext := f.eventDecoder(stream)
	for valid := true; ; {
		got, err := whole.Next()
		gotTrickled, errTrickled := trickled.Next()
		if (err == nil) != (errTrickled == nil) || errors.Is(err, io.EOF) != errors.Is(errTrickled, io.EOF) {
			t.Fatalf("in one piece: %v; byte by byte: %v", err, errTrickled)
		}
		if err != nil {
			return
		}
		checkEqual(t, "the event that came byte by byte", cloneEvent(gotTrickled), cloneEvent(got))

		// After an event that a client cannot decode, it reads no more.
		want, err := decodeNext()
		if valid = valid && err == nil; !valid {
			continue
		}
		checkBytes(t, got.Object, want.Object.Raw)
		checkEqual(t, "the event's type", string(got.Type), want.Type)
		if object, valid := f.decodeObject(want.Object.Raw); valid && got.Type != watch.Error {
			checkMeta(t, got.Meta, metaOf(object))
		}

		passedOn := must(f.codec.Events(bytes.NewReader(f.codec.AppendEvent(nil, got.Type, got.Object))).Next())
		checkEqual(t, "the type that is passed on", passedOn.Type, got.Type)
		checkMeta(t, passedOn.Meta, got.Meta)
	}
}

// eventDecoder reads a stream as client-go does.
func (f format) eventDecoder(stream []byte) func() (*metav1.WatchEvent, error) {
	frames, frame := f.framer.NewFrameReader(io.NopCloser(bytes.NewReader(stream))), make([]byte, len(stream))
	return func() (*metav1.WatchEvent, error) {
		event := &metav1.WatchEvent{}
		n, err := frames.Read(frame)
		switch {
		case err != nil:
			return nil, err
		case f.codec == JSON:
			return event, kjson.Unmarshal(frame[:n], event)
		}
		return event, event.Unmarshal(frame[:n])
	}
}
