package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestKubernetesSampleControllerRunsInTwoShards(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	crd := sampleControllerCRD(t)
	cluster.InstallCRD(t, crd)
	t.Cleanup(func() { removeCRD(t, cluster, crd) })
	shardRules := harness.NewRules(rules.Root{GroupKind: rules.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}})
	shardRules.Spec.Rules = []rules.Rule{harness.NamespacesTo(canary, "canary-*")}
	s := startSharded(t, cluster, shardRules)
	binary, err := binaries.SampleController.Path()
	harness.Check(t, err)
	foos := map[string]*unstructured.Unstructured{}
	for _, shard := range shards {
		harness.StartProgram(t, "sample-controller-"+shard, binary, []string{"-kubeconfig=" + s.proxies[shard].Kubeconfig}).WaitLog(t, "Started workers")
		foos[shard] = &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": crd.Spec.Group + "/" + crd.Spec.Versions[0].Name,
			"kind":       crd.Spec.Names.Kind,
			"metadata":   map[string]any{"namespace": s.Namespace(t, shard), "name": "web"},
			"spec":       map[string]any{"deploymentName": "web", "replicas": int64(1)},
		}}
		s.Create(t, foos[shard])
	}
	scaleAll := func(replicas int32) {
		t.Helper()
		for _, foo := range foos {
			s.Patch(t, foo, fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
			harness.Eventually(t, fmt.Sprintf("the Deployment in %s has %d replicas", foo.GetNamespace(), replicas), func() error {
				var deployment appsv1.Deployment
				if err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(foo), &deployment); err != nil {
					return err
				}
				if *deployment.Spec.Replicas != replicas {
					return fmt.Errorf("it has %d", *deployment.Spec.Replicas)
				}
				return nil
			})
		}
	}
	scaleAll(2)

	s.Route(t, s.rules, harness.NamespacesTo(canary, "stable-*"))
	scaleAll(3)

	s.expectWriters(t, foos[stable].GetNamespace(), stable, canary)
	s.expectWriters(t, foos[canary].GetNamespace(), canary, stable)
	s.expectNoRelist(t)
}

func sampleControllerCRD(t *testing.T) *apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	source, err := binaries.SampleController.Source()
	harness.Check(t, err)
	manifest, err := os.ReadFile(filepath.Join(source, "artifacts", "examples", "crd-status-subresource.yaml"))
	harness.Check(t, err)
	var crd apiextensionsv1.CustomResourceDefinition
	harness.Check(t, yaml.UnmarshalStrict(manifest, &crd))
	return &crd
}

// removeCRD lets the test run again on the same cluster, as with -count=2: this kind's name is fixed.
func removeCRD(t *testing.T, cluster *harness.Cluster, crd *apiextensionsv1.CustomResourceDefinition) {
	ctx := context.WithoutCancel(t.Context())
	harness.Check(t, cluster.Client.Delete(ctx, crd))
	harness.Check(t, wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, harness.Timeout, true, func(ctx context.Context) (bool, error) {
		err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(crd), crd)
		return err != nil, client.IgnoreNotFound(err)
	}))
}
