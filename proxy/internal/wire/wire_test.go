package wire

import (
	"mime"
	"strings"
	"testing"
)

func TestFor(t *testing.T) {
	for contentType, want := range map[string]Codec{
		"application/json":                                 JSON,
		"Application/JSON; charset=utf-8":                  JSON,
		"application/json;as=Table;g=meta.k8s.io;v=v1":     JSON,
		"application/vnd.kubernetes.protobuf;stream=watch": Protobuf,
		"application/cbor":                                 nil,
		"application/yaml":                                 nil,
		"application/json-patch+json":                      nil,
		"":                                                 nil,
	} {
		if got, err := For(contentType); got != want || (err == nil) != (want != nil) {
			t.Errorf("For(%q) = %T, %v; want %T", contentType, got, err, want)
		}
	}
}

func TestAccept(t *testing.T) {
	const table, protobuf = "application/json;as=Table;v=v1;g=meta.k8s.io", "application/vnd.kubernetes.protobuf"
	for header, want := range map[string]string{
		"":                 "application/json",
		"*/*":              "application/json",
		"application/yaml": "application/json",
		"application/cbor;q=1,application/json;q=0.9": "application/json;q=0.9",
		table + ", application/json":                  table + ",application/json",
		protobuf + ", */*":                            protobuf + ",application/json",
		"application/*, " + protobuf:                  protobuf + ",application/json",
		"*/*;as=Table;v=v1;g=meta.k8s.io":             table,
	} {
		if got := Accept(header); got != want {
			t.Errorf("Accept(%q) = %q, want %q", header, got, want)
		}
	}
}

func FuzzMediaTypes(f *testing.F) {
	f.Add("application/json;as=Table;v=v1;g=meta.k8s.io, application/cbor;q=0.9")
	f.Add("*/*; q=1, Application/vnd.kubernetes.protobuf ;stream=watch,application/*")
	f.Fuzz(func(t *testing.T, header string) {
		narrowed := Accept(header)
		for clause := range strings.SplitSeq(narrowed, ",") {
			if _, err := For(clause); err != nil {
				t.Errorf("%q asks for what cannot be filtered: %v", narrowed, err)
			}
		}
		if again := Accept(narrowed); again != narrowed {
			t.Errorf("%q is narrowed again, to %q", narrowed, again)
		}

		if mediaType, _, err := mime.ParseMediaType(header); err == nil {
			want := map[string]Codec{"application/json": JSON, "application/vnd.kubernetes.protobuf": Protobuf}[mediaType]
			if got, _ := For(header); got != want {
				t.Errorf("got the codec %T for %s", got, mediaType)
			}
		}
	})
}
