package install_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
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

// TestAdoptUpgradeAndRemove follows docs/install.md. Every process has only the arguments, environment,
// mounts and service account that the chart or inject gave its container.
func TestAdoptUpgradeAndRemove(t *testing.T) {
	t.Parallel()
	needPrograms(t, "helm", "prometheus")
	needContainers(t)
	c := harness.NewCluster(t, controlplane.Options{})
	awaitProblems(t, c, nil, "CRDs are not installed")
	for _, name := range []string{harness.SystemNamespace, "operators"} {
		c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}})
	}

	t.Log("an operator is in production")
	kind, tenant := harness.Kind{Group: "example.com", Kind: "Database"}, c.Namespace(t, "tenant")
	c.InstallCRD(t, kind.CRD())
	databases := []*unstructured.Unstructured{kind.New(tenant, "a"), kind.New(tenant, "b"), kind.New(tenant, "c")}
	for _, database := range databases {
		c.Create(t, database)
	}
	current := readFile(t, "testdata/operator.yaml")
	apply(t, c, current)
	unproxied := admit(t, c, "operators", "database-operator").start(t, c)
	c.WaitReconciled(t, "1.0.0", databases...)
	passwords := secretContents(t, c, tenant)

	t.Log("install the chart, forgetting to name the operator's kinds")
	helm := isolatedHelm(t, c.Kubeconfig)
	install := []string{"upgrade", "--install", "shardgate", chart, "-n", harness.SystemNamespace, "--set", "dashboard.enabled=true,adminPort=" + freePort(t)}
	helm.run(t, "helm", install...)
	harness.Eventually(t, "the CRDs are served", func() error { return c.Client.List(t.Context(), &rules.ShardRulesList{}) })
	controller := admit(t, c, harness.SystemNamespace, "shardgate-controller").start(t, c)
	apply(t, c, databaseRules)
	awaitProblems(t, c, nil, "may not get databases.example.com, list databases.example.com")
	helm.run(t, "helm", append(install, "--set", "readResources={databases.example.com}")...)
	awaitProblems(t, c, nil, "holds Lease operators/database-operator without a proxy", "has 3 units and no proxy")

	t.Log("adopt it, as a Deployment's rolling update would")
	apply(t, c, inject(t, c, current, "databases", "stable"))
	stable := admit(t, c, "operators", "database-operator").start(t, c)
	unproxied.stop(t)
	harness.WaitReconciling(t, stable.main())

	t.Log("run the next version beside it, as an operator that ignores KUBECONFIG")
	next := strings.ReplaceAll(current, "1.0.0", "2.0.0")
	apply(t, c, inject(t, c, next, "databases", "canary", "--rename", "--in-cluster"))
	canary := admit(t, c, "operators", "database-operator-canary")
	operator := &canary.Spec.Containers[0]
	operator.Env = slices.DeleteFunc(operator.Env, func(v corev1.EnvVar) bool { return v.Name == "KUBECONFIG" })
	harness.WaitReconciling(t, canary.start(t, c).main())
	awaitCleanBill(t, c)

	t.Log("roll out, with Prometheus scraping the ports that the PodMonitors name")
	prometheus := startPrometheus(t, address(controller.Spec.Containers[0], "admin"),
		address(stable.Spec.InitContainers[0], "shardgate"), address(canary.Spec.InitContainers[0], "shardgate"))
	awaitData(t, prometheus, "sum(up) == 3")
	tryForeignWrite(t, canary, tenant)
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
	stable.stop(t)
	canary.stop(t)
	apply(t, c, next)
	admit(t, c, "operators", "database-operator").start(t, c)
	for _, object := range parse(t, databaseRules+"---"+databaseRollout) {
		harness.Check(t, c.Client.Delete(t.Context(), object))
	}
	harness.Eventually(t, "nothing of the rules is left", func() error {
		return errors.Join(
			none(t, c, &rules.ShardRulesList{}), none(t, c, &rules.ShardRolloutList{}), none(t, c, &rules.ShardAssignmentList{}),
			none(t, c, &coordinationv1.LeaseList{}, client.HasLabels{rules.RulesLabel}))
	})
	controller.stop(t)
	helm.run(t, "helm", "uninstall", "shardgate", "-n", harness.SystemNamespace)
	harness.Check(t, none(t, c, &rbacv1.ClusterRoleList{}, client.MatchingLabels{"app.kubernetes.io/name": "shardgate"}))

	if now := secretContents(t, c, tenant); !slices.Equal(now, passwords) || len(now) != len(databases) {
		t.Errorf("the passwords were %v, and are %v", passwords, now)
	}
	for _, program := range slices.Concat(controller.programs, stable.programs, canary.programs) {
		for line := range strings.Lines(program.FullLog()) {
			if strings.Contains(line, "forbidden") && (program != controller.main() || !strings.Contains(line, "databases")) {
				t.Errorf("the shipped RBAC lacks something: %s", line)
			}
		}
	}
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

// tryForeignWrite gives the fence something to count.
func tryForeignWrite(t *testing.T, p *pod, namespace string) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", p.volumes["shardgate"]+"/kubeconfig")
	harness.Check(t, err)
	if err := harness.NewClients(t, config).Kube.CoreV1().Secrets(namespace).Delete(t.Context(), "a-password", metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("deleting another shard's Secret: %v", err)
	}
}

func secretContents(t *testing.T, c *harness.Cluster, namespace string) []string {
	t.Helper()
	secrets, err := c.Kube.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	var contents []string
	for _, secret := range secrets.Items {
		contents = append(contents, fmt.Sprintf("%s %s %x", secret.Name, secret.UID, secret.Data))
	}
	return contents
}

func none(t *testing.T, c *harness.Cluster, list client.ObjectList, options ...client.ListOption) error {
	if err := c.Client.List(t.Context(), list, options...); err != nil || meta.LenList(list) == 0 {
		return err
	}
	return fmt.Errorf("%T still has %d items", list, meta.LenList(list))
}
