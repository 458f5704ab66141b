package rollout

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestAGoodVersionReachesAllAndAThirdBuildsOnIt(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{shards: [{name: stable}, {name: canary}, {name: third}]}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	names := []string{"staging", "a", "b", "c", "gold", "vault"}
	f.create(v1, names...)
	passwords := f.passwords()

	first := f.manifest(`{maxInFlight: 2, last: [{names: [gold]}, {names: [vault]}], steps: [{match: {names: [staging, vault]}, soak: 1s}, {percent: 50}, {percent: 100}]}`)
	planned := f.plan(first)
	f.Create(t, first)
	contains(t, f.wait(exitCompleted, "status", first), "Completed", "6/6 moved")
	f.history.expect([]string{v1, v2}, names...)
	if order := f.history.handovers(6); order[0] != "staging" || !slices.Equal(order[4:], []string{"gold", "vault"}) {
		t.Errorf("the order was %v, want staging first, and gold and vault last", order)
	}
	if !regexp.MustCompile(`\n1 .*/staging +moves\n(2 .*moves\n){2}3 .*moves\n3 .*/gold +moves last.*\n3 .*/vault +moves last`).MatchString(planned) {
		t.Errorf("the plan foretold another order:\n%s", planned)
	}
	f.history.expectHandoversAtOnce(2)
	if after := f.passwords(); len(after) != len(names) || !maps.Equal(passwords, after) {
		t.Error("a password was lost or changed")
	}
	if status := f.status(first); !meta.IsStatusConditionTrue(status.Conditions, rules.ConditionReady) {
		t.Errorf("kubectl wait would not see Ready in %+v", status.Conditions)
	}
	f.waitEvents(first, "Started", "Soaking", "StepPassed", "Completed")
	labels := harness.Labels{"rules": f.rules.Name, "shard": harness.Canary, "state": "moved"}
	if moved := f.Controller(t).Metric(t, "shardgate_rollout_units", labels); moved != 6 {
		t.Errorf("the metric counts %v moved units, want 6", moved)
	}
	contains(t, f.shardgate(exitError, "rollout", "abort", first.GetName()), "create a rollout from canary to stable")

	// It stays in force, for new units too, even when it is deleted.
	harness.Check(t, f.Client.Delete(t.Context(), first))
	f.waitReason(first, rules.ConditionInForce, "DeletionWaits")
	f.create(v2, "late")

	f.serve("third", v3)
	second := f.start(`{from: canary, to: third, maxInFlight: 7, steps: [{percent: 100}]}`)
	f.wait(exitCompleted, "status", second)
	if generation := f.WaitReady(t, f.rules.Name).Generation; generation != 1 {
		t.Errorf("the rules are at generation %d: something edited their spec", generation)
	}

	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) { spec.DefaultShard, spec.Shards = "third", spec.Shards[2:] })
	f.waitGone(first)
	f.waitReason(second, rules.ConditionInForce, "Retired")
	harness.Check(t, f.Client.Delete(t.Context(), second))
	f.waitGone(second)
	for _, database := range f.databases {
		f.WaitShard(t, f.rules.Name, database, "third")
	}
	f.history.expect([]string{v1, v2, v3}, names...)
	f.history.expect([]string{v2, v3}, "late")
}

func TestABadVersionIsStoppedAndRolledBack(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2, "--broken")
	f.create(v1, "a", "b", "c", "d", "e")

	// The old status is still green when each unit arrives, and must not count.
	rollout := f.start(`{maxInFlight: 2, minHealthy: 1m, onFailure: Abort, steps: [{percent: 100}]}`)
	f.waitReason(rollout, rules.ConditionReady, "WaitingForHealth")
	harness.Eventually(t, "two units have broken", func() error {
		if broken := f.history.reached(v2); len(broken) != 2 {
			return fmt.Errorf("%v have", broken)
		}
		return nil
	})
	f.Patch(t, rollout, `{"spec":{"minHealthy":"0s","progressDeadline":"3s"}}`)
	contains(t, f.wait(exitAborted, "status", rollout), "within 3s")

	for name, database := range f.databases {
		f.waitRunBy(v1, name)
		if !meta.IsStatusConditionTrue(harness.StatusOf(t, database).Conditions, "Ready") {
			t.Errorf("%s is still broken", name)
		}
	}
	broken := f.history.reached(v2)
	if len(broken) != 2 {
		t.Errorf("the bad version reached %v, want two units", broken)
	}
	f.history.expect([]string{v1, v2, v1}, broken...)
	f.waitEvents(rollout, "ProgressDeadlineExceeded", "Aborting", "Aborted")
}

func TestAScriptDrivesAManualRolloutByExitCodes(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b", "c")
	rollout := f.start(`{validationMode: manual, steps: [{count: 1, soak: 24h}, {count: 2}, {percent: 100}]}`)

	script := exec.CommandContext(t.Context(), "sh", "testdata/drive.sh", rollout.GetName())
	script.Env = append(os.Environ(), "SHARDGATE="+harness.Build(t, "cmd/shardgate"), "KUBECONFIG="+f.Kubeconfig, "KUBECACHEDIR="+filepath.Join(t.TempDir(), "cache"))
	output, err := script.CombinedOutput()
	if want := "promoted step 1\npromoted step 2\ncompleted\n"; err != nil || string(output) != want {
		t.Fatalf("the script ended with %v and printed %q, want %q", err, output, want)
	}
	f.history.expect([]string{v1, v2}, "a", "b", "c")
}

func (f *fleet) plan(rollout *unstructured.Unstructured) string {
	manifest, err := rollout.MarshalJSON()
	harness.Check(f.t, err)
	result := f.ShardgateWithInput(f.t, string(manifest), "plan", "-f", "-")
	if result.ExitCode != 0 {
		f.t.Fatalf("plan failed: %s", result.Stderr)
	}
	return result.Stdout
}

func (f *fleet) passwords() map[string]string {
	var secrets corev1.SecretList
	harness.Check(f.t, f.Client.List(f.t.Context(), &secrets, client.InNamespace(f.namespace)))
	passwords := map[string]string{}
	for _, secret := range secrets.Items {
		passwords[secret.Name] = string(secret.Data["password"])
	}
	return passwords
}

func (f *fleet) waitEvents(rollout client.Object, reasons ...string) {
	f.t.Helper()
	harness.Eventually(f.t, "there are the Events "+strings.Join(reasons, ", "), func() error {
		var events corev1.EventList
		harness.Check(f.t, f.Client.List(f.t.Context(), &events, client.MatchingFields{"involvedObject.name": rollout.GetName()}))
		for _, reason := range reasons {
			if !slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return event.Reason == reason }) {
				return fmt.Errorf("%s is missing", reason)
			}
		}
		return nil
	})
}

func (f *fleet) waitGone(rollout client.Object) {
	f.t.Helper()
	harness.Eventually(f.t, rollout.GetName()+" is gone", func() error {
		var current rules.ShardRollout
		err := f.Client.Get(f.t.Context(), client.ObjectKeyFromObject(rollout), &current)
		if err == nil {
			return fmt.Errorf("its status is %+v", current.Status)
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
