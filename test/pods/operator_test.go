package pods_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// release is a version of the sample operator with the content of its ConfigMap.
type release struct{ version, settings string }

// The releases that the chart has by default.
var (
	v1 = release{"1.0.0", "defaults-1.0.0"}
	v2 = release{"2.0.0", "defaults-2.0.0"}
	v3 = release{"3.0.0", "defaults-3.0.0"}
)

// String is the operator's user agent.
func (r release) String() string {
	return fmt.Sprintf("database-operator/%s (%s)", r.version, r.settings)
}

// shape says how the sample operator is deployed. The zero value is one Deployment with leader election.
type shape struct {
	statefulSet, noLeaderElection, twoWorkloads, webhooks bool
}

// operator is one test's sample operator.
type operator struct {
	*cluster
	shape
	// name is that of its namespace, its Helm release and its ShardRules, and starts its API group.
	name string
	kind harness.Kind
	// charts holds the packaged chart of each version.
	charts string
}

// newOperator creates the operator's namespace, and does not install it yet.
func newOperator(t *testing.T, c *cluster, prefix string, s shape) *operator {
	t.Helper()
	name := c.Namespace(t, prefix)
	c.describeOnFailure(t, name)
	return &operator{cluster: c, shape: s, name: name, kind: harness.Kind{Group: name + ".example.com", Kind: "Database"}, charts: t.TempDir()}
}

func (o *operator) chart(t *testing.T, version string) string {
	t.Helper()
	_, err := o.try(t.Context(), "helm", "package", checkout+"/test/operator/chart", "--version", version, "--app-version", version, "--destination", o.charts)
	harness.Check(t, err)
	return filepath.Join(o.charts, "database-operator-"+version+".tgz")
}

// helmArgs follow `helm install`, `helm upgrade` or `helm template`.
func (o *operator) helmArgs(t *testing.T, r release) []string {
	t.Helper()
	values := fmt.Sprintf("group=%s,kind=%s,leaderElection=%t,separatePasswords=%t,webhooks=%t", o.kind.Group, o.workloadKind(), !o.noLeaderElection, o.twoWorkloads, o.webhooks)
	if r.settings != "defaults-"+r.version {
		values += ",settings=" + r.settings
	}
	return []string{o.name, o.chart(t, r.version), "--namespace", o.name, "--set", values}
}

func (o *operator) workloadKind() string {
	if o.statefulSet {
		return "StatefulSet"
	}
	return "Deployment"
}

// workloadNames are also the names of the workloads' leases.
func (o *operator) workloadNames() []string {
	if o.twoWorkloads {
		return []string{"database-operator", "password-operator"}
	}
	return []string{"database-operator"}
}

// workloads are named as on a command line.
func (o *operator) workloads() []string {
	var workloads []string
	for _, name := range o.workloadNames() {
		workloads = append(workloads, strings.ToLower(o.workloadKind())+"/"+name)
	}
	return workloads
}

// rulesFile describes the operator to `shardgate adopt`.
func (o *operator) rulesFile(t *testing.T) string {
	t.Helper()
	described := rules.Operator{Roots: []rules.Root{o.kind.Root()}}
	if !o.noLeaderElection {
		described.Leases = o.workloadNames()
	}
	spec, err := yaml.Marshal(map[string]rules.Operator{"spec": described})
	harness.Check(t, err)
	path := filepath.Join(t.TempDir(), "rules.yaml")
	harness.Check(t, os.WriteFile(path, append([]byte("apiVersion: shardgate.dev/v1alpha1\nkind: ShardRules\n"), spec...), 0o600))
	return path
}

func (o *operator) adopt(t *testing.T) {
	t.Helper()
	o.run(t, slices.Concat([]string{"shardgate", "adopt"}, o.workloads(), []string{"-n", o.name, "--name", o.name, "--rules-file", o.rulesFile(t)})...)
}

// shardgate runs a command, such as "upgrade begin", on the operator's ShardRules.
func (o *operator) shardgate(t *testing.T, command string, flags ...string) {
	t.Helper()
	o.run(t, o.commandLine(command, flags...)...)
}

func (o *operator) commandLine(command string, flags ...string) []string {
	return slices.Concat([]string{"shardgate"}, strings.Fields(command), []string{o.name}, flags)
}

// pods returns the Pods in the operator's namespace, but for those that are being deleted.
func (o *operator) pods(t *testing.T) []corev1.Pod {
	t.Helper()
	list, err := o.Kube.CoreV1().Pods(o.name).List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// waitReconciling waits until each workload has a Pod of a release that leads and has synced, and returns those Pods.
// Only from then on does it mean anything that the release writes no unit.
func (o *operator) waitReconciling(t *testing.T, r release) []corev1.Pod {
	t.Helper()
	var found []corev1.Pod
	eventually(t, r.String()+" is reconciling", func() error {
		found = slices.DeleteFunc(o.pods(t), func(pod corev1.Pod) bool {
			return !o.isReconciling(t.Context(), pod, r)
		})
		if len(found) < len(o.workloadNames()) {
			return errors.New("too few of its Pods have started their workers")
		}
		return nil
	})
	return found
}

func (o *operator) isReconciling(ctx context.Context, pod corev1.Pod, r release) bool {
	if len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].State.Running == nil {
		return false
	}
	log, err := o.Kube.CoreV1().Pods(o.name).GetLogs(pod.Name, &corev1.PodLogOptions{Container: "manager"}).DoRaw(ctx)
	return err == nil && strings.Contains(string(log), "starting as "+r.String()) && strings.Contains(string(log), "Starting workers")
}

// copyLabel is on the Pods of the frozen copy, and on no others.
const copyLabel = "shardgate.dev/copy"

// restartCopy deletes the Pods of the frozen copy, and waits until they are gone.
func (o *operator) restartCopy(t *testing.T) {
	t.Helper()
	if deleted := o.run(t, "kubectl", "delete", "pods", "-n", o.name, "-l", copyLabel, "-o", "name"); len(strings.Fields(deleted)) != len(o.workloadNames()) {
		t.Fatalf("want one Pod for each workload, but deleted %q", deleted)
	}
}
