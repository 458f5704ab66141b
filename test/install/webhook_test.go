package install_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	proxyImage        = "example.com/shardgate:test"
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// noProxy is the outcome for a Pod that is admitted without a proxy.
	noProxy = "no proxy"
)

// webhookCluster has two controllers with the permissions that `install --image` gives. The API server calls the standby.
type webhookCluster struct {
	*harness.Cluster
	leader, standby *harness.Server
}

func TestPodWebhook(t *testing.T) {
	t.Parallel()
	c := webhookCluster{Cluster: harness.NewCluster(t, controlplane.Options{})}
	if result := c.Shardgate(t, "install", "--image", proxyImage); result.ExitCode != 0 {
		t.Fatalf("install: %+v", result)
	}
	kubeconfig := harness.Kubeconfig(t, controlplane.WithToken(c.Config, c.Token(t, harness.SystemNamespace, rules.ControllerName)), "")
	called := "127.0.0.1:" + freePort(t)
	flags := []string{"--kubeconfig", kubeconfig, "--proxy-image", proxyImage, "--webhook-url", "https://" + called, "--leader-elect-lease-duration=3m"}
	c.leader = c.StartController(t, slices.Concat(flags, []string{"--webhook-listen", "127.0.0.1:" + freePort(t)})...)
	c.leader.WaitLog(t, "renewed the certificate")
	c.standby = c.StartController(t, slices.Concat(flags, []string{"--webhook-listen", called})...)

	// These run in turn: they are quick, and the last ones disturb the webhook.
	t.Run("places Pods", c.testPlacement)
	t.Run("replaces the token", c.testToken)
	t.Run("is idempotent", c.testIdempotence)
	t.Run("meets the restricted profile", c.testRestricted)
	t.Run("fits a quota", c.testQuota)
	t.Run("stays closed while the rules are invalid", c.testInvalidRules)
	t.Run("stays closed when spec.pods is lost", c.testLostPods)
	t.Run("stays closed when the rules are deleted", c.testDeletedRules)
	t.Run("is checked by doctor", c.testDoctor)
	t.Run("repairs its objects", c.testRepair)
	t.Run("blocks only the operator while it is down", c.testOutage)
	harness.Eventually(t, "nothing of the webhook is left", func() error {
		return errors.Join(none(t, c.Cluster, &admissionregistrationv1.MutatingWebhookConfigurationList{}), none(t, c.Cluster, &rules.ShardRulesList{}))
	})
}

