package rollout

import (
	"fmt"
	"os"
	"testing"

	lua "github.com/yuin/gopher-lua"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// health is what kstatus, which Flux and Helm use, and Argo CD make of an object.
type health struct {
	kstatus kstatus.Status
	argo    string
}

var (
	progressing = health{kstatus.InProgressStatus, "Progressing"}
	suspended   = health{kstatus.InProgressStatus, "Suspended"}
	failed      = health{kstatus.FailedStatus, "Degraded"}
	healthy     = health{kstatus.CurrentStatus, "Healthy"}
)

func TestGitOpsToolsReadTheHealth(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a")
	waitHealth(t, f.Cluster, "ShardRules", f.rules.Name, healthy)

	rollout := f.manifest(`{to: typo, validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
	f.Create(t, rollout)
	expectHealth(t, rollout, progressing) // The answer to a write has the status from before it.
	waitHealth(t, f.Cluster, "ShardRollout", rollout.GetName(), failed)
	for _, c := range []struct {
		spec, reason string
		want         health
	}{
		{`{"to": "canary", "paused": true}`, "Paused", suspended},
		{`{"paused": false, "minHealthy": "1h"}`, "Moving", progressing},
		{`{"abort": true}`, "Aborted", failed},
		{`{"abort": false, "attempt": 1, "minHealthy": "0s"}`, "AwaitingPromotion", suspended},
		{`{"promote": 1}`, "Completed", healthy},
	} {
		f.Patch(t, rollout, `{"spec": `+c.spec+`}`)
		expectHealth(t, rollout, progressing)
		f.waitReason(rollout, rules.ConditionReady, c.reason)
		harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), rollout))
		expectHealth(t, rollout, c.want)
		f.expectAlertMetrics(c.reason == "AwaitingPromotion")
	}

	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) { spec.Roots[0].Healthy = "self.(" })
	waitHealth(t, f.Cluster, "ShardRules", f.rules.Name, failed)
}

// expectAlertMetrics is for a rollout that is not stalled.
func (f *fleet) expectAlertMetrics(atGate bool) {
	f.t.Helper()
	harness.Eventually(f.t, "the metrics have followed", func() error {
		controller, labels := f.Controller(f.t), harness.Labels{"rules": f.rules.Name}
		stalled, waited := controller.Metric(f.t, "shardgate_rollout_stalled", labels), controller.Metric(f.t, "shardgate_rollout_gate_wait_seconds", labels)
		if stalled != 0 || (waited > 0) != atGate {
			return fmt.Errorf("stalled is %v, and the wait at the gate %v", stalled, waited)
		}
		return nil
	})
}

func expectHealth(t *testing.T, object *unstructured.Unstructured, want health) {
	t.Helper()
	if got := healthOf(t, object); got != want {
		t.Errorf("the health is %v, want %v, with the status %v", got, want, object.Object["status"])
	}
}

func waitHealth(t *testing.T, c *harness.Cluster, kind, name string, want health) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(kind, " is ", want), func() error {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(rules.GroupVersion.WithKind(kind))
		harness.Check(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, object))
		if got := healthOf(t, object); got != want {
			return fmt.Errorf("it is %v, with the status %v", got, object.Object["status"])
		}
		return nil
	})
}

func healthOf(t *testing.T, object *unstructured.Unstructured) health {
	t.Helper()
	result, err := kstatus.Compute(object)
	harness.Check(t, err)
	return health{result.Status, argoHealth(t, object)}
}

// argoHealth runs the shipped check in Argo CD's interpreter, with no library but the base one.
func argoHealth(t *testing.T, object *unstructured.Unstructured) string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/argocd/health.yaml")
	harness.Check(t, err)
	var patch struct{ Data map[string]string }
	harness.Check(t, yaml.UnmarshalStrict(text, &patch))

	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	state.SetGlobal("obj", luaValue(state, object.Object))
	harness.Check(t, state.DoString(patch.Data["resource.customizations.health."+rules.GroupVersion.Group+"_"+object.GetKind()]))
	answer := state.CheckTable(-1)
	if lua.LVAsString(answer.RawGetString("message")) == "" {
		t.Errorf("the check gives no message for the status %v", object.Object["status"])
	}
	return answer.RawGetString("status").String()
}

func luaValue(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(luaValue(state, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, luaValue(state, item))
		}
	default:
		return lua.LNil
	}
	return table
}
