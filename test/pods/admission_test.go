package pods_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// TestEachObjectIsJudgedByItsOwnVersion covers both ways in which a proxy gets the webhook's port. The first version is
// moved to another port, and the second has its port redirected.
func TestEachObjectIsJudgedByItsOwnVersion(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "admission", shape{webhooks: true})
	helm{o}.deploy(t, v1)
	o.waitReconciling(t, v1)
	o.adopt(t)
	moved, kept := o.createJudged(t, o.Namespace(t, "staging")), o.createJudged(t, o.Namespace(t, "shop"))

	o.shardgate(t, "upgrade begin")
	o.run(t, "kubectl", "patch", "shardrules", o.name, "--type=merge", "--patch", `{"spec": {"webhook": {"routing": "Redirect"}}}`)
	helm{o}.deploy(t, v2)
	if pods := o.waitReconciling(t, v2); len(pods[0].Spec.InitContainers) != 2 {
		t.Fatalf("the second version has the init containers %+v", pods[0].Spec.InitContainers)
	}
	o.awaitNewCertificate(t)

	t.Log("before the move")
	o.expectJudgedBy(t, v1, moved, kept)

	t.Log("during the move")
	stopAsking := o.keepAsking(t, moved, kept)
	const waitsForPromotion = 3
	_, err := o.try(t.Context(), o.commandLine("rollout start", "--steps=ns:"+moved.GetNamespace()+",100%", "--min-healthy=1s", "--manual", "--wait")...)
	if exit, exited := errors.AsType[*exec.ExitError](err); !exited || exit.ExitCode() != waitsForPromotion {
		t.Fatalf("want the rollout to wait for a promotion, got: %v", err)
	}
	// The webhooks judge the status too, so this shows that the operator's own writes go through.
	o.WaitReconciled(t, v2.version, moved)
	if judges := stopAsking(); !slices.Equal(judges[0], []string{v1.version, v2.version}) || !slices.Equal(judges[1], []string{v1.version}) {
		t.Errorf("the Database that moved was judged by %q, and the other by %q", judges[0], judges[1])
	}

	t.Log("after the move")
	o.expectJudgedBy(t, v2, moved)
	o.expectJudgedBy(t, v1, kept)
	o.expectRoutingShown(t, moved)

	t.Log("with either version stopped, so that the API server must call the other's Pod")
	o.scale(t, "database-operator", v2, 0)
	o.expectOnlyEditable(t, v1, kept, moved)
	o.scale(t, "database-operator", v2, 1)
	o.scale(t, "database-operator-v1-0-0", v1, 0)
	o.expectOnlyEditable(t, v2, moved, kept)
}

// createJudged creates a Database that cannot shrink, while only the first version runs.
func (o *operator) createJudged(t *testing.T, namespace string) *unstructured.Unstructured {
	t.Helper()
	database := o.kind.New(namespace, "main")
	database.Object["spec"] = map[string]any{"replicas": int64(2)}
	eventually(t, "the webhooks admit a Database", func() error { return o.Client.Create(t.Context(), database) })
	if tier := tierOf(database); tier != "default-of-"+v1.version {
		t.Fatalf("a new Database has the tier %q", tier)
	}
	o.WaitReconciled(t, v1.version, database)
	return database
}

func tierOf(database *unstructured.Unstructured) string {
	tier, _, _ := unstructured.NestedString(database.Object, "spec", "tier")
	return tier
}

// edit patches a Database's spec, and returns its tier afterwards.
func (o *operator) edit(ctx context.Context, database *unstructured.Unstructured, spec string, options ...client.PatchOption) (tier string, err error) {
	edited := o.kind.New(database.GetNamespace(), database.GetName())
	err = o.Client.Patch(ctx, edited, client.RawPatch(client.Merge.Type(), []byte(`{"spec": `+spec+`}`)), options...)
	return tierOf(edited), err
}

var refusesToShrink = regexp.MustCompile(`version (\S+) cannot shrink`)

// judgeOf returns the version that refuses to shrink a Database. Only one that sees its StatefulSet does.
func (o *operator) judgeOf(ctx context.Context, database *unstructured.Unstructured) (version string, err error) {
	_, err = o.edit(ctx, database, `{"replicas": 1}`, client.DryRunAll)
	if match := refusesToShrink.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return match[1], nil
	}
	return "", errors.Join(fmt.Errorf("no version refused to shrink the Database in %s", database.GetNamespace()), err)
}

