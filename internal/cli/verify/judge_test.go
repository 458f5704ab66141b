package verify

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

func secret(uid types.UID, value string) object {
	return object{objectName: objectName{secretKind, "a"}, uid: uid, data: map[string][sha256.Size]byte{"password": sha256.Sum256([]byte(value))}}
}

func pod(uid types.UID) object { return object{objectName: objectName{podKind, "a"}, uid: uid} }

func namespaceOf(all ...object) objects {
	namespace := objects{}
	for _, o := range all {
		if o.uid != "" {
			namespace[o.objectName] = o
		}
	}
	return namespace
}

func expectHarmed(t *testing.T, j *judge, want ...string) {
	t.Helper()
	var got []string
	for _, f := range j.harmed {
		got = append(got, fmt.Sprintf("%s/%s %s in %s", f.Kind, f.Name, f.Harm, f.Step))
	}
	if !slices.Equal(got, want) {
		t.Errorf("harmed: %q, want %q", got, want)
	}
}

func TestWhatCountsAsHarm(t *testing.T) {
	same, other, none := secret("1", "x"), secret("1", "y"), object{}
	going := same
	going.deleting = true
	steps := []Step{stepStartNew, stepMove, stepMoveBack, stepRestartOld}
	for name, c := range map[string]struct {
		// history has the object once it was built, and then after each of the steps.
		history []object
		ignore  []string
		want    []string
	}{
		"untouched":                    {history: []object{same, same, same, same, same}},
		"deleted":                      {history: []object{same, none}, want: []string{"Secret/a deleted in start new"}},
		"held only by a finalizer":     {history: []object{same, same, going}, want: []string{"Secret/a deleted in move"}},
		"recreated with the same data": {history: []object{same, same, secret("2", "x")}, want: []string{"Secret/a recreated in move"}},
		"rendered by each version":     {history: []object{same, same, other, same, same}},
		"made anew by the move":        {history: []object{same, same, other, other}, want: []string{"Secret/a data replaced in move"}},
		"made anew by a restart":       {history: []object{same, same, same, same, other}, want: []string{"Secret/a data replaced in restart old"}},
		"made by the new version only": {history: []object{none, none, same, none, none}},
		"ignored":                      {history: []object{same, none}, ignore: []string{"secret/*"}},
		"Pod replaced by each version": {history: []object{pod("1"), pod("1"), pod("2"), pod("3"), pod("3")}},
		"Pod replaced by a restart":    {history: []object{pod("1"), pod("1"), pod("1"), pod("1"), pod("2")}, want: []string{"Pod/a recreated in restart old"}},
	} {
		t.Run(name, func(t *testing.T) {
			j := &judge{ignore: c.ignore, built: namespaceOf(c.history[0]), replacedIn: map[objectName]Step{}}
			for i, now := range c.history[1:] {
				j.compare(steps[i], namespaceOf(c.history[i]), namespaceOf(now))
			}
			expectHarmed(t, j, c.want...)
		})
	}
}

func TestOnlyWhatNothingWillRemoveIsLeftBehind(t *testing.T) {
	named := func(kind rules.GroupKind, name string, owners ...metav1.OwnerReference) object {
		return object{objectName: objectName{kind, name}, uid: types.UID(name), owners: owners}
	}
	own, sample := named(secretKind, "webhook"), named(secretKind, "sample")
	j := &judge{installed: namespaceOf(own), samples: sets.New(sample.objectName)}
	j.leftovers(namespaceOf(own, sample, named(secretKind, "password"),
		named(secretKind, "owned", metav1.OwnerReference{UID: "root"})), sets.New[types.UID]("root"))
	if expectHarmed(t, j); len(j.tolerated) != 1 || j.tolerated[0].Name != "password" {
		t.Errorf("the tolerated findings are %+v", j.tolerated)
	}
}

func TestAStepThatRunsOutOfTimeNamesItsObjects(t *testing.T) {
	root := object{objectName: objectName{rules.GroupKind{Kind: "Database"}, "a"}, uid: "1", isRoot: true, healthy: true}
	j := &judge{built: namespaceOf(root)}
	root.healthy = false
	j.unfinished(stepMove, namespaceOf(root), map[objectName]int{{secretKind, "contested"}: 9, {secretKind, "late"}: 1})
	root.deleting = true
	j.unfinished(stepDelete, namespaceOf(root), nil)
	expectHarmed(t, j, "Secret/contested never at rest in move", "Database/a unhealthy in move", "Database/a stuck deleting in delete")
}
