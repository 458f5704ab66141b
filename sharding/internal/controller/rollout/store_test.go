package rollout

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/rules"
)

func TestStoreNeverGoesBackInTime(t *testing.T) {
	at := func(version, rulesName string) *rules.ShardRollout {
		return &rules.ShardRollout{ObjectMeta: metav1.ObjectMeta{Name: "up", ResourceVersion: version}, Spec: rules.ShardRolloutSpec{ShardRules: rulesName}}
	}
	s := newStore(nil, nil)
	watch := s.handler()
	var told []string
	s.notify(func(rulesName string) { told = append(told, rulesName) })

	for _, step := range []struct {
		what string
		do   func()
		want string
		told []string
	}{
		{"an addition", func() { watch.OnAdd(at("8", "ekc"), false) }, "", []string{"ekc"}},
		{"a change of rules", func() { watch.OnUpdate(nil, at("9", "eck")) }, "9", []string{"eck", "ekc"}},
		{"a write ahead of the watch", func() { s.wrote(at("11", "eck")) }, "11", []string{"eck"}},
		{"an older event", func() { watch.OnUpdate(nil, at("10", "eck")) }, "11", nil},
		{"a missed deletion", func() { watch.OnDelete(toolscache.DeletedFinalStateUnknown{Key: "up"}) }, "", []string{"eck"}},
		{"a late answer to a write", func() { s.wrote(at("12", "eck")) }, "", nil},
	} {
		told = nil
		step.do()
		got := ""
		for _, r := range s.of("eck").rollouts {
			got += r.ResourceVersion
		}
		if got != step.want || !slices.Equal(told, step.told) {
			t.Fatalf("after %s it has version %q and told %v, want %q and %v", step.what, got, told, step.want, step.told)
		}
	}
}