// adopt creates a ShardRules for the Pods of operatorPod in a new namespace, and waits until they get a proxy.
func (c webhookCluster) adopt(t *testing.T) (name, namespace string) {
	t.Helper()
	namespace = c.Namespace(t, "operators")
	shardRules := harness.NewRules(rules.Root{GroupKind: rules.GroupKind{Group: "example.com", Kind: "Absent"}, Optional: true})
	shardRules.Spec.Shards[0].Images, shardRules.Spec.Shards[1].Images = &rules.ImageGlobs{"*/operator:1.0", "*/helper:7"}, &rules.ImageGlobs{"*/operator:2.*"}
	shardRules.Spec.Pods = []rules.OperatorPods{{Namespace: namespace, Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "operator"}}}}
	c.CreateRules(t, shardRules)
	t.Cleanup(func() {
		// The test's context has ended by now.
		ctx := context.WithoutCancel(t.Context())
		harness.Check(t, client.IgnoreNotFound(c.Client.Delete(ctx, shardRules)))
		harness.Check(t, client.IgnoreNotFound(c.Client.Patch(ctx, shardRules, client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"pods":null}}`)))))
	})
	c.awaitCondition(t, shardRules.Name, "Configured")
	c.await(t, operatorPod(namespace, "operator:1.0"), harness.Stable)
	return shardRules.Name, namespace
}

// operatorPod returns a Pod as the ServiceAccount admission plugin leaves it.
func operatorPod(namespace, image string) *corev1.Pod {
	token := []corev1.VolumeMount{{Name: "kube-api-access", MountPath: serviceAccountDir, ReadOnly: true}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "operator-", Labels: map[string]string{"app": "operator"}},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "manager", Image: image, VolumeMounts: token}},
			Volumes:    []corev1.Volume{{Name: "kube-api-access"}},
		},
	}
}

func deploymentOf(pod *corev1.Pod) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "operator"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}
}

func labelled(pod *corev1.Pod, labels map[string]string) *corev1.Pod {
	pod.Labels = labels
	return pod
}

// outcome creates a Pod in a dry run. It returns the Pod's shard, noProxy, or the error's text.
func (c webhookCluster) outcome(t *testing.T, pod *corev1.Pod) (string, *corev1.Pod) {
	admitted := pod.DeepCopy()
	if err := c.Client.Create(t.Context(), admitted, client.DryRunAll); err != nil {
		return err.Error(), nil
	}
	if proxy, found := sidecar.Of(&admitted.Spec); found {
		return proxy.Shard, admitted
	}
	return noProxy, admitted
}

func (c webhookCluster) check(t *testing.T, pod *corev1.Pod, want string) (*corev1.Pod, error) {
	got, admitted := c.outcome(t, pod)
	if got == want || admitted == nil && strings.Contains(want, " ") && strings.Contains(got, want) {
		return admitted, nil
	}
	return nil, fmt.Errorf("a Pod with image %s and labels %v gets %q, want %q", pod.Spec.Containers[0].Image, pod.Labels, got, want)
}

// expect requires a shard, noProxy, or a refusal that contains the words.
func (c webhookCluster) expect(t *testing.T, pod *corev1.Pod, want string) *corev1.Pod {
	t.Helper()
	admitted, err := c.check(t, pod, want)
	harness.Check(t, err)
	return admitted
}

// await is expect for outcomes that wait for the API server to read a new configuration.
func (c webhookCluster) await(t *testing.T, pod *corev1.Pod, want string) {
	t.Helper()
	harness.Eventually(t, "the API server follows the configuration", func() error {
		_, err := c.check(t, pod, want)
		return err
	})
}

// awaitCondition waits for a reason of the condition Injecting, or with none for its absence.
func (c webhookCluster) awaitCondition(t *testing.T, name, reason string) {
	t.Helper()
	c.WaitRules(t, name, "is Injecting for the reason "+reason, func(status rules.ShardRulesStatus) bool {
		condition := meta.FindStatusCondition(status.Conditions, rules.ConditionInjecting)
		if condition == nil {
			return reason == ""
		}
		return condition.Reason == reason && condition.ObservedGeneration == status.ObservedGeneration && (condition.Status == metav1.ConditionTrue) == (reason == "Configured")
	})
}

func (c webhookCluster) testPlacement(t *testing.T) {
	name, namespace := c.adopt(t)
	pod := c.expect(t, operatorPod(namespace, "mirror.example.com:5000/team/operator:2.1@sha256:"+strings.Repeat("0", 64)), harness.Canary)
	want := sidecar.Proxy{Rules: name, Shard: harness.Canary, SystemNamespace: harness.SystemNamespace, Image: proxyImage}
	if got, _ := sidecar.Of(&pod.Spec); got != want || pod.Labels[rules.RulesLabel] != name || pod.Labels[rules.ShardLabel] != harness.Canary {
		t.Errorf("the Pod has the proxy %+v and the labels %v", got, pod.Labels)
	}
	c.expect(t, operatorPod(namespace, "operator:3.0"), "run `shardgate upgrade begin "+name+"`")
	c.expect(t, operatorPod(c.Namespace(t, "elsewhere"), "operator:3.0"), noProxy)
	c.expect(t, labelled(operatorPod(namespace, "operator:3.0"), map[string]string{"app": "other"}), noProxy)

	t.Log("a copy is placed by its label, with or without the original's labels")
	c.expect(t, labelled(operatorPod(namespace, "operator:2.0"), map[string]string{"app": "operator", rules.ShardLabel: harness.Stable}), harness.Stable)
	c.expect(t, labelled(operatorPod(namespace, "operator:2.0"), map[string]string{rules.RulesLabel: name, rules.ShardLabel: harness.Stable}), harness.Stable)
	c.expect(t, labelled(operatorPod(namespace, "operator:2.0"), map[string]string{rules.RulesLabel: name, rules.ShardLabel: "gone"}), "has no such shard")

	t.Log("a second workload has its own image and container")
	helper := labelled(operatorPod(namespace, "metrics:1"), map[string]string{"app": "helper"})
	helper.Spec.Containers = append(helper.Spec.Containers, corev1.Container{Name: "helper", Image: "helper:7"})
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Pods = append(spec.Pods, rules.OperatorPods{Namespace: namespace, Selector: metav1.LabelSelector{MatchLabels: helper.Labels}, Container: "helper"})
	})
	c.await(t, helper, harness.Stable)

	bypassing := operatorPod(namespace, "operator:1.0")
	bypassing.Spec.Containers[0].Args = []string{"--kubeconfig=/etc/kubeconfig"}
	c.expect(t, bypassing, "would bypass the proxy")
}

func (c webhookCluster) testToken(t *testing.T) {
	name, namespace := c.adopt(t)
	tokens := func() []string {
		pod := c.expect(t, operatorPod(namespace, "operator:1.0"), harness.Stable)
		var found []string
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, mount := range container.VolumeMounts {
				if mount.MountPath == serviceAccountDir || mount.Name == "kube-api-access" {
					found = append(found, container.Name+" has "+mount.Name)
				}
			}
		}
		return found
	}
	if diff := cmp.Diff([]string{"shardgate has kube-api-access", "manager has shardgate-service-account"}, tokens()); diff != "" {
		t.Error(diff)
	}
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) { spec.Pods[0].KeepToken = true })
	if diff := cmp.Diff([]string{"shardgate has kube-api-access", "manager has kube-api-access"}, tokens()); diff != "" {
		t.Errorf("with keepToken: %s", diff)
	}
}

func (c webhookCluster) testIdempotence(t *testing.T) {
	_, namespace := c.adopt(t)
	pod := operatorPod(namespace, "operator:1.0")
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{}
	pod.Spec.InitContainers = []corev1.Container{{Name: "istio-proxy", Image: "mesh", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}, {Name: "migrate", Image: "migrate"}}
	once := c.expect(t, pod, harness.Stable)
	if got := once.Spec.InitContainers; len(got) != 3 || got[1].Name != sidecar.Name {
		t.Errorf("the proxy does not start between the mesh and the other init containers: %+v", got)
	}
	again := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "again", Labels: once.Labels}, Spec: once.Spec}
	if diff := cmp.Diff(once.Spec, c.expect(t, again, harness.Stable).Spec); diff != "" {
		t.Error(diff)
	}

	other, _ := c.adopt(t)
	c.EditRules(t, other, func(spec *rules.ShardRulesSpec) { spec.Pods[0].Namespace = namespace })
	c.await(t, pod, "selects it too")
}

func (c webhookCluster) testRestricted(t *testing.T) {
	_, namespace := c.adopt(t)
	harness.Check(t, c.Client.Update(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: restricted}}))
	pod := operatorPod(namespace, "operator:1.0")
	c.await(t, pod, "violates PodSecurity")
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	c.expect(t, pod, harness.Stable)
}

func (c webhookCluster) testQuota(t *testing.T) {
	name, namespace := c.adopt(t)
	hard := corev1.ResourceList{corev1.ResourceLimitsCPU: resource.MustParse("2"), corev1.ResourceLimitsMemory: resource.MustParse("1Gi")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "limits"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	c.Create(t, quota)
	quota.Status = corev1.ResourceQuotaStatus{Hard: hard, Used: corev1.ResourceList{corev1.ResourceLimitsCPU: {}, corev1.ResourceLimitsMemory: {}}}
	harness.Check(t, c.Client.Status().Update(t.Context(), quota))
	pod := operatorPod(namespace, "operator:1.0")
	c.await(t, pod, "must specify limits.cpu for: manager;")

	small := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("100Mi")}
	pod.Spec.Containers[0].Resources.Limits = small
	c.expect(t, pod, harness.Stable)
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Pods[0].Sidecar.Resources = &corev1.ResourceRequirements{Limits: small}
	})
	if diff := cmp.Diff(small, c.expect(t, pod, harness.Stable).Spec.InitContainers[0].Resources.Limits); diff != "" {
		t.Error(diff)
	}
}

func (c webhookCluster) testInvalidRules(t *testing.T) {
	name, namespace := c.adopt(t)
	// This spec compiles, but never becomes the last valid one, because the controller may not read its new root kind.
	unreadable := harness.Kind{Group: namespace + ".example.com", Kind: "Unreadable"}
	c.InstallCRD(t, unreadable.CRD())
	second := labelled(operatorPod(namespace, "helper:7"), map[string]string{"app": "helper"})
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Roots = append(spec.Roots, unreadable.Root())
		spec.Pods = append(spec.Pods, rules.OperatorPods{Namespace: namespace, Selector: metav1.LabelSelector{MatchLabels: second.Labels}})
	})
	c.await(t, second, harness.Stable)

	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Pods[0].Selector.MatchLabels = map[string]string{"app": "not a label value"}
		spec.Shards[1].Images = &rules.ImageGlobs{"*"}
	})
	c.awaitCondition(t, name, "Invalid")
	c.adopt(t) // By its end the API server has read a later configuration.
	c.expect(t, second, "no longer selects this Pod")
	c.expect(t, operatorPod(namespace, "operator:1.0"), harness.Stable)
	c.expect(t, operatorPod(namespace, "operator:3.0"), "upgrade begin")

	empty := client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"pods":[{"namespace":"operators","selector":{}}]}}`))
	if err := c.Client.Patch(t.Context(), &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: name}}, empty); !apierrors.IsInvalid(err) {
		t.Errorf("an empty selector gives %v", err)
	}
}

