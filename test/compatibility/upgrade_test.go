package compatibility

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// The exit codes of `rollout --wait`.
const (
	exitCompleted = 0
	exitPaused    = 4
)

// Shardgate is upgraded in the middle of a rollout, controller first. Units move at every stage, and the rollout is then finished.
func TestUpgradeDuringARolloutWithTheControllerFirst(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		in := install(t, released)
		in.moveThereAndBack(t)
		in.provokeRefusal(t)
		var analysisPasses atomic.Bool
		early, late := in.newDatabase(t, "early"), in.newDatabase(t, "late")
		in.WaitReconciled(t, versions[stable], early, late)
		rollout := in.startRollout(t, &analysisPasses, early, late)
		in.expectExit(t, exitPaused, released, "rollout", "status", rollout, "--wait")
		in.WaitReconciled(t, versions[canary], early)
		metrics := in.waitForDocumentedMetrics(t, released)
		in.expectStoredOpensWhole(t)
		stored := in.storedObjects(t)

		in.expectExit(t, 0, current, "install")
		replace(t, in.controller, current)
		in.WaitReady(t, in.rules)
		in.expectExit(t, exitPaused, current, "rollout", "status", rollout, "--wait")
		in.moveThereAndBack(t)

		in.replaceProxy(t, canary, current)
		in.moveThereAndBack(t)
		in.replaceProxy(t, stable, current)
		in.moveThereAndBack(t)

		now := in.storedObjects(t)
		for name, before := range stored {
			if root, _, _ := unstructured.NestedString(before.Object, "spec", "uid"); root == string(in.traveller.GetUID()) {
				continue
			}
			if now[name] == nil || now[name].GetUID() != before.GetUID() {
				t.Fatalf("the upgrade deleted %s", name)
			}
			if diff := cmp.Diff(before.Object["spec"], now[name].Object["spec"]); diff != "" {
				t.Errorf("the upgrade changed the spec of %s:\n%s", name, diff)
			}
		}

		// One more failure makes the new controller serve the metrics of failures. Scripts may still run the old command line.
		in.expectExit(t, exitPaused, released, "rollout", "resume", rollout, "--wait")
		in.provokeRefusal(t)
		expectMetricsKept(t, metrics, in.waitForDocumentedMetrics(t, released))
		analysisPasses.Store(true)
		in.expectExit(t, exitCompleted, current, "rollout", "resume", rollout, "--wait")
		in.WaitReconciled(t, versions[canary], early, late)
	})
}

// The proxies are upgraded while the CRDs and the controller are still the release's. Then one proxy is rolled back.
func TestUpgradeWithTheProxiesFirst(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		in := install(t, released)
		in.replaceProxy(t, stable, current)
		in.moveThereAndBack(t)
		in.replaceProxy(t, canary, current)
		in.moveThereAndBack(t)
		in.replaceProxy(t, stable, released)
		in.moveThereAndBack(t)
	})
}

// startRollout starts a rollout that moves early, then late, and leaves the traveller alone.
// It pauses after a step unless analysisPasses is set.
func (in *installation) startRollout(t *testing.T, analysisPasses *atomic.Bool, early, late client.Object) (name string) {
	t.Helper()
	analysis := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !analysisPasses.Load() {
			w.WriteHeader(http.StatusExpectationFailed)
		}
	}))
	t.Cleanup(analysis.Close)
	in.Create(t, &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: in.rules},
		Spec: rules.ShardRolloutSpec{
			ShardRules: in.rules, From: stable, To: canary, MinHealthy: &metav1.Duration{Duration: 200 * time.Millisecond},
			Steps: []rules.Step{
				{Match: &rules.Match{Namespaces: []string{early.GetNamespace()}}},
				{Match: &rules.Match{Namespaces: []string{late.GetNamespace()}}},
			},
			Analysis: []rules.Analysis{{Name: "hook", Webhook: &rules.WebhookAnalysis{URL: analysis.URL}}},
		},
	})
	return in.rules
}

// provokeRefusal writes the traveller through the shard that does not have it.
func (in *installation) provokeRefusal(t *testing.T) {
	t.Helper()
	patch := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"spec": {"note": %q}}`, "from the wrong shard"))
	if err := in.proxies[canary].Client.Patch(t.Context(), in.traveller.DeepCopy(), patch); err == nil {
		t.Fatal("the canary wrote a unit of the stable shard")
	}
}
