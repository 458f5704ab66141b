package compatibility

import (
	"runtime"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
)

// A proxy that does not know `handover: Restart` would show its operator the move as a deletion.
func TestRestartWaitsForAnOlderProxy(t *testing.T) {
	if runtime.GOOS != "linux" {
		testenv.Lacks(t, "--restart-operator needs Linux")
	}
	forEachRelease(t, func(t *testing.T, released, current build) {
		in := install(t, current)
		allowRestarts := func(shard string) {
			in.operators[shard].KeepRunning(t)
			in.proxies[shard].Args = append(in.proxies[shard].Args, "--restart-operator")
			replace(t, &in.proxies[shard].Server, current)
		}
		allowRestarts(canary)
		replace(t, &in.proxies[stable].Server, released)
		in.EditRules(t, in.rules, func(spec *rules.ShardRulesSpec) {
			spec.Handover, spec.Rules = rules.HandoverRestart, []rules.Rule{harness.NamespacesTo(canary, in.traveller.GetNamespace())}
		})
		in.WaitRules(t, in.rules, "names the older proxy", func(status rules.ShardRulesStatus) bool {
			ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
			return ready.Reason == "Waiting" && strings.Contains(ready.Message, "older release")
		})
		in.Patch(t, in.traveller, `{"spec": {"note": "still in stable"}}`)
		in.WaitReconciled(t, versions[stable], in.traveller)

		allowRestarts(stable)
		in.WaitReconciled(t, versions[canary], in.traveller)
	})
}
