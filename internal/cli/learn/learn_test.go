package learn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
)

func TestTheInferenceNamesNoParticularOperator(t *testing.T) {
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range rules.Presets() {
			preset, err := (&rules.ShardRulesSpec{Preset: []string{name}}).EffectiveOperator()
			if err != nil {
				t.Fatal(err)
			}
			words := append([]string{name + `"`}, preset.Leases...)
			for _, root := range preset.Roots {
				words = append(words, root.Group, `"`+root.Kind+`"`)
			}
			for _, word := range words {
				if !strings.HasSuffix(file, "_test.go") && strings.Contains(string(source), `"`+strings.TrimPrefix(word, `"`)) {
					t.Errorf("%s has %s, from the preset %s", file, word, name)
				}
			}
		}
	}
}

func TestEachPresetIsRecognizedByItsKindsAndItsLocks(t *testing.T) {
	for _, name := range rules.Presets() {
		preset, err := (&rules.ShardRulesSpec{Preset: []string{name}}).EffectiveOperator()
		if err != nil {
			t.Fatal(err)
		}
		var learned Description
		for _, root := range preset.Roots {
			learned.Roots = append(learned.Roots, Root{Kind: Line[rules.GroupKind]{Value: root.GroupKind}})
		}
		if got := learned.Preset(); got != name {
			t.Errorf("%s is taken for %q", name, got)
		}
		// A plugin may write the status of another operator's kinds.
		learned.Leases = []Line[string]{{Value: "plugin-leader"}}
		if got := learned.Preset(); got == name && len(preset.Leases) > 0 {
			t.Errorf("an operator with another lock is taken for %s", name)
		}
	}
}

func TestALockIsHeldByTheWorkloadWhosePodHasItsName(t *testing.T) {
	queue, backup := Workload{Name: "queue"}, Workload{Name: "queue-bkp"}
	for holder, want := range map[string]bool{
		"queue-0_5b1f": true, "queue-7d9c6b5f4-x2k8p_5b1f": true, "queue-7d9c6b5f4-x2k8p-external": true,
		"queue-webhook-7d9c6b5f4-x2k8p": false, "queue-bkp-0_5b1f": false, "queues-0": false, "queue-": false, "": false,
	} {
		if got := queue.holds(lock{holder: holder}, []Workload{queue, backup}); got != want {
			t.Errorf("%q: %t, want %t", holder, got, want)
		}
	}
}

func TestAKindWithNoChildrenYetGetsItsSiblingsLabelAsAGuess(t *testing.T) {
	e := &evidence{}
	for _, name := range []string{"Broker", "Bridge", "Mirror"} {
		k := &kind{GroupKind: rules.GroupKind{Group: strings.ToLower(name) + ".example.com", Kind: name}, crd: &apiextensionsv1.CustomResourceDefinition{}}
		k.objects = map[types.NamespacedName]*object{{Name: "main"}: {root: k}}
		if e.kinds = append(e.kinds, k); name != "Mirror" {
			e.objects = append(e.objects, &object{labels: map[string]string{k.Group + "/name": "main"}})
		}
	}
	labels := e.childLabels()
	for _, k := range e.kinds {
		if lines := labels[k]; len(lines) != 1 || lines[0].Value.Name != k.Group+"/name" || (lines[0].Doubt != "") != (k.Kind == "Mirror") {
			t.Errorf("%s has the labels %+v", k.Kind, lines)
		}
	}
}
