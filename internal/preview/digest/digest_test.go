package digest

import (
	"fmt"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

func object(name string) result.Object {
	return result.Object{Kind: "Db", Namespace: "shop", Name: name}
}

func TestAUnitHasTheWorstVerdictOnAnyRoot(t *testing.T) {
	preview, err := Pack(&result.Result{Units: []result.Unit{
		{Object: object("calm"), Verdict: result.Unchanged},
		{Object: object("lead"), OtherRoots: []result.Object{object("other")}, Verdict: result.Destroys},
		{Object: object("twice"), Verdict: result.Destroys},
		{Object: object("twice"), Verdict: result.Changes},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for names, want := range map[string]result.Verdict{
		"calm": result.Unchanged, "other": result.Destroys, "calm other": result.Destroys, "twice": result.Destroys, "new": result.Inconclusive,
	} {
		var roots []rules.RootReference
		for name := range strings.FieldsSeq(names) {
			roots = append(roots, rules.RootReference{GroupKind: rules.GroupKind{Group: "example.com", Kind: "Db"}, Namespace: "shop", Name: name})
		}
		if got := NewIndex(preview).Verdict(roots...); got != want {
			t.Errorf("%s: got %s, want %s", names, got, want)
		}
	}
}

func TestTooManyRootsAreRefused(t *testing.T) {
	var found result.Result
	for i := range MaxRoots + 1 {
		found.Units = append(found.Units, result.Unit{Object: object(fmt.Sprint(i)), Verdict: result.Unchanged})
	}
	if _, err := Pack(&found); err == nil || !strings.Contains(err.Error(), "preview fewer namespaces") {
		t.Errorf("got %v, want a refusal with the remedy", err)
	}
	found.Units = found.Units[1:]
	if _, err := Pack(&found); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}