func (c webhookCluster) testLostPods(t *testing.T) {
	name, namespace := c.adopt(t)
	pod := operatorPod(namespace, "operator:1.0")
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) { spec.Pods = nil })
	c.awaitCondition(t, name, "PodsRemoved")
	c.expect(t, pod, "run `shardgate remove "+name+"`")

	t.Log("the only shard has a renamed lease, as after an upgrade")
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) { spec.Shards = []rules.Shard{{Name: harness.Stable}} })
	stored := c.WaitRules(t, name, "has one shard", func(status rules.ShardRulesStatus) bool { return len(status.Configuration.Shards) == 1 })
	c.expect(t, pod, "run `shardgate remove "+name+"`")
	c.Patch(t, stored, `{"metadata":{"annotations":{"shardgate.dev/upgrade":"{\"unfinished\":\"remove\"}"}}}`)
	c.awaitCondition(t, name, "")
	c.expect(t, pod, noProxy)

	t.Log("the only shard keeps its leases")
	name, namespace = c.adopt(t)
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Pods, spec.Shards = nil, []rules.Shard{{Name: harness.Stable, KeepLeases: true}}
	})
	c.awaitCondition(t, name, "")
	c.expect(t, operatorPod(namespace, "operator:1.0"), noProxy)
}

func (c webhookCluster) testDeletedRules(t *testing.T) {
	name, namespace := c.adopt(t)
	pod := operatorPod(namespace, "operator:1.0")
	var stored rules.ShardRules
	harness.Check(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &stored))
	spec := stored.Spec.DeepCopy()
	harness.Check(t, c.Client.Delete(t.Context(), &stored))
	c.awaitCondition(t, name, "Configured")
	c.expect(t, pod, harness.Stable)

	t.Log("someone removes the finalizers by hand")
	c.Patch(t, &stored, `{"metadata":{"finalizers":null}}`)
	c.adopt(t) // By its end the configuration has been written again.
	c.expect(t, pod, "create the ShardRules again")
	awaitProblems(t, c.Cluster, nil, "ShardRules "+name+" has gone")
	c.CreateRules(t, &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *spec})
	c.expect(t, pod, harness.Stable)
}

