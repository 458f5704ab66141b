package podwebhook

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func TestTheWebhookFollowsTheSpecInForceWhileAnEditWaits(t *testing.T) {
	object := &rules.ShardRules{Spec: rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a"}}, DefaultShard: "a", Preset: []string{"eck"},
		Pods: []rules.OperatorPods{{Namespace: "before", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "operator"}}}},
	}}
	object.Status = rules.ShardRulesStatus{LastGoodSpec: object.Spec.DeepCopy(), PendingEdit: &rules.PendingEdit{}}
	expect := func(namespace, reason string) {
		t.Helper()
		if spec, err := usableSpec(object); err != nil || spec.Pods[0].Namespace != namespace {
			t.Errorf("the webhook follows %+v (%v), want the Pods of %s", spec, err, namespace)
		}
		if condition := injectingCondition(object, nil); condition.Reason != reason {
			t.Errorf("the condition is %+v, want the reason %s", condition, reason)
		}
	}
	expect("before", "Configured")
	object.Spec.Pods[0].Namespace = "after"
	expect("before", "AwaitingApproval")
	object.Status.PendingEdit = nil
	expect("after", "Configured")
}
