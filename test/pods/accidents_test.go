package pods_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
	"shardgate.dev/shardgate/rules"
)

func TestUpgradeWithNoBeginTakesNoUnit(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "nobegin", shape{})
	// Until `upgrade begin` nothing freezes the ConfigMap, so this upgrade leaves it as it is.
	next := release{v2.version, v1.settings}
	helm{o}.deploy(t, v1)
	f := newFleet(t, o, o.name+"-staging", v1)
	o.adopt(t)

	helm{o}.deploy(t, next)
	o.expectRefused(t, next, "upgrade begin")
	f.expectAll(t, v1)

	// The refusal's remedy works, with the new version already in the workload.
	o.shardgate(t, "upgrade begin", "--use-current-config")
	o.waitReconciling(t, next)
	f.expectAll(t, v1)
	o.shardgate(t, "rollout start", "--steps=100%", "--min-healthy=1s", "--max-in-flight=3", "--wait")
	f.expectAll(t, next)
}

// This test stops the controller, so it has the cluster to itself. It therefore also tries the installation
// without Helm, and can look for leftovers among all objects and not only among its own.
func TestPodCreatedWhileTheControllerIsDownTakesNoUnit(t *testing.T) {
	c := bareCluster(t)
	o := newOperator(t, c, "down", shape{})
	helm{o}.deploy(t, v1)
	f := newFleet(t, o, o.name+"-staging", v1)
	before := c.listEverything(t, "")
	uninstall := c.installWithoutHelm(t)
	o.adopt(t)
	o.shardgate(t, "upgrade begin")

	c.scaleController(t, 0)
	helm{o}.deploy(t, v2)
	o.expectRefused(t, v2, "failed calling webhook")
	f.expectAll(t, v1)
	// The webhook keeps no other Pod from starting, not even in the operator's namespace.
	c.run(t, "kubectl", "run", "bystander", "-n", o.name, "--image=example.com/database:1.0.0", "--dry-run=server")

	c.scaleController(t, 1)
	o.waitReconciling(t, v2)
	f.expectAll(t, v1)

	f.cancel(t, helm{o}, v1)
	o.shardgate(t, "remove")
	uninstall()
	c.expectNothingLeft(t, "", before)
	f.expectAll(t, v1)
}

// installWithoutHelm runs `shardgate install --image`. If the test does not get to uninstall it, its end does, so that
// the chart can still be installed for the other tests.
func (c *cluster) installWithoutHelm(t *testing.T) (uninstall func()) {
	t.Helper()
	objects, err := c.try(t.Context(), "shardgate", "install", "--image", node.ShardgateImage, "--print")
	harness.Check(t, err)
	uninstall = sync.OnceFunc(func() {
		if _, err := c.tryWithInput(context.Background(), objects, "kubectl", "delete", "--filename=-", "--timeout="+patience.String()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(uninstall)
	c.describeOnFailure(t, harness.SystemNamespace)
	c.run(t, "shardgate", "install", "--image", node.ShardgateImage)
	return uninstall
}

func (c *cluster) scaleController(t *testing.T, replicas int) {
	t.Helper()
	c.run(t, "kubectl", "scale", "deployment", rules.ControllerName, "-n", harness.SystemNamespace, fmt.Sprint("--replicas=", replicas))
	eventually(t, fmt.Sprint("the controller has ", replicas, " Pods"), func() error {
		pods, err := c.Kube.CoreV1().Pods(harness.SystemNamespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(pods.Items) != replicas {
			return fmt.Errorf("it has %d", len(pods.Items))
		}
		return err
	})
}

// expectRefused waits until the operator's workload reports, with a phrase, that it could not create a Pod.
// It ends the test if a Pod of the release exists.
func (o *operator) expectRefused(t *testing.T, r release, phrase string) {
	t.Helper()
	eventually(t, "a Pod is refused with "+phrase, func() error {
		events, err := o.Kube.CoreV1().Events(o.name).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
		harness.Check(t, err)
		for _, pod := range o.pods(t) {
			if strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+r.version) {
				t.Fatalf("the Pod %s of version %s was admitted", pod.Name, r.version)
			}
		}
		if !slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return strings.Contains(event.Message, phrase) }) {
			return errors.New("no event says so")
		}
		return nil
	})
}
