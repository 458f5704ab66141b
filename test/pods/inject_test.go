package pods_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
	"shardgate.dev/shardgate/rules"
)

// The copy that inject makes shares the original's ConfigMap, so these releases have the same settings.
var shared1, shared2, shared3 = release{v1.version, "shared"}, release{v2.version, "shared"}, release{v3.version, "shared"}

// injectGuide runs the commands of docs/inject.md as they are written, but for the block that sets the variables.
type injectGuide struct {
	*fleet
	sections []section
	// dir is the working directory, and functions is the section that defines render and deploy.
	dir, functions string
	// running and next are the page's VERSION and NEXT_VERSION.
	running, next release
}

// TestInjectGuideWithHelm takes the operator from a repository that also has newer versions,
// so that a command which names no version would upgrade it.
func TestInjectGuideWithHelm(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "renderer", shape{})
	repository := httptest.NewServer(http.FileServer(http.Dir(o.charts)))
	t.Cleanup(repository.Close)
	helm{o}.deploy(t, shared1)
	g := newInjectGuide(t, o, "With Helm")
	o.run(t, "helm", "repo", "index", o.charts)
	o.run(t, "helm", "repo", "add", "operators", repository.URL)

	g.adopt(t)
	g.upgrade(t, shared2)
	g.upgrade(t, shared3)
	g.remove(t)
	// This fails if the page has left another manager owning a field of the CRD.
	helm{o}.deploy(t, shared2)
}

func TestInjectGuideWithFiles(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "files", shape{})
	manifests, err := o.try(t.Context(), append([]string{"helm", "template"}, o.helmArgs(t, shared1)...)...)
	harness.Check(t, err)
	_, err = o.tryWithInput(t.Context(), manifests, "kubectl", "apply", "-f", "-")
	harness.Check(t, err)
	g := newInjectGuide(t, o, "With manifest files")

	g.adopt(t)
	g.upgrade(t, shared2)
	g.remove(t)
}

func newInjectGuide(t *testing.T, o *operator, toolSection string) *injectGuide {
	t.Helper()
	o.run(t, "kubectl", "label", "namespace", o.name, "pod-security.kubernetes.io/enforce=restricted")
	g := &injectGuide{sections: readSections(t, "inject.md"), dir: t.TempDir(), running: shared1, next: shared1}
	g.functions = g.commands(t, toolSection)
	examples, err := filepath.Abs(checkout + "/deploy")
	harness.Check(t, err)
	harness.Check(t, os.Symlink(examples, filepath.Join(g.dir, "deploy")))
	for _, r := range []release{shared1, shared2, shared3} {
		for prefix, flags := range map[string][]string{"operator-": nil, "crds-": {"--show-only", "templates/crd.yaml"}} {
			manifests, err := o.try(t.Context(), slices.Concat([]string{"helm", "template"}, o.helmArgs(t, r), flags)...)
			harness.Check(t, err)
			harness.Check(t, os.WriteFile(filepath.Join(g.dir, prefix+r.version+".yaml"), []byte(manifests), 0o600))
		}
	}

	// The chart's readResources would grant the same, but all tests share the release.
	read := grants.ForController([]schema.GroupResource{{Group: o.kind.Group, Resource: "databases"}})
	roles, err := read.Objects("read-"+o.name, harness.SystemNamespace, rules.ControllerName, nil)
	harness.Check(t, err)
	o.Create(t, roles[0], roles[1])
	g.fleet = newFleet(t, o, o.name+"-staging", shared1)
	return g
}

func (g *injectGuide) commands(t *testing.T, heading string) string {
	t.Helper()
	i := slices.IndexFunc(g.sections, func(s section) bool { return s.heading == heading })
	if i < 0 {
		t.Fatalf("the page has no commands under %q", heading)
	}
	return g.sections[i].commands
}

func (g *injectGuide) follow(t *testing.T, heading string) {
	t.Helper()
	shard := func(r release) string { return "v" + strings.ReplaceAll(r.version, ".", "-") }
	root, err := json.Marshal(g.kind.Root())
	harness.Check(t, err)
	variables := fmt.Sprintf(`cd %q
IMAGE=%s NAME=%[3]s NAMESPACE=%[3]s RELEASE=%[3]s CHART=operators/database-operator WORKLOAD=deployment/database-operator LEASE=database-operator
OPERATOR='roots: [%s]
  leases: [database-operator]'
VERSION=%s OLD=%s NEXT_VERSION=%s NEW=%s
`, g.dir, node.ShardgateImage, g.name, root, g.running.version, shard(g.running), g.next.version, shard(g.next))
	output, err := g.try(t.Context(), "bash", "-euo", "pipefail", "-c", variables+g.functions+g.commands(t, heading))
	harness.Check(t, err)
	t.Logf("%s:\n%s", heading, output)
}

func (g *injectGuide) adopt(t *testing.T) {
	t.Helper()
	g.follow(t, "Put the operator behind the proxy")
	g.expectAll(t, shared1)
}

func (g *injectGuide) upgrade(t *testing.T, to release) {
	t.Helper()
	g.next = to
	g.follow(t, "Start the next version")
	g.waitReconciling(t, to)
	g.expectAll(t, g.running)
	g.follow(t, "Move the units")
	g.expectAll(t, to)
	g.expectNothingForbidden(t)
	g.follow(t, "Retire the old version")
	g.running = to
	g.expectAll(t, to)
}

func (g *injectGuide) remove(t *testing.T) {
	t.Helper()
	g.follow(t, "Take the proxy out")
	g.expectAll(t, g.running)
	for name, text := range g.listEverything(t, g.name) {
		if strings.Contains(text, "shardgate.dev") || name.resource == "leases" && strings.Contains(name.name, "-v") {
			t.Errorf("%v is left", name)
		}
	}
}

func (g *injectGuide) expectNothingForbidden(t *testing.T) {
	t.Helper()
	// doctor's exit code is no use here: other tests' operators hold leases of the same name, which it rightly reports.
	report := g.Shardgate(t, "doctor", g.name).Stdout
	if strings.Count(report, "has the permissions that it needs") != 3 {
		t.Errorf("the controller and both workloads should have their permissions:\n%s", report)
	}
	for _, pod := range g.pods(t) {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			log, err := g.Kube.CoreV1().Pods(g.name).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container.Name}).DoRaw(t.Context())
			if err != nil || strings.Contains(string(log), "forbidden") {
				t.Errorf("%s of %s lacks a permission, or has no log (%v):\n%s", container.Name, pod.Name, err, log)
			}
		}
	}
}
