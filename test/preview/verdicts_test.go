package preview

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func asJSON(t *testing.T, found *result.Result) string {
	t.Helper()
	data, err := json.Marshal(found)
	harness.Check(t, err)
	return string(data)
}

func TestAVersionAgainstItselfChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	flags := []string{"--claims", "--parts=2", "--version-annotation=example.com/version"}
	f.build(t, f.Kubeconfig, flags...)

	// With no baseline to subtract, any trace of the preview's own doing would show.
	found := run(t, f.options(f.sample(t, "1.0.0", flags...)))

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Unchanged, "users": result.Unchanged})
	if len(found.Findings)+len(found.Shared)+len(found.Refusals) > 0 {
		t.Errorf("the preview found something: %s", asJSON(t, found))
	}
}

func TestVerdictsEqualWhatAMoveThenDoes(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags         []string
		orders, users result.Verdict
		// path is a field that must be among the changes of orders.
		path string
	}{
		"restart":      {[]string{"--restart=orders"}, result.Restarts, result.Changes, "spec.template.metadata.annotations["},
		"label":        {[]string{"--label=next"}, result.Changes, result.Changes, "metadata.labels["},
		"delete claim": {[]string{"--delete-claims=orders"}, result.Destroys, result.Changes, ""},
		"hang":         {[]string{"--hang=orders", "--workers=2"}, result.Inconclusive, result.Changes, ""},
		"crash":        {[]string{"--crash"}, result.Inconclusive, result.Inconclusive, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			f.Controller(t)
			created := f.Rules()
			f.CreateRules(t, created)
			shardRules := created.Name
			common := []string{"--claims", "--image-tag=1"}
			stable := f.StartOperator(t, f.StartProxy(t, shardRules, harness.Stable).Kubeconfig, "1.0.0", common...)
			f.WaitReconciled(t, "1.0.0", f.orders, f.users)
			before, flags := f.objects(t), slices.Concat(common, test.flags)

			options := f.options(f.sample(t, "2.0.0", flags...))
			if name == "hang" {
				options.Timeout = 40 * time.Second
			}
			found := run(t, options)

			expectVerdicts(t, found, map[string]result.Verdict{"orders": test.orders, "users": test.users})
			if !strings.Contains(asJSON(t, found), `"path":"`+test.path) && test.path != "" {
				t.Errorf("no field is under %s: %s", test.path, asJSON(t, found))
			}
			if !reflect.DeepEqual(f.objects(t), before) {
				t.Fatal("the preview changed an object")
			}

			var next *harness.Program
			if test.orders == result.Destroys {
				// After a move the guard holds back the delete of a claim for minutes, so this version is upgraded in place.
				stable.Stop(t)
				next = f.StartOperator(t, f.Kubeconfig, "2.0.0", append(flags, "--lease=")...)
			} else {
				next = f.StartOperator(t, f.StartProxy(t, shardRules, harness.Canary).Kubeconfig, "2.0.0", flags...)
				f.EditRules(t, shardRules, func(spec *rules.ShardRulesSpec) {
					spec.Rules = []rules.Rule{harness.NamespacesTo(harness.Canary, f.namespace)}
				})
			}
			switch name {
			case "crash":
				next.WaitExit(t)
			case "hang":
				next.WaitLog(t, "hanging")
				f.WaitReconciled(t, "2.0.0", f.users)
			default:
				f.WaitReconciled(t, "2.0.0", f.orders, f.users)
			}
			after := f.objects(t)
			for _, unit := range found.Units {
				var predicted []string
				for _, change := range unit.Changes {
					predicted = append(predicted, change.Kind+"/"+change.Name)
				}
				slices.Sort(predicted)
				if verdict, changed := whatHappened(t, unit.Name, before, after); verdict != unit.Verdict || !slices.Equal(changed, predicted) {
					t.Errorf("%s: predicted %s with %v, but it was %s with %v", unit.Name, unit.Verdict, predicted, verdict, changed)
				}
			}
		})
	}
}

// objects returns all that the sample operator writes in the fleet's namespace, by kind and name.
func (f *fleet) objects(t *testing.T) map[string]*unstructured.Unstructured {
	t.Helper()
	objects := map[string]*unstructured.Unstructured{}
	resources := []schema.GroupVersionResource{f.GVR(), {Group: "apps", Version: "v1", Resource: "statefulsets"}}
	for _, name := range []string{"secrets", "configmaps", "pods", "persistentvolumeclaims", "services", "events"} {
		resources = append(resources, schema.GroupVersionResource{Version: "v1", Resource: name})
	}
	for _, resource := range resources {
		list, err := f.Dynamic.Resource(resource).Namespace(f.namespace).List(t.Context(), metav1.ListOptions{})
		harness.Check(t, err)
		for _, object := range list.Items {
			objects[object.GetKind()+"/"+object.GetName()] = &object
		}
	}
	return objects
}

// whatHappened judges a Database by its stored objects, with none of the preview's code.
func whatHappened(t *testing.T, name string, before, after map[string]*unstructured.Unstructured) (verdict result.Verdict, changed []string) {
	t.Helper()
	for key, object := range after {
		if strings.HasPrefix(object.GetName(), name) && before[key] == nil {
			changed = append(changed, key)
		}
	}
	for key, object := range before {
		if strings.HasPrefix(object.GetName(), name) && !reflect.DeepEqual(object, after[key]) {
			changed = append(changed, key)
		}
	}
	slices.Sort(changed)
	template := func(objects map[string]*unstructured.Unstructured) map[string]any {
		fields, _, _ := unstructured.NestedMap(objects["StatefulSet/"+name].Object, "spec", "template")
		return fields
	}
	switch claim := after["PersistentVolumeClaim/"+name+"-data"]; {
	case claim == nil || claim.GetDeletionTimestamp() != nil:
		return result.Destroys, changed
	case harness.StatusOf(t, after["Database/"+name]).OperatorVersion != "2.0.0":
		return result.Inconclusive, changed
	case !reflect.DeepEqual(template(before), template(after)):
		return result.Restarts, changed
	case len(changed) > 0:
		return result.Changes, changed
	}
	return result.Unchanged, nil
}
