package install_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const databaseRules = `
apiVersion: shardgate.dev/v1alpha1
kind: ShardRules
metadata: {name: databases}
spec:
  shards: [{name: stable, keepLeases: true}, {name: canary}]
  defaultShard: stable
  roots: [{group: example.com, kind: Database, childLabels: [{name: example.com/database}]}]
  leases: [database-operator]
`

const databaseRollout = `
apiVersion: shardgate.dev/v1alpha1
kind: ShardRollout
metadata: {name: upgrade}
spec:
  shardRules: databases
  from: stable
  to: canary
  validationMode: manual
  minHealthy: 1s
  steps: [{count: 1}, {count: 2}, {percent: 100}]
`

// TestChartFromInstallToUninstall runs the controller as a process, with the service account and the arguments that the
// chart gives it. Package pods_test runs it in real Pods, where Prometheus could not reach it.
func TestChartFromInstallToUninstall(t *testing.T) {
	t.Parallel()
	needPrograms(t, "helm", "prometheus")
	c := harness.NewCluster(t, controlplane.Options{})
	awaitProblems(t, c, nil, "CRDs are not installed")
	c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: harness.SystemNamespace, Labels: restricted}})

	t.Log("an operator is in production")
	kind, tenant := harness.Kind{Group: "example.com", Kind: "Database"}, c.Namespace(t, "tenant")
	c.InstallCRD(t, kind.CRD())
	databases := []*unstructured.Unstructured{kind.New(tenant, "a"), kind.New(tenant, "b"), kind.New(tenant, "c")}
	for _, database := range databases {
		c.Create(t, database)
	}
	startOperator := func(kubeconfig, version string) *harness.Program {
		return harness.StartProgram(t, "operator", harness.Build(t, "test/operator"), []string{"--version=" + version, "--lease-duration=90s"}, "KUBECONFIG="+kubeconfig)
	}
	unproxied := startOperator(c.Kubeconfig, "1.0.0")
	c.WaitReconciled(t, "1.0.0", databases...)

	t.Log("install the chart, forgetting to name the operator's kinds")
	helm := isolatedHelm(t, c.Kubeconfig)
	helmInstall := []string{"upgrade", "--install", "shardgate", chart, "-n", harness.SystemNamespace, "--set", "dashboard.enabled=true"}
	helm.run(t, "helm", helmInstall...)
	harness.Eventually(t, "the CRDs are served", func() error { return c.Client.List(t.Context(), &rules.ShardRulesList{}) })
	controller := startChartsController(t, c)
	apply(t, c, databaseRules)
	awaitProblems(t, c, nil, "may not get databases.example.com, list databases.example.com")
	helm.run(t, "helm", append(helmInstall, "--set", "readResources={databases.example.com}")...)
	awaitProblems(t, c, nil, "holds Lease default/database-operator without a proxy", "has 3 units and no proxy")

	t.Log("run two versions behind proxies")
	stable, canary := startRoutingProxy(t, c, "databases", "stable"), startRoutingProxy(t, c, "databases", "canary")
	unproxied.Stop(t)
	operators := []*harness.Program{startOperator(stable.Kubeconfig, "1.0.0"), startOperator(canary.Kubeconfig, "2.0.0")}
	awaitCleanBill(t, c)

	t.Log("roll out, with Prometheus scraping")
	prometheus := startPrometheus(t, controller.AdminAddress(t), stable.AdminAddress(t), canary.AdminAddress(t))
	awaitData(t, prometheus, "sum(up) == 3")
	// This gives the fence something to count.
	if err := canary.Kube.CoreV1().Secrets(tenant).Delete(t.Context(), "a-password", metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("deleting another shard's Secret: %v", err)
	}
	apply(t, c, databaseRollout)
	awaitRollout(t, c, 3)
	awaitData(t, prometheus, "shardgate_handover_duration_seconds_count > 0") // A rate needs a sample before the next rise.
	promote(t, c)
	awaitRollout(t, c, 3)
	checkDashboard(t, prometheus, "databases")
	promote(t, c)
	awaitRollout(t, c, 0)
	c.WaitReconciled(t, "2.0.0", databases...)

	t.Log("remove Shardgate")
	for _, program := range append(operators, stable.Program, canary.Program) {
		program.Stop(t)
	}
	for _, object := range parse(t, databaseRules+"---"+databaseRollout) {
		harness.Check(t, c.Client.Delete(t.Context(), object))
	}
	harness.Eventually(t, "nothing of the rules is left", func() error {
		return errors.Join(
			none(t, c, &rules.ShardRulesList{}), none(t, c, &rules.ShardRolloutList{}), none(t, c, &rules.ShardAssignmentList{}),
			none(t, c, &coordinationv1.LeaseList{}, client.HasLabels{rules.RulesLabel}))
	})
	controller.Stop(t)
	helm.run(t, "helm", "uninstall", "shardgate", "-n", harness.SystemNamespace)
	harness.Check(t, errors.Join(
		none(t, c, &rbacv1.ClusterRoleList{}, client.MatchingLabels{"app.kubernetes.io/name": "shardgate"}),
		none(t, c, &corev1.SecretList{}, client.InNamespace(harness.SystemNamespace)),
		none(t, c, &admissionregistrationv1.MutatingWebhookConfigurationList{})))
	for line := range strings.Lines(controller.FullLog()) {
		if strings.Contains(line, "forbidden") && !strings.Contains(line, "databases") {
			t.Errorf("the chart's RBAC lacks something: %s", line)
		}
	}
}

var restricted = map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}

func startChartsController(t *testing.T, c *harness.Cluster) *harness.Server {
	t.Helper()
	var deployment appsv1.Deployment
	harness.Check(t, c.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.SystemNamespace, Name: rules.ControllerName}, &deployment))
	pod := deployment.Spec.Template.Spec
	// The namespace's security profile is enforced when a Pod is created.
	c.Create(t, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: "controller"}, Spec: pod})
	kubeconfig := harness.Kubeconfig(t, controlplane.WithToken(c.Config, c.Token(t, harness.SystemNamespace, pod.ServiceAccountName)), "")
	args := slices.Concat(pod.Containers[0].Args, []string{"--admin-listen=127.0.0.1:0", "--placement-listen=127.0.0.1:0", "--webhook-listen=127.0.0.1:" + freePort(t), "--leader-elect-lease-duration=3m"})
	controller := &harness.Server{Program: harness.StartProgram(t, "controller", harness.Build(t, "cmd/shardgate"), args, "KUBECONFIG="+kubeconfig)}
	controller.WaitReady(t)
	return controller
}

func promote(t *testing.T, c *harness.Cluster) {
	t.Helper()
	if result := c.Shardgate(t, "rollout", "promote", "upgrade"); result.ExitCode != 0 {
		t.Fatalf("promoting: %+v", result)
	}
}

func awaitRollout(t *testing.T, c *harness.Cluster, exitCode int) {
	t.Helper()
	if result := c.Shardgate(t, "rollout", "status", "upgrade", "--wait", "--timeout", harness.Timeout.String()); result.ExitCode != exitCode {
		t.Fatalf("want exit code %d, got %+v", exitCode, result)
	}
}

func none(t *testing.T, c *harness.Cluster, list client.ObjectList, options ...client.ListOption) error {
	if err := c.Client.List(t.Context(), list, options...); err != nil || meta.LenList(list) == 0 {
		return err
	}
	return fmt.Errorf("%T still has %d items", list, meta.LenList(list))
}
