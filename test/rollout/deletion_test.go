package rollout

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// A mark that outlived its rollout would keep its unit from following an edit of the rules that came right after.
func TestADeletedRolloutLeavesNoMark(t *testing.T) {
	t.Parallel()
	for name, giveToCanary := range map[string]func(*rules.ShardRulesSpec){
		"by a rule":      func(spec *rules.ShardRulesSpec) { spec.Rules = []rules.Rule{{Name: "all", Shard: harness.Canary}} },
		"by the default": func(spec *rules.ShardRulesSpec) { spec.DefaultShard = harness.Canary },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, sharedCluster(t), `{}`)
			f.serve(harness.Stable, v1)
			f.serve(harness.Canary, v2)
			names := []string{"a", "b", "c"}
			f.create(v1, names...)
			rollout := f.start(`{maxInFlight: 3, steps: [{percent: 100}]}`)
			f.wait(exitCompleted, "status", rollout)
			harness.Check(t, f.Client.Delete(t.Context(), rollout))
			f.waitReason(rollout, rules.ConditionInForce, "DeletionWaits")

			goneAt := f.versionOfDeletion(rollout, func() { f.EditRules(t, f.rules.Name, giveToCanary) })
			f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) { spec.Rules, spec.DefaultShard = nil, harness.Stable })

			var then rules.ShardAssignmentList
			harness.Check(t, f.Client.List(t.Context(), &then, client.MatchingLabels{rules.RulesLabel: f.rules.Name},
				&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: goneAt, ResourceVersionMatch: metav1.ResourceVersionMatchExact}}))
			if len(then.Items) != len(names) {
				t.Fatalf("there were %d assignments, want %d", len(then.Items), len(names))
			}
			for _, assignment := range then.Items {
				if marks := assignment.Spec.Rollouts; len(marks) > 0 {
					t.Fatalf("%s had the marks %v when the rollout went", assignment.Spec.Root, marks)
				}
			}
			f.history.expect([]string{v1, v2, v1}, names...)
		})
	}
}

// versionOfDeletion calls release, and returns the resourceVersion at which the rollout then goes.
func (f *fleet) versionOfDeletion(rollout client.Object, release func()) (version string) {
	f.t.Helper()
	watcher, err := f.Dynamic.Resource(rules.GroupVersion.WithResource("shardrollouts")).Watch(f.t.Context(),
		metav1.ListOptions{FieldSelector: "metadata.name=" + rollout.GetName(), ResourceVersion: rollout.GetResourceVersion()})
	harness.Check(f.t, err)
	defer watcher.Stop()
	release()
	f.waitGone(rollout)
	for event := range watcher.ResultChan() {
		if gone, ok := event.Object.(*unstructured.Unstructured); ok && event.Type == watch.Deleted {
			return gone.GetResourceVersion()
		}
	}
	f.t.Fatalf("the watch of %s ended early", rollout.GetName())
	return ""
}
