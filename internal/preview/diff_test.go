package preview

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

func decode(t *testing.T, text string) (fields map[string]any) {
	t.Helper()
	if err := kjson.Unmarshal([]byte(text), &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestDiffNamesTheFieldsThatChange(t *testing.T) {
	for _, test := range []struct{ before, after, want string }{
		{`{"a":{"b":1,"c":2}}`, `{"a":{"b":3,"c":2}}`, `a.b: 1 > 3`},
		{`{}`, `{"labels":{"example.com/a":"x"}}`, `labels["example.com/a"]:  > "x"`},
		{`{}`, `{"emptyDir":{}}`, `emptyDir:  > {}`},
		{`{"a":{"b":1}}`, `{"a":"b"}`, `a: {"b":1} > "b"`},
		{`{"env":[{"name":"A","v":1}]}`, `{"env":[{"name":"B"},{"name":"A","v":2}]}`, `env[name=A].v: 1 > 2; env[name=B]:  > {"name":"B"}`},
		{`{"env":[{"name":"A"},{"name":"B"}]}`, `{"env":[{"name":"B"},{"name":"A"}]}`, `env: [{"name":"A"},{"name":"B"}] > [{"name":"B"},{"name":"A"}]`},
		{`{"conditions":[{"type":"A"},{"type":"B"}]}`, `{"conditions":[{"type":"B"},{"type":"A"}]}`, ``},
		{`{"mounts":[{"name":"a","p":1},{"name":"a","p":2}]}`, `{"mounts":[{"name":"a","p":3},{"name":"a","p":2}]}`, `mounts[0].p: 1 > 3`},
		{`{"args":["a"]}`, `{"args":["a","b"]}`, `args: ["a"] > ["a","b"]`},
	} {
		var got []string
		for _, f := range diff(nil, "", decode(t, test.before), decode(t, test.after)) {
			got = append(got, fmt.Sprintf("%s: %s > %s", f.path, encode(f.before), encode(f.after)))
		}
		if strings.Join(got, "; ") != test.want {
			t.Errorf("from %s to %s: got %q, want %q", test.before, test.after, got, test.want)
		}
	}
}

func TestADisguiseNeverLagsAndCanBeRemoved(t *testing.T) {
	for status, want := range map[string]string{
		`{"observedGeneration":2,"conditions":[{"message":"m"}]}`: `{"observedGeneration":1000000002,"conditions":[{"message":"m"}]}`,
		`{"conditions":[{"observedGeneration":2}]}`:               `{"conditions":[{"observedGeneration":1000000002}]}`,
		`{"observedGeneration":1}`:                                `{"observedGeneration":1}`,
		`{"conditions":[{"message":""},{}]}`:                      `{"conditions":[{"message":" (shardgate preview)"},{}]}`,
	} {
		root := &unstructured.Unstructured{Object: decode(t, `{"metadata":{"generation":2},"status":`+status+`}`)}
		if disguise(root); !reflect.DeepEqual(statusOf(root), decode(t, want)) {
			t.Errorf("%s is shown as %v", status, statusOf(root))
		}
		if removeDisguise(root); !reflect.DeepEqual(statusOf(root), decode(t, status)) {
			t.Errorf("%s comes back as %v", status, statusOf(root))
		}
	}
}
