package wire

import "testing"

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
