package rules_test

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func TestFailoverOutlastsTheKubeletsBackOffUnderRestart(t *testing.T) {
	for handover, want := range map[rules.HandoverMode]time.Duration{rules.HandoverLive: time.Minute, rules.HandoverRestart: 6 * time.Minute} {
		spec := rules.ShardRulesSpec{
			Shards: []rules.Shard{{Name: "a"}, {Name: "b"}}, DefaultShard: "a",
			Rules: []rules.Rule{{Name: "all", Spread: map[string]int32{"a": 1, "b": 1}, FailoverAfter: &metav1.Duration{Duration: time.Minute}}},
		}
		spec.Handover, spec.Roots = handover, []rules.Root{{GroupKind: rules.GroupKind{Group: "example.com", Kind: "Database"}}}
		policy, err := spec.Compile()
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := policy.Failover("all", rules.RootReference{Name: "orders"}); got != want {
			t.Errorf("under %s: got %v, want %v", handover, got, want)
		}
	}
}
