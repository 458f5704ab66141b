package fleet

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestDescribeHealth(t *testing.T) {
	const green = "self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation"
	for _, c := range []struct{ status, expression, want string }{
		{`{}`, "", "it has no status"},
		{`{}`, green, "it has no status"},
		{`{"phase": "Running"}`, "", "it has no Ready condition"},
		{`{"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}`, "", "its status is older than generation 2"},
		{`{"conditions": [{"type": "Up"}, {"type": "Ready", "status": "False", "reason": "Disk", "message": "is\n\tfull\u001b[2J"}]}`, "", "Ready is False: Disk: is full [2J"},
		{`{"conditions": [{"type": "Ready", "status": "False", "message": "` + strings.Repeat("é", 300) + `"}]}`, "", "Ready is False: " + strings.Repeat("é", 184) + "..."},
		{`{"health": "yellow", "observedGeneration": 2}`, green, "status.health is yellow"},
		{`{"observedGeneration": 1}`, green, "status.health is not set, its status is older than generation 2"},
		{`{"phase": "failed"}`, "!has(self.status.phase) || self.status.phase in ['active']", "status.phase is failed"},
		{`{"conditions": []}`, "self.status.conditions.exists(c, c.up)", "this does not hold: self.status.conditions.exists(c, c.up)"},
	} {
		var root unstructured.Unstructured
		if err := root.UnmarshalJSON([]byte(`{"kind": "Database", "metadata": {"generation": 2}, "status": ` + c.status + `}`)); err != nil {
			t.Fatal(err)
		}
		if got := describeHealth(&root, c.expression); got != c.want {
			t.Errorf("with the status %s and the expression %q, got %q, want %q", c.status, c.expression, got, c.want)
		}
	}
}
