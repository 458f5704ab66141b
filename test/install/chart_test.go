package install_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/install"
	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func render(t *testing.T, flags ...string) []*unstructured.Unstructured {
	t.Helper()
	needPrograms(t, "helm")
	return parse(t, isolatedHelm(t, os.DevNull).run(t, "helm", append([]string{"template", "shardgate", chart, "-n", harness.SystemNamespace}, flags...)...))
}

func TestChartPassesLintAndRefusesMistakes(t *testing.T) {
	t.Parallel()
	needPrograms(t, "helm")
	helm := isolatedHelm(t, os.DevNull)
	helm.run(t, "helm", "lint", "--strict", chart)
	helm.run(t, "helm", "lint", "--strict", chart, "--values", examples+"/chart-values.yaml")
	for value, want := range map[string]string{
		"presets={elastic}":          `no preset "elastic": choose from cass-operator,`,
		"preset={eck}":               "preset",
		"readResources={Broker}":     "readResources",
		"defaultValidationMode=fast": "defaultValidationMode",
	} {
		_, err := helm.try(t, "helm", "template", chart, "--set", value)
		if err == nil {
			t.Errorf("%s is accepted", value)
		} else if _, output, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(output, want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestControllerMayWriteOnlyItsOwn(t *testing.T) {
	t.Parallel()
	var writable, secrets []string
	for _, object := range render(t, "--set", "presets={"+strings.Join(rules.Presets(), ",")+"},analysisSecrets={prometheus}") {
		if !strings.HasSuffix(object.GetKind(), "Role") {
			continue
		}
		var role rbacv1.Role
		harness.Check(t, manifest.Decode(object, &role))
		for _, rule := range role.Rules {
			reads := !slices.ContainsFunc(rule.Verbs, func(verb string) bool { return !slices.Contains([]string{"get", "list", "watch"}, verb) })
			if !reads && !slices.Equal(rule.APIGroups, []string{rules.GroupVersion.Group}) {
				writable = append(writable, role.Namespace+": "+strings.Join(slices.Concat(rule.Resources, rule.ResourceNames), " "))
			}
			if slices.Contains(rule.Resources, "secrets") || slices.Contains(rule.Resources, "*") {
				secrets = append(secrets, role.Namespace+": "+strings.Join(slices.Concat(rule.Verbs, rule.ResourceNames), " "))
			}
		}
	}
	slices.Sort(writable)
	if diff := cmp.Diff([]string{
		": mutatingwebhookconfigurations shardgate", "default: events", "shardgate-system: events", "shardgate-system: leases", "shardgate-system: secrets shardgate-webhook",
	}, writable); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"shardgate-system: get list watch create patch update shardgate-webhook", "shardgate-system: get prometheus"}, secrets); diff != "" {
		t.Error(diff)
	}
}

func TestWithoutTheWebhookTheChartGrantsNothingForIt(t *testing.T) {
	t.Parallel()
	for _, object := range render(t, "--set", "webhook.enabled=false,crds.install=false") {
		if text := fmt.Sprint(object.Object); strings.Contains(text, "webhook") || strings.Contains(text, "--proxy-image") {
			t.Errorf("%s %s is %s", object.GetKind(), object.GetName(), text)
		}
	}
}

func TestInstallRunsTheSameControllerAsTheChart(t *testing.T) {
	t.Parallel()
	// Only the labels that say which tool installed an object may differ.
	index := func(objects []*unstructured.Unstructured) map[string]map[string]any {
		byName := map[string]map[string]any{}
		for _, object := range objects {
			for _, label := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/version", "app.kubernetes.io/managed-by"} {
				unstructured.RemoveNestedField(object.Object, "metadata", "labels", label)
				unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", label)
			}
			byName[object.GetKind()+" "+object.GetNamespace()+"/"+object.GetName()] = object.Object
		}
		return byName
	}
	for _, namespace := range []string{harness.SystemNamespace, "default"} {
		installed, err := install.Controller(namespace, "example.com/shardgate:v1")
		harness.Check(t, err)
		// A release from before the webhook has no values for it, and `helm upgrade --reuse-values` keeps it so.
		for _, values := range []string{"", ",webhook=null"} {
			rendered := render(t, "-n", namespace, "--set", "crds.install=false,image.repository=example.com/shardgate,image.tag=v1"+values)
			if diff := cmp.Diff(index(rendered), index(installed)); diff != "" {
				t.Errorf("in namespace %s%s (-chart +install):\n%s", namespace, values, diff)
			}
		}
	}
}

