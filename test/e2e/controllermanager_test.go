package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	deploymentsPerNamespace = 2
	podsPerDeployment       = 3
	podsPerNamespace        = deploymentsPerNamespace * podsPerDeployment
)

// A ReplicaSet controller that writes from half a view creates Pods that exist already, and then deletes some.
func TestMovesBetweenControllerManagersKeepEveryPod(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, clusterOptions) // These controllers would act on other tests' objects.
	shardRules := harness.NewRules(rules.Root{GroupKind: rules.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}})
	shardRules.Spec.Leases = []string{"kube-controller-manager"}
	shardRules.Spec.Settle = &metav1.Duration{Duration: 2 * time.Second}
	shardRules.Spec.Rules = []rules.Rule{harness.NamespacesTo(canary, "second-*")}
	s := startSharded(t, cluster, shardRules)
	startControllerManager(t, "garbage-collector", cluster.Kubeconfig, "--controllers=garbagecollector", "--leader-elect=false")
	for shard, proxy := range s.proxies {
		startControllerManager(t, "controller-manager-"+shard, proxy.Kubeconfig, "--controllers=deployment,replicaset",
			"--leader-elect-lease-duration=90s", "--leader-elect-renew-deadline=60s")
	}
	first, second := s.Namespace(t, "first"), s.Namespace(t, "second")
	var deployments []*appsv1.Deployment
	for i := range deploymentsPerNamespace {
		deployments = append(deployments, newDeployment(first, fmt.Sprint("web-", i)), newDeployment(second, fmt.Sprint("web-", i)))
	}
	for _, deployment := range deployments {
		s.Create(t, deployment)
	}
	exerciseDeployments(t, cluster, deployments)
	before := podUIDs(t, cluster)
	if len(before) != 2*podsPerNamespace {
		t.Fatalf("the Pods are %v, want %d", before, 2*podsPerNamespace)
	}

	for _, namespace := range []string{first, second, first} {
		s.Route(t, s.rules, harness.NamespacesTo(canary, namespace))
		exerciseDeployments(t, cluster, deployments)
	}

	if diff := cmp.Diff(before, podUIDs(t, cluster)); diff != "" {
		t.Errorf("the Pods changed (-before +after):\n%s", diff)
	}
	s.expectWriters(t, first, stable, canary, stable, canary)
	s.expectWriters(t, second, canary, stable, canary, stable)
	s.expectNoRelist(t)
	for _, namespace := range []string{first, second} {
		if created, deleted := s.count(t, namespace, "create", "pods"), s.count(t, namespace, "delete", "pods"); created != podsPerNamespace || deleted != 0 {
			t.Errorf("in %s the shards created %d Pods and deleted %d, want %d and 0", namespace, created, deleted, podsPerNamespace)
		}
	}

	harness.Check(t, cluster.Client.Delete(t.Context(), deployments[0]))
	harness.Eventually(t, "the garbage collector has removed the Pods of a deleted Deployment", func() error {
		if left := len(podUIDs(t, cluster)); left != len(before)-podsPerDeployment {
			return fmt.Errorf("%d of %d Pods are left", left, len(before))
		}
		return nil
	})
}

func startControllerManager(t *testing.T, name, kubeconfig string, flags ...string) {
	t.Helper()
	binary, err := binaries.ControllerManager.Path()
	harness.Check(t, err)
	harness.StartProgram(t, name, binary, append(flags, "--kubeconfig="+kubeconfig, "--secure-port=0"))
}

func newDeployment(namespace, name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(podsPerDeployment)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "example.com/web"}}},
			},
		},
	}
}

// exerciseDeployments has both controllers act on each Deployment, by a change that needs no new Pod.
func exerciseDeployments(t *testing.T, cluster *harness.Cluster, deployments []*appsv1.Deployment) {
	t.Helper()
	for _, deployment := range deployments {
		cluster.Patch(t, deployment, fmt.Sprintf(`{"spec": {"minReadySeconds": %d}}`, deployment.Spec.MinReadySeconds+1))
	}
	for _, deployment := range deployments {
		harness.Eventually(t, "the ReplicaSet of "+client.ObjectKeyFromObject(deployment).String()+" is up to date", func() error {
			var list appsv1.ReplicaSetList
			harness.Check(t, cluster.Client.List(t.Context(), &list, client.InNamespace(deployment.Namespace), client.MatchingLabels(deployment.Spec.Selector.MatchLabels)))
			if len(list.Items) != 1 {
				return fmt.Errorf("there are %d", len(list.Items))
			}
			set := list.Items[0]
			if set.Spec.MinReadySeconds != deployment.Spec.MinReadySeconds || set.Status.ObservedGeneration != set.Generation || set.Status.Replicas != podsPerDeployment {
				return fmt.Errorf("at generation %d, minReadySeconds is %d and the status %+v", set.Generation, set.Spec.MinReadySeconds, set.Status)
			}
			return nil
		})
	}
}

func podUIDs(t *testing.T, cluster *harness.Cluster) map[string]types.UID {
	t.Helper()
	var pods corev1.PodList
	harness.Check(t, cluster.Client.List(t.Context(), &pods))
	uids := map[string]types.UID{}
	for _, pod := range pods.Items {
		uids[client.ObjectKeyFromObject(&pod).String()] = pod.UID
	}
	return uids
}
