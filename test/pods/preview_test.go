package pods_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
)

const (
	firewallImage = "example.com/firewall:1"
	previewLabel  = "shardgate.dev/preview"
)

// previewed is an operator at its first release, with one Database.
type previewed struct{ *operator }

func newPreviewed(t *testing.T) previewed {
	t.Helper()
	o := newOperator(t, clusterWithChart(t), "trial", shape{})
	helm{o}.deploy(t, v1)
	o.waitReconciling(t, v1)
	database := o.kind.New(o.Namespace(t, "shop"), "orders")
	o.Create(t, database)
	o.WaitReconciled(t, v1.version, database)
	return previewed{o}
}

// start runs the command in the background, with the operators' output in the file that it returns.
func (p previewed) start(t *testing.T, flags ...string) (*harness.Program, string) {
	t.Helper()
	log := filepath.Join(t.TempDir(), "operator.log")
	return harness.StartProgram(t, "preview", harness.Build(t, "cmd/shardgate"), slices.Concat([]string{"preview", "--operator-log", log}, flags), p.env...), log
}

func (p previewed) nextImage(t *testing.T) []string {
	t.Helper()
	return []string{"--rules-file", p.rulesFile(t), "-n", p.name, "--workload", p.workloads()[0], "--image", "example.com/database-operator:" + v2.version}
}

// awaitShutPolicies returns the Pods of both versions, once their NetworkPolicies allow nothing.
func (p previewed) awaitShutPolicies(t *testing.T) (pods []*corev1.Pod) {
	t.Helper()
	eventually(t, "two Pods have a policy that allows nothing", func() error {
		policies, err := p.Kube.NetworkingV1().NetworkPolicies(p.name).List(t.Context(), metav1.ListOptions{LabelSelector: previewLabel})
		harness.Check(t, err)
		pods = nil
		for _, policy := range policies.Items {
			if pod, err := p.Kube.CoreV1().Pods(p.name).Get(t.Context(), policy.OwnerReferences[0].Name, metav1.GetOptions{}); err == nil && len(policy.Spec.Egress) == 0 {
				pods = append(pods, pod)
			}
		}
		if len(pods) != 2 {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return pods
}

// enforce stands in for a network plugin, by giving the Pod a firewall.
func (p previewed) enforce(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"ephemeralContainers": [{"name": "firewall", "image": %q,
		"securityContext": {"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["NET_ADMIN"]}}}]}}`, firewallImage)
	_, err := p.Kube.CoreV1().Pods(p.name).Patch(t.Context(), pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "ephemeralcontainers")
	harness.Check(t, err)
}

func (p previewed) expectNoPreviewLeft(t *testing.T) {
	t.Helper()
	eventually(t, "all that the preview created is gone", func() error {
		left, err := p.try(t.Context(), "kubectl", "get", "jobs,pods,networkpolicies,configmaps,secrets", "-n", p.name, "-l", previewLabel, "-o", "name")
		if left != "" {
			return errors.New(left)
		}
		return err
	})
}

func awaitEnd(t *testing.T, program *harness.Program, code int, output string) {
	t.Helper()
	eventually(t, "the preview ends", func() error {
		if program.Running() {
			return errors.New("it runs")
		}
		return nil
	})
	if got := program.WaitExit(t); got != code {
		t.Fatalf("the exit code is %d, want %d", got, code)
	}
	program.WaitLog(t, output)
}

func readLog(t *testing.T, file string) string {
	t.Helper()
	log, err := os.ReadFile(file)
	harness.Check(t, err)
	return string(log)
}

func TestManifestsArePreviewedInAnIsolatedPod(t *testing.T) {
	p := newPreviewed(t)
	firewall, err := binaries.Static("test/pods/testdata/firewall")
	harness.Check(t, err)
	harness.Check(t, sharedNode.ImportProgram(t.Context(), firewallImage, firewall))
	rendered, err := p.try(t.Context(), append([]string{"helm", "template"}, p.helmArgs(t, v2)...)...)
	harness.Check(t, err)
	manifests := filepath.Join(t.TempDir(), "next.yaml")
	harness.Check(t, os.WriteFile(manifests, []byte(rendered), 0o600))

	preview, log := p.start(t, "--rules-file", p.rulesFile(t), "-f", manifests, "--proxy-image", node.ShardgateImage)
	pods := p.awaitShutPolicies(t)
	if log := readLog(t, log); log != "" {
		t.Fatalf("an operator has started before its policy was enforced:\n%s", log)
	}
	for _, pod := range pods {
		if pod.Spec.DNSPolicy != corev1.DNSNone || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Projected != nil }) {
			t.Fatalf("the Pod has DNS or a token: %+v", pod.Spec)
		}
		p.enforce(t, pod)
	}
	awaitEnd(t, preview, 3, `"example.com/database:1.0.0" -> "example.com/database:2.0.0"`)

	// The name of a release includes its settings, so this shows that the next one got its own ConfigMap.
	if log := readLog(t, log); !strings.Contains(log, v1.String()) || !strings.Contains(log, v2.String()) {
		t.Errorf("want both releases to have run:\n%s", log)
	}
	if strings.Contains(preview.Log(), "ERROR") {
		t.Errorf("the command has logged an error:\n%s", preview.Log())
	}
	p.expectNoPreviewLeft(t)
}

func TestAPreviewIsRefusedWhereNetworkPoliciesAreNotEnforced(t *testing.T) {
	p := newPreviewed(t)
	preview, log := p.start(t, p.nextImage(t)...)
	awaitEnd(t, preview, 1, "does not enforce NetworkPolicies.*--allow-network")
	if log := readLog(t, log); log != "" {
		t.Errorf("the operator has run:\n%s", log)
	}
	p.expectNoPreviewLeft(t)

	p.adopt(t)
	preview, _ = p.start(t, "--rules", p.name, "--image", "example.com/database-operator:"+v2.version, "--allow-network")
	awaitEnd(t, preview, 3, "The operator was not isolated")
	p.expectNoPreviewLeft(t)
}

func TestAPreviewThatIsEndedLeavesNothing(t *testing.T) {
	p := newPreviewed(t)
	preview, _ := p.start(t, p.nextImage(t)...)
	p.awaitShutPolicies(t)
	if code := preview.Stop(t); code != 1 {
		t.Errorf("the exit code is %d, want 1", code)
	}
	preview.WaitLog(t, "interrupted")
	p.expectNoPreviewLeft(t)

	// The first kill comes before the operator has started, and the second while it runs.
	preview, _ = p.start(t, p.nextImage(t)...)
	p.awaitShutPolicies(t)
	preview.Kill()
	preview, log := p.start(t, append(p.nextImage(t), "--allow-network")...)
	eventually(t, "the operator runs", func() error {
		if log, _ := os.ReadFile(log); len(log) == 0 {
			return errors.New("it has logged nothing")
		}
		return nil
	})
	preview.Kill()
	p.expectNoPreviewLeft(t)
}
