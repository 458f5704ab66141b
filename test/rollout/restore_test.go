package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// backUp returns what Velero would restore of an object: no status, and of the metadata only what a user may set.
func (f *fleet) backUp(object client.Object) *unstructured.Unstructured {
	f.t.Helper()
	kind, err := f.Client.GroupVersionKindFor(object)
	harness.Check(f.t, err)
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(kind)
	harness.Check(f.t, f.Client.Get(f.t.Context(), client.ObjectKeyFromObject(object), stored))
	delete(stored.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(stored.Object, "metadata", field)
	}
	return stored
}

// lose backs objects up and deletes them. No controller may be running.
func (f *fleet) lose(objects ...client.Object) (backup []client.Object) {
	f.t.Helper()
	for _, object := range objects {
		backup = append(backup, f.backUp(object))
		f.Patch(f.t, object, `{"metadata":{"finalizers":null}}`)
		harness.Check(f.t, f.Client.Delete(f.t.Context(), object))
	}
	return backup
}

func (f *fleet) assignments() (all []client.Object) {
	f.t.Helper()
	var list rules.ShardAssignmentList
	harness.Check(f.t, f.Client.List(f.t.Context(), &list, client.MatchingLabels{rules.RulesLabel: f.rules.Name}))
	for i := range list.Items {
		all = append(all, &list.Items[i])
	}
	return all
}

func TestNothingMovesAfterARestore(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	controller := c.StartController(t, "--leader-elect-lease-duration=3m")
	f := newFleet(t, c, `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b", "c")
	rollout := f.start(`{validationMode: manual, promote: 1, steps: [{count: 1}, {count: 2}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)

	t.Log("Shardgate's objects are restored, the rollout only once the controller is running")
	controller.Stop(t)
	lateComer := f.lose(rollout)
	f.Create(t, f.lose(append(f.assignments(), f.rules)...)...)
	controller.Start(t)
	f.WaitRules(t, f.rules.Name, "reports the missing rollout", func(status rules.ShardRulesStatus) bool {
		f.expectHandovers(2)
		return t.Failed() || strings.Contains(fmt.Sprint(status.Conditions), "restore that rollout")
	})
	f.Create(t, lateComer...)
	contains(t, f.wait(exitAwaiting, "status", rollout), "Step 2 of 3", "2/3 moved")
	f.WaitReady(t, f.rules.Name)
	f.expectHandovers(2)

	t.Log("The roots are restored too")
	controller.Stop(t)
	everything := append(f.assignments(), f.rules, rollout)
	for _, database := range f.databases {
		everything = append(everything, database)
	}
	f.Create(t, f.lose(everything...)...)
	controller.Start(t)
	contains(t, f.wait(exitAwaiting, "status", rollout), "Step 2 of 3", "2/3 moved")
	f.keepsHandovers(2, time.Second)

	f.wait(exitCompleted, "promote", rollout)
	f.history.expect([]string{v1, v2}, "a", "b", "c")
}
