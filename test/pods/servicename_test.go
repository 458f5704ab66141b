package pods_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
	"shardgate.dev/shardgate/rules"
)

// TestAClientThatDialsTheServiceNameReachesTheProxy runs a client that behaves as kopf does, once injected in each way.
func TestAClientThatDialsTheServiceNameReachesTheProxy(t *testing.T) {
	c := clusterWithChart(t)
	name := c.Namespace(t, "dialer")
	c.describeOnFailure(t, name)
	const image = "example.com/dialer:1"
	program, err := binaries.Static("test/pods/testdata/dialer")
	harness.Check(t, err)
	harness.Check(t, sharedNode.ImportProgram(t.Context(), image, program))

	shardRules := harness.NewRules(rules.Root{GroupKind: rules.GroupKind{Group: name + ".example.com", Kind: "Absent"}, Optional: true})
	shardRules.Spec.Shards[0].Images = &rules.ImageGlobs{image}
	shardRules.Spec.Pods = []rules.OperatorPods{{Namespace: name, Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "webhook"}}}}
	c.CreateRules(t, shardRules)
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, namespace: %[2]s}, spec: {selector: {matchLabels: {app: %[1]s}},
template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: dialer, image: "%[3]s"}]}}}}`
	// Both Deployments have the default service account, so the roles that inject writes serve both proxies.
	injected, err := c.tryWithInput(t.Context(), "# YAML\n"+fmt.Sprintf(deployment, "inject", name, image),
		"shardgate", "inject", "--rules", shardRules.Name, "--shard", harness.Stable, "--image", node.ShardgateImage, "--in-cluster")
	harness.Check(t, err)
	_, err = c.tryWithInput(t.Context(), injected, "kubectl", "apply", "-f", "-")
	harness.Check(t, err)
	eventually(t, "the webhook selects the Pods", func() error {
		out, err := c.try(t.Context(), "kubectl", "-n", name, "run", "probe", "--image", image, "--labels", "app=webhook", "--dry-run=server", "-o", "jsonpath={.spec.initContainers}")
		if err == nil && out == "" {
			return errors.New("a Pod gets no proxy")
		}
		return err
	})
	_, err = c.tryWithInput(t.Context(), "# YAML\n"+fmt.Sprintf(deployment, "webhook", name, image), "kubectl", "apply", "-f", "-")
	harness.Check(t, err)

	for _, workload := range []string{"deployment/inject", "deployment/webhook"} {
		eventually(t, workload+" is answered", func() error {
			log, err := c.try(t.Context(), "kubectl", "-n", name, "logs", workload, "-c", "dialer")
			if err == nil && !strings.Contains(log, "127.0.0.1:443 answered 200 OK") {
				return fmt.Errorf("its log is %q", log)
			}
			return err
		})
	}
	c.run(t, "kubectl", "-n", name, "delete", "deployments", "--all")
}