func TestChartKnowsTheKindsOfEveryPreset(t *testing.T) {
	t.Parallel()
	var listed map[string][]string
	harness.Check(t, yaml.UnmarshalStrict([]byte(readFile(t, chart, "files/presets.yaml")), &listed))
	want := map[string][]string{}
	for _, name := range rules.Presets() {
		operator, err := (&rules.ShardRulesSpec{Preset: []string{name}}).EffectiveOperator()
		harness.Check(t, err)
		kinds := operator.Owners
		for _, root := range operator.Roots {
			kinds = append(kinds, root.GroupKind)
		}
		for _, kind := range kinds {
			plural := strings.ToLower(kind.Kind) + "s"
			want[name] = append(want[name], strings.NewReplacer("hs.", "hes.", "ss.", "ses.", "ys.", "ies.").Replace(plural+".")+kind.Group)
		}
		slices.Sort(want[name])
	}
	if diff := cmp.Diff(want, listed); diff != "" {
		t.Error(diff)
	}
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	needPrograms(t, "promtool")
	command{}.run(t, "promtool", "test", "rules", chart+"/files/alerts_test.yaml")

	// What the chart installs must be the file that was tested.
	var tested map[string]any
	harness.Check(t, yaml.Unmarshal([]byte(readFile(t, chart, "files/alerts.yaml")), &tested))
	command{}.run(t, "promtool", "check", "rules", chart+"/files/alerts.yaml")
	installed := slices.DeleteFunc(render(t, "--set", "alerts.enabled=true"), func(o *unstructured.Unstructured) bool { return o.GetKind() != "PrometheusRule" })
	if len(installed) != 1 {
		t.Fatalf("the chart has %d PrometheusRules", len(installed))
	}
	if diff := cmp.Diff(tested, installed[0].Object["spec"]); diff != "" {
		t.Error(diff)
	}
}

func TestExamplesAreValid(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	c.Install(t)
	names, err := filepath.Glob(examples + "/*-r*.yaml")
	if err != nil || len(names) == 0 {
		t.Fatalf("found no rules or rollouts: %v", err)
	}
	for _, name := range names {
		apply(t, c, readFile(t, name), client.DryRunAll)
		for _, object := range parse(t, readFile(t, name)) {
			if object.GetKind() != "ShardRules" {
				continue
			}
			var shardRules rules.ShardRules
			harness.Check(t, manifest.Decode(object, &shardRules))
			if _, err := shardRules.Spec.Compile(); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestInjectServesAsAHelmPostRenderer(t *testing.T) {
	t.Parallel()
	needPrograms(t, "helm")
	helm := isolatedHelm(t, os.DevNull)
	helm.env = append(helm.env, "PATH="+filepath.Dir(harness.Build(t, "cmd/shardgate"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	operatorChart := t.TempDir()
	writeFile(t, operatorChart, "Chart.yaml", "{apiVersion: v2, name: operator, version: 1.0.0}")
	writeFile(t, operatorChart, "templates/operator.yaml", readFile(t, "testdata/operator.yaml"))

	args := []string{"template", operatorChart, "--post-renderer", "shardgate"}
	if strings.HasPrefix(helm.run(t, "helm", "version", "--short"), "v3.") {
		args = append(args, "--post-renderer-args=inject")
	} else {
		helm.run(t, "helm", "plugin", "install", examples+"/helm-plugin")
	}
	for _, flag := range []string{"--rules=databases", "--shard=canary", "--image=shardgate:dev"} {
		args = append(args, "--post-renderer-args="+flag)
	}
	rendered := helm.run(t, "helm", args...)
	for _, want := range []string{"--shard=canary", "database-operator-canary", "name: leader-election"} {
		if !strings.Contains(rendered, want) {
			t.Errorf("the release lacks %q:\n%s", want, rendered)
		}
	}
}
