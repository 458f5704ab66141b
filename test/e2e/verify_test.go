package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/verify"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// clusterWithALeader waits for the controller's Lease, because verify runs a controller of its own if it finds none.
func clusterWithALeader(t *testing.T) *harness.Cluster {
	t.Helper()
	cluster := harness.Shared(t)
	cluster.Controller(t)
	harness.Eventually(t, "the controller leads", func() error {
		return cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: "shardgate-system", Name: sharding.ControllerLease}, &coordinationv1.Lease{})
	})
	return cluster
}

func writeYAML(t *testing.T, object client.Object) string {
	t.Helper()
	text, err := yaml.Marshal(object)
	harness.Check(t, err)
	path := filepath.Join(t.TempDir(), "object.yaml")
	harness.Check(t, os.WriteFile(path, text, 0o600))
	return path
}

// verifyArgs runs two versions of the sample operator, both of which watch all namespaces.
func verifyArgs(t *testing.T, databases harness.Databases, described *rules.ShardRules, namespace string, sample client.Object) []string {
	t.Helper()
	described.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRules"))
	operator := fmt.Sprintf("%q --group=%s --lease=%s --lease-namespace=$NAMESPACE --lease-duration=90s --version=", harness.Build(t, "test/operator"), databases.Group, databases.Lease())
	return []string{
		"verify", "-n", namespace, "--rules-file", writeYAML(t, described), "-f", writeYAML(t, sample), "--logs", t.TempDir(),
		"--old", operator + "1.0.0", "--new", operator + "2.0.0", "--quiet-period=2s", "--timeout=90s", "-o", "json",
	}
}

func runVerify(t *testing.T, cluster *harness.Cluster, exitCode int, args []string) (report verify.Report) {
	t.Helper()
	result := cluster.Shardgate(t, args...)
	if result.ExitCode != exitCode {
		t.Fatalf("the exit code is %d, want %d:\n%s%s", result.ExitCode, exitCode, result.Stdout, result.Stderr)
	}
	harness.Check(t, json.Unmarshal([]byte(result.Stdout), &report))
	return report
}

func expectCleanedUp(t *testing.T, cluster *harness.Cluster, databases harness.Databases, namespace string) {
	t.Helper()
	var secrets corev1.SecretList
	var allRules rules.ShardRulesList
	harness.Check(t, cluster.Client.List(t.Context(), &secrets, client.InNamespace(namespace)))
	harness.Check(t, cluster.Client.List(t.Context(), &allRules, client.HasLabels{"shardgate.dev/verify"}))
	roots, err := cluster.Dynamic.Resource(databases.GVR()).Namespace(namespace).List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	own := slices.DeleteFunc(allRules.Items, func(r rules.ShardRules) bool { return r.Spec.Roots[0].Group != databases.Group })
	if len(secrets.Items)+len(roots.Items)+len(own) > 0 {
		t.Errorf("%d Secrets, %d roots and %d ShardRules are left", len(secrets.Items), len(roots.Items), len(own))
	}
}

func TestVerifyPassesACompleteDescription(t *testing.T) {
	t.Parallel()
	cluster := clusterWithALeader(t)
	databases := cluster.NewDatabases(t)
	bystander := databases.New(cluster.Namespace(t, "shop"), "orders")
	cluster.Create(t, bystander)
	namespace := harness.UniqueName("scratch")
	args := verifyArgs(t, databases, databases.Rules(), namespace, databases.New("", "sample"))

	report := runVerify(t, cluster, 0, append(args, "-f", writeYAML(t, databases.New("", "second"))))

	// Each root, its StatefulSet and its password are built, and each of the three moves changes the first two.
	if report.Verdict != verify.Passed || report.Objects != 6 || len(report.Steps) != 8 ||
		slices.ContainsFunc(report.Steps[2:5], func(step verify.StepResult) bool { return step.Changes < 2 }) {
		t.Errorf("the report is %+v", report)
	}
	expectCleanedUp(t, cluster, databases, namespace)
	expectUnchanged(t, cluster, bystander)
}

func TestVerifyRestartsAnOperatorThatCannotTakeALiveMove(t *testing.T) {
	t.Parallel()
	cluster := clusterWithALeader(t)
	databases := cluster.NewDatabases(t)
	described := databases.Rules()
	described.Spec.Handover = rules.HandoverRestart

	report := runVerify(t, cluster, 0, verifyArgs(t, databases, described, harness.UniqueName("scratch"), databases.New("", "sample")))

	if notes := strings.Join(report.Notes, "\n"); !strings.Contains(notes, "the old version ended") || !strings.Contains(notes, "the new version ended") {
		t.Errorf("the report is %+v", report)
	}
}

func expectUnchanged(t *testing.T, cluster *harness.Cluster, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		created := object.GetResourceVersion()
		if harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object)); object.GetResourceVersion() != created {
			t.Errorf("%s is outside the scratch namespace, and was changed", object.GetName())
		}
	}
}

