package install_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/cli/doctor"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func examine(t *testing.T, c *harness.Cluster, args ...string) doctor.Report {
	t.Helper()
	result := c.Shardgate(t, append([]string{"doctor", "-o", "json"}, args...)...)
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	if (result.ExitCode == 0) != report.Healthy() {
		t.Errorf("exit code %d for %+v", result.ExitCode, report)
	}
	return report
}

// awaitProblems waits for a report with a problem that mentions each text, in its message or its remedy.
func awaitProblems(t *testing.T, c *harness.Cluster, args []string, texts ...string) {
	t.Helper()
	harness.Eventually(t, "doctor finds the problems", func() error {
		report := examine(t, c, args...)
		for _, text := range texts {
			if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
				return f.Level == doctor.Problem && f.Remedy != "" && strings.Contains(f.Message+f.Remedy, text)
			}) {
				return fmt.Errorf("none mentions %q: %+v", text, report)
			}
		}
		return nil
	})
}

func awaitCleanBill(t *testing.T, c *harness.Cluster, args ...string) {
	t.Helper()
	harness.Eventually(t, "doctor finds nothing", func() error {
		if report := examine(t, c, args...); slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Level != doctor.OK }) {
			return fmt.Errorf("%+v", report)
		}
		return nil
	})
}

func TestDoctorFindsMissingProxiesAndLeases(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	databases := c.NewDatabases(t)
	c.Create(t, databases.New(c.Namespace(t, "tenant"), "db"))
	shardRules := databases.Rules()
	shardRules.Spec.Leases, shardRules.Spec.Shards = nil, shardRules.Spec.Shards[:1]
	c.CreateRules(t, shardRules)
	name := []string{shardRules.Name}
	awaitProblems(t, c, name, "has 1 units and no proxy")
	awaitProblems(t, c, append(name, "--system-namespace", "default"), "no controller holds Lease default/shardgate-controller")

	proxy := c.StartProxy(t, shardRules.Name, harness.Stable)
	operator := databases.StartOperator(t, proxy.Kubeconfig, "1.0.0")
	awaitProblems(t, c, name, "add "+databases.Lease()+" to spec.leases")

	// Following the remedy mends it.
	operator.Stop(t)
	c.EditRules(t, shardRules.Name, func(spec *rules.ShardRulesSpec) { spec.Leases = []string{databases.Lease()} })
	c.WaitRules(t, shardRules.Name, "has published the lease", func(s rules.ShardRulesStatus) bool { return len(s.Configuration.Leases) == 1 })
	proxy.Stop(t)
	proxy.Start(t)
	proxy.WaitReady(t)
	operator.Start(t)
	awaitCleanBill(t, c, name...)

	if text := c.Shardgate(t, "doctor", shardRules.Name).Stdout; !strings.Contains(text, "has acquired lease") || strings.Contains(text, "\x1b") {
		t.Errorf("the text for a pipe is %q", text)
	}
	if result := c.Shardgate(t, "doctor", "typo"); result.ExitCode != 1 || !strings.Contains(result.Stderr, `no ShardRules "typo"`) {
		t.Errorf("an unknown name gives %+v", result)
	}
}