func (o *operator) expectJudgedBy(t *testing.T, r release, databases ...*unstructured.Unstructured) {
	t.Helper()
	for _, database := range databases {
		if judge, err := o.judgeOf(t.Context(), database); judge != r.version {
			t.Fatalf("want the refusal of %s, got that of %q: %v", r.version, judge, err)
		}
		if tier, err := o.edit(t.Context(), database, `{"tier": null}`, client.DryRunAll); tier != "default-of-"+r.version {
			t.Fatalf("want the default of %s, got %q: %v", r.version, tier, err)
		}
		_, err := o.edit(t.Context(), database, `{"tier": "archive"}`, client.DryRunAll)
		if r == v1 && !strings.Contains(fmt.Sprint(err), "has no tier archive") || r != v1 && err != nil {
			t.Fatalf("asked for the tier archive, %s answers: %v", r.version, err)
		}
	}
}

// awaitNewCertificate waits until the kubelet has given the frozen copy the certificate of the last upgrade.
// Until then a call that reaches the copy fails, as it would with no proxy.
func (o *operator) awaitNewCertificate(t *testing.T) {
	t.Helper()
	eventually(t, "the copy has its second certificate", func() error {
		log, err := o.try(t.Context(), "kubectl", "logs", "-n", o.name, "-l", copyLabel, "-c", "manager", "--tail=-1")
		if count := strings.Count(log, "Updated current TLS certificate"); err == nil && count < 2 {
			return fmt.Errorf("it has read %d", count)
		}
		return err
	})
}

// keepAsking tries to shrink each Database until stop is called, which returns the versions that refused, in order.
// Any other outcome fails the test.
func (o *operator) keepAsking(t *testing.T, databases ...*unstructured.Unstructured) (stop func() [][]string) {
	judges := make([][]string, len(databases))
	ask := func(context.Context) { // A call that has begun is not cut short.
		for i, database := range databases {
			judge, err := o.judgeOf(t.Context(), database)
			if err != nil && t.Context().Err() == nil {
				t.Error(err)
			}
			judges[i] = slices.Compact(append(judges[i], judge))
		}
	}
	asking, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ask(asking)
	running.Go(func() { wait.UntilWithContext(asking, ask, 200*time.Millisecond) })
	return func() [][]string {
		cancel()
		running.Wait()
		ask(asking)
		return judges
	}
}

func (o *operator) expectRoutingShown(t *testing.T, moved *unstructured.Unstructured) {
	t.Helper()
	if status := o.run(t, o.commandLine("status")...); strings.Count(status, "  routed") != 2 {
		t.Error("status should show both shards as routed")
	}
	if answer := o.run(t, "shardgate", "explain", o.kind.GVR().GroupResource().String()+"/main", "-n", moved.GetNamespace()); !strings.Contains(answer, "judged by next") {
		t.Error("explain should name the shard that judges")
	}
	// doctor's exit code is no use here: other tests' operators hold leases of the same name, which it rightly reports.
	report := o.Shardgate(t, "doctor", o.name).Stdout
	if findings := regexp.MustCompile(`(?m)^(\w+) +admission .*$`).FindAllStringSubmatch(report, -1); len(findings) != 1 || findings[0][1] != "ok" {
		t.Errorf("doctor should find the calls routed:\n%s", report)
	}
}

// scale waits until a release has that many Pods, counting those that are still stopping.
func (o *operator) scale(t *testing.T, deployment string, r release, replicas int) {
	t.Helper()
	o.run(t, "kubectl", "scale", "deployment", deployment, "-n", o.name, fmt.Sprint("--replicas=", replicas))
	eventually(t, fmt.Sprint(r, " has ", replicas, " Pods"), func() error {
		var list corev1.PodList
		harness.Check(t, o.Client.List(t.Context(), &list, client.InNamespace(o.name)))
		pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+r.version) })
		if len(pods) != replicas {
			return fmt.Errorf("it has %d", len(pods))
		}
		return nil
	})
}

// expectOnlyEditable is for when one version runs. Its Database can be edited, and that of the stopped version cannot.
func (o *operator) expectOnlyEditable(t *testing.T, running release, own, other *unstructured.Unstructured) {
	t.Helper()
	eventually(t, running.version+" admits an edit", func() error {
		_, err := o.edit(t.Context(), own, `{"tier": "edited"}`)
		return err
	})
	o.WaitReconciled(t, running.version, own)
	o.expectJudgedBy(t, running, own)
	if _, err := o.edit(t.Context(), other, `{"replicas": 1}`); !strings.Contains(fmt.Sprint(err), "no operator of it answers") {
		t.Errorf("an edit for the version that is stopped gives: %v", err)
	}
}
