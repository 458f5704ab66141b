package rollout

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestBeforeAnythingIsInstalled(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	kind, namespace := c.NewKind(t, "Widget"), c.Namespace(t, "shop")
	var fleet string
	for _, name := range []string{"green", "yellow"} {
		root := kind.New(namespace, name)
		root.SetLabels(map[string]string{"health": name})
		text, err := yaml.Marshal(root)
		harness.Check(t, err)
		fleet += "---\n" + string(text)
		c.Create(t, root)
	}
	shardRules := fmt.Sprintf(`---
{apiVersion: shardgate.dev/v1alpha1, kind: ShardRules, metadata: {name: widgets}, spec: {shards: [{name: stable}, {name: canary}], defaultShard: stable,
  roots: [{group: %s, kind: Widget, healthy: "self.metadata.labels.health == 'green'"}]}}
`, kind.Group)
	rollout := fmt.Sprintf(`---
{apiVersion: shardgate.dev/v1alpha1, kind: ShardRollout, metadata: {name: next}, spec: {shardRules: widgets, from: stable, to: canary,
  steps: [{match: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}}}, {percent: 100}]}}
`, namespace)
	plan := func(code int, input string, flags ...string) string {
		t.Helper()
		result := c.ShardgateWithInput(t, input, append([]string{"plan", "-f", "-"}, flags...)...)
		if result.ExitCode != code {
			t.Errorf("plan %v gave %+v, want the exit code %d", flags, result, code)
		}
		return strings.Join(strings.Fields(result.Stdout+result.Stderr), " ")
	}
	wants := []string{"2 of 2 units would be moved or newly assigned", "1 Widget " + namespace + "/green moves", "Blocked: step 2 would wait for Widget " + namespace + "/yellow: it is unhealthy"}
	contains(t, plan(0, shardRules+rollout), append(wants, "Shardgate is not installed")...)
	contains(t, plan(0, shardRules+rollout+fleet, "--local", "--kubeconfig=absent"), wants...)
	contains(t, plan(exitError, rollout), `no ShardRules called "widgets": add its file`)
	contains(t, plan(exitError, shardRules, "--local"), "none of its roots")

	t.Log("With no controller, a GitOps tool waits")
	c.Install(t)
	for _, text := range []string{shardRules, rollout} {
		object := &unstructured.Unstructured{}
		harness.Check(t, yaml.Unmarshal([]byte(text), object))
		c.Create(t, object)
		expectHealth(t, object, progressing)
	}
}