func TestAnOperatorThatGoesAroundItsProxyIsReported(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	controller := c.Controller(t)
	databases := c.NewDatabases(t)
	database := databases.New(c.Namespace(t, "tenant"), "db")
	c.Create(t, database)
	shardRules := databases.Rules()
	shardRules.Spec.Shards = shardRules.Spec.Shards[:1]
	c.CreateRules(t, shardRules)
	proxy := c.StartProxy(t, shardRules.Name, harness.Stable)
	withoutClient := func() float64 {
		return controller.Metric(t, "shardgate_units_without_client", harness.Labels{"rules": shardRules.Name, "shard": harness.Stable})
	}

	// It elects no leader, so no Lease gives it away.
	around := databases.StartOperator(t, c.Kubeconfig, "1.0.0", "--lease=")
	c.WaitReconciled(t, "1.0.0", database)
	c.WaitRules(t, shardRules.Name, "has had no client for longer than a start takes", func(status rules.ShardRulesStatus) bool {
		return len(status.Shards) == 1 && status.Shards[0].NoClientSince != nil && time.Since(status.Shards[0].NoClientSince.Time) > 20*time.Second
	})
	awaitProblems(t, c, []string{shardRules.Name}, "nothing has listed or watched roots through its proxy", "--in-cluster")
	if text := c.Shardgate(t, "status", shardRules.Name).Stdout; !strings.Contains(text, "NoClient") || !strings.Contains(text, "absent for") {
		t.Errorf("status prints:\n%s", text)
	}
	if units := withoutClient(); units != 1 {
		t.Errorf("the metric counts %v units", units)
	}

	around.Stop(t)
	databases.StartOperator(t, proxy.Kubeconfig, "1.0.0")
	awaitCleanBill(t, c, shardRules.Name)
	if units := withoutClient(); units != 0 {
		t.Errorf("with the operator behind its proxy, the metric counts %v units", units)
	}
}

func TestDoctorNamesMissingPermissions(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	databases := c.NewDatabases(t)
	shardRules := databases.Rules()
	shardRules.Spec.Leases = []string{"database-operator"}
	c.CreateRules(t, shardRules)
	c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "operators"}})
	apply(t, c, inject(t, c, strings.ReplaceAll(readFile(t, "testdata/operator.yaml"), "example.com", databases.Group), shardRules.Name, harness.Canary))
	harness.Eventually(t, "inject's RBAC is enough", func() error {
		if report := examine(t, c, shardRules.Name); !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == "permissions" && f.Level == doctor.OK }) {
			return fmt.Errorf("%+v", report)
		}
		return nil
	})

	for _, namespace := range []string{"operators", harness.SystemNamespace} {
		harness.Check(t, c.Client.Delete(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "shardgate:operators:database-operator"}}))
	}
	awaitProblems(t, c, []string{shardRules.Name},
		"update leases.coordination.k8s.io/database-operator-canary in operators", "create leases.coordination.k8s.io in shardgate-system")
}

func TestDoctorNamesWhatNoLongerSelectsARenamedCopy(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	shardRules := c.NewDatabases(t).Rules()
	c.CreateRules(t, shardRules)
	namespace := c.Namespace(t, "operators")
	const selecting = `
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: egress, namespace: operators}
spec: {podSelector: {matchLabels: {app: database-operator}}, egress: [{}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: from-operator, namespace: default}
spec: {ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: database-operator}}}]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: every-pod, namespace: operators}
spec: {podSelector: {}}
---
apiVersion: v1
kind: Service
metadata: {name: metrics, namespace: operators}
spec: {selector: {app: database-operator}, ports: [{port: 80}]}
`
	// The operator's own roles are left out, because another test applies them under the same names.
	_, workload, _ := strings.Cut(readFile(t, "testdata/operator.yaml"), "apiVersion: apps/v1")
	manifests := strings.ReplaceAll("apiVersion: apps/v1"+workload+selecting, "namespace: operators", "namespace: "+namespace)
	apply(t, c, inject(t, c, manifests, shardRules.Name, harness.Canary, "--rename"))

	var named []string
	for _, finding := range examine(t, c, shardRules.Name).Findings {
		if what, _, _ := strings.Cut(finding.Message, " selects"); finding.Check == "network" && strings.Contains(finding.Remedy, "app=database-operator-canary") {
			named = append(named, what)
		}
	}
	want := []string{"NetworkPolicy default/from-operator", "NetworkPolicy " + namespace + "/egress", "Service " + namespace + "/metrics"}
	if !slices.Equal(named, want) {
		t.Errorf("doctor names %q, want %q", named, want)
	}
}
