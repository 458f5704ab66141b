package singletons

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/wire"
)

func secretCopy(t *testing.T) *Copy {
	t.Helper()
	object, err := Decode([]byte(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"webhook","uid":"1"},"data":{"old":"MQ=="}}`), wire.JSON)
	if err != nil {
		t.Fatal(err)
	}
	return &Copy{Object: object, Base: 7}
}

func TestASecretsStringDataIsReadBackAsData(t *testing.T) {
	got, err := secretCopy(t).Edit([]byte(`{"metadata":{"uid":"2"},"stringData":{"new":"2"}}`), "application/merge-patch+json")
	if err != nil {
		t.Fatal(err)
	}
	want := secretCopy(t)
	want.Object.Object["data"] = map[string]any{"old": "MQ==", "new": "Mg=="}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestABadWriteToACopyIsRefused(t *testing.T) {
	doubling := `[{"op":"add","path":"/a","value":[]}`
	for range 64 {
		doubling += `,{"op":"copy","from":"/a","path":"/a/-"}`
	}
	for _, test := range []struct{ contentType, body string }{
		{"application/json", `null`},
		{"application/json", `{"stringData":{"a":1}}`},
		{"application/json", `{"data":1,"stringData":{"a":"b"}}`},
		{"application/merge-patch+json", `[`},
		{"application/json-patch+json", `[{"op":"remove","path":"/absent"}]`},
		{"application/json-patch+json", doubling + "]"},
	} {
		if _, err := secretCopy(t).Edit([]byte(test.body), test.contentType); !apierrors.IsBadRequest(err) {
			t.Errorf("%.60s: got %v, want a BadRequest", test.body, err)
		}
	}
}
