package wire

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

func (f format) addObjects(fuzzer *testing.F) {
	bookmark := partial(initialEventsEnd)
	fuzzer.Add(f.encode(configMap("a", 3)))
	fuzzer.Add(f.encode(&bookmark))
	fuzzer.Add(f.codec.Status(&metav1.Status{Code: 410, Message: "too old", Details: &metav1.StatusDetails{Name: "a"}}))
	if f.codec == Protobuf {
		fuzzer.Add(repeatedMetadata())
		return
	}
	for body := range jsonBodies {
		fuzzer.Add([]byte(body))
	}
}

func FuzzJSONObject(f *testing.F) {
	jsonFormat.addObjects(f)
	f.Fuzz(jsonFormat.fuzzObject)
}

func FuzzProtobufObject(f *testing.F) {
	protobufFormat.addObjects(f)
	f.Fuzz(protobufFormat.fuzzObject)
}

func (f format) fuzzObject(t *testing.T, body []byte) {
	if status, err := f.codec.DecodeStatus(body); err == nil {
		status.TypeMeta = statusType
		checkEqual(t, "the Status", must(f.codec.DecodeStatus(f.codec.Status(status))), status)
	}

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

func FuzzRename(fuzzer *testing.F) {
	jsonFormat.addObjects(fuzzer)
	protobufFormat.addObjects(fuzzer)
	fuzzer.Fuzz(func(t *testing.T, body []byte) {
		f := formatOf(body)
		result, err := f.codec.Rename(body, renamed)
		if err != nil {
			return
		}
		want, valid := f.decodeObject(body)
		if !valid {
			return
		}
		got, valid := f.decodeObject(result)
		if !valid {
			t.Fatalf("%q cannot be decoded", result)
		}
		rename(want)
		checkEqual(t, "the renamed object", got, want)
	})
}

func FuzzBookmark(fuzzer *testing.F) {
	jsonFormat.addObjects(fuzzer)
	protobufFormat.addObjects(fuzzer)
	fuzzer.Fuzz(func(t *testing.T, sample []byte) {
		f := formatOf(sample)
		bookmark, err := f.codec.Bookmark(sample, "50")
		if err != nil {
			return
		}
		// The proxy keeps a bookmark as the sample for later ones.
		checkBytes(t, must(f.codec.Bookmark(bookmark, "50")), bookmark)
		if _, valid := f.decodeObject(sample); !valid {
			return
		}
		got, valid := f.decodeObject(bookmark)
		if !valid {
			t.Fatalf("%q cannot be decoded", bookmark)
		}
		checkEqual(t, "the bookmark's metadata", got.ObjectMeta, metav1.ObjectMeta{ResourceVersion: "50"})
		checkEqual(t, "the bookmark's type", f.typeOf(bookmark), f.typeOf(sample))
	})
}

// typeOf is for an object that is known to decode.
func (f format) typeOf(object []byte) (of runtime.TypeMeta) {
	if f.codec == JSON {
		_ = kjson.Unmarshal(object, &of)
		return of
	}
	var envelope runtime.Unknown
	_ = runtime.DecodeInto(f.object, object, &envelope)
	return envelope.TypeMeta
}