// This cluster has no controller, so verify runs its own.
func TestVerifyFailsWithoutChildLabelsAndHarmsOnlyItsSamples(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, controlplane.Options{})
	databases := cluster.NewDatabases(t)
	if result := cluster.Shardgate(t, verifyArgs(t, databases, databases.Rules(), "scratch", databases.New("", "sample"))...); !strings.Contains(result.Stderr, "does not have Shardgate's CRDs") {
		t.Errorf("before Shardgate is installed, verify says: %s", result.Stderr)
	}
	cluster.Install(t)
	// With no child label in the rules this password is a shared object, which the operator would delete if it saw it.
	password := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: cluster.Namespace(t, "shop"), Name: "orders-password", Labels: map[string]string{databases.ChildLabel(): "orders"},
	}}
	otherRules := databases.Rules()
	cluster.Create(t, password, otherRules)
	described := databases.Rules()
	described.Spec.Roots[0].ChildLabels = nil
	namespace := cluster.Namespace(t, "scratch")

	report := runVerify(t, cluster, 5, verifyArgs(t, databases, described, namespace, databases.New("", "sample")))

	if len(report.Harmed) != 1 || report.Harmed[0].Name != "sample-password" || report.Harmed[0].Step != "start new" {
		t.Errorf("the report is %+v", report)
	}
	expectCleanedUp(t, cluster, databases, namespace)
	expectUnchanged(t, cluster, password, otherRules)
}

func TestVerifyFailsIfAnObjectIsSplitBetweenUnits(t *testing.T) {
	t.Parallel()
	cluster := clusterWithALeader(t)
	databases := cluster.NewDatabases(t)
	described := databases.Rules()
	described.Spec.Roots[0].ChildLabels = append(described.Spec.Roots[0].ChildLabels, rules.ChildLabel{Name: "example.com/source"}, rules.ChildLabel{Name: "example.com/replica"})
	ofBoth := harness.Kind{Kind: "Secret"}.New("", "replication")
	ofBoth.SetLabels(map[string]string{"example.com/source": "first", "example.com/replica": "second"})
	args := verifyArgs(t, databases, described, harness.UniqueName("scratch"), databases.New("", "first"))

	report := runVerify(t, cluster, 5, append(args, "-f", writeYAML(t, databases.New("", "second")), "-f", writeYAML(t, ofBoth)))

	if len(report.Splits) != 1 || !strings.Contains(report.Splits[0], "/replication") || report.Steps[len(report.Steps)-1].Name != "move one" {
		t.Errorf("the report is %+v", report)
	}
}

func TestVerifyCleansUpAfterAnInterrupt(t *testing.T) {
	t.Parallel()
	cluster := clusterWithALeader(t)
	databases := cluster.NewDatabases(t)
	namespace := cluster.Namespace(t, "scratch")
	sample := databases.New("", "sample")
	sample.SetFinalizers([]string{"example.com/never-removed"})
	program := harness.StartProgram(t, "verify", harness.Build(t, "cmd/shardgate"), verifyArgs(t, databases, databases.Rules(), namespace, sample), "KUBECONFIG="+cluster.Kubeconfig)
	program.WaitLog(t, "start new")

	if code := program.Stop(t); code != 1 {
		t.Errorf("the exit code is %d, want 1", code)
	}
	expectCleanedUp(t, cluster, databases, namespace)
}

func TestVerifySaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	cluster := clusterWithALeader(t)
	databases := cluster.NewDatabases(t)
	used := cluster.Namespace(t, "used")
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: used, Name: "settings"}}
	cluster.Create(t, settings)
	powerless := harness.Kubeconfig(t, cluster.ServiceAccount(t, used, "powerless"), "")
	typed := func(kind string) client.Object {
		object := databases.New("", "sample")
		object.SetAPIVersion("v1")
		object.SetKind(kind)
		return object
	}
	for _, c := range []struct {
		sample client.Object
		flags  []string
		want   string
	}{
		{databases.New("", "sample"), nil, "is not empty, and verify deletes all that is in its scratch namespace. It has ConfigMap/settings"},
		{databases.New("", "sample"), []string{"--kubeconfig", powerless}, "get/list/watch/create/patch/delete shardrules.shardgate.dev"},
		{harness.Kind{Group: databases.Group, Kind: "Queue"}.New("", "sample"), nil, "install the operator's CRDs"},
		{databases.New("shop", "sample"), nil, "is in namespace shop"},
		{typed("ConfigMap"), nil, "the samples have no root"},
		{typed("Node"), nil, "is cluster-scoped"},
	} {
		result := cluster.Shardgate(t, append(verifyArgs(t, databases, databases.Rules(), used, c.sample), c.flags...)...)
		if result.ExitCode != 1 || !strings.Contains(result.Stderr, c.want) {
			t.Errorf("the exit code is %d, want 1 and %q in: %s", result.ExitCode, c.want, result.Stderr)
		}
	}
	expectUnchanged(t, cluster, settings)
}