func (c webhookCluster) testRepair(t *testing.T) {
	_, namespace := c.adopt(t)
	configuration := &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: rules.WebhookConfiguration}}
	harness.Check(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(configuration), configuration))
	oldBundle := slices.Clone(configuration.Webhooks[0].ClientConfig.CABundle)
	harness.Check(t, c.Client.Delete(t.Context(), configuration))
	harness.Check(t, c.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: "shardgate-webhook"}}))
	harness.Eventually(t, "the configuration is back, with a new certificate", func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(configuration), configuration); err != nil {
			return err
		}
		if len(configuration.Webhooks) == 0 || bytes.Equal(configuration.Webhooks[0].ClientConfig.CABundle, oldBundle) {
			return errors.New("it has none or the old one")
		}
		return nil
	})
	// A restart ends the connection that the API server opened under the old certificate.
	c.standby.Stop(t)
	c.standby.Start(t)
	c.await(t, operatorPod(namespace, "operator:1.0"), harness.Stable)
}

func (c webhookCluster) testOutage(t *testing.T) {
	name, namespace := c.adopt(t)
	everything := metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "absent", Operator: metav1.LabelSelectorOpDoesNotExist}}}
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) {
		spec.Pods = append(spec.Pods, rules.OperatorPods{Namespace: harness.SystemNamespace, Selector: everything})
	})
	c.await(t, operatorPod(harness.SystemNamespace, "operator:1.0"), harness.Stable)

	c.standby.Stop(t)
	c.expect(t, operatorPod(namespace, "operator:1.0"), "failed calling webhook")
	c.expect(t, labelled(operatorPod(namespace, "other"), map[string]string{"app": "other"}), noProxy)
	var controller appsv1.Deployment
	harness.Check(t, c.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.SystemNamespace, Name: rules.ControllerName}, &controller))
	c.expect(t, labelled(operatorPod(harness.SystemNamespace, proxyImage), controller.Spec.Template.Labels), noProxy)
	c.Create(t, deploymentOf(operatorPod(namespace, "operator:1.0")))
	awaitProblems(t, c.Cluster, []string{name}, "cannot call the webhook")
}

func (c webhookCluster) testDoctor(t *testing.T) {
	name, namespace := c.adopt(t)
	args := []string{name}
	meshed := operatorPod(namespace, "operator:1.0")
	meshed.Spec.Containers = append(meshed.Spec.Containers, corev1.Container{Name: "istio-proxy", Image: "mesh"})
	late := labelled(operatorPod(namespace, "operator:1.0"), nil)
	c.Create(t, meshed, late)
	c.Patch(t, late, `{"metadata":{"labels":{"app":"operator"}}}`)
	c.Create(t, deploymentOf(operatorPod(namespace, "operator:3.0")))
	awaitProblems(t, c.Cluster, args,
		"Pod "+namespace+"/"+late.Name+" has no proxy", `sidecar.istio.io/nativeSidecar: "true"`, "shardgate upgrade begin "+name, "may not get shardassignments")
}
