package sandbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// wellConnected has every way to the outside that a template commonly has, Shardgate's own proxy among them.
const wellConnected = `
metadata: {labels: {app: operator}, annotations: {watched: "a,$(b)"}}
spec:
  hostNetwork: true
  hostPID: true
  priorityClassName: system-cluster-critical
  initContainers:
  - {name: shardgate, restartPolicy: Always}
  - {name: shardgate-redirect}
  - {name: prepare}
  containers:
  - {name: rbac-proxy}
  - name: manager
    ports: [{containerPort: 9443, hostPort: 9443}]
    env:
    - {name: KUBECONFIG, value: /var/run/shardgate/kubeconfig}
    - {name: WATCHED, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['watched']"}}}
    - {name: LICENCE, valueFrom: {secretKeyRef: {name: licence, key: key}}}
    volumeMounts:
    - {name: own-token, mountPath: /run/secrets/kubernetes.io/serviceaccount/token, subPath: token}
    - {name: cloud, mountPath: /cloud}
    - {name: data, mountPath: /data}
    - {name: certificate, mountPath: /certificate}
  volumes:
  - {name: own-token, secret: {secretName: own-token}}
  - {name: cloud, projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: settings}}]}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: certificate, secret: {secretName: certificate}}
`

func TestThePodHasNoWayOut(t *testing.T) {
	template := decode[corev1.PodTemplateSpec](t, wellConnected)
	run := podRun{name: "preview", Pod: Pod{
		Template: template, Container: "manager",
		ConfigMaps: decode[[]corev1.ConfigMap](t, `[{metadata: {name: unused}}, {metadata: {name: settings}}]`),
		Secrets:    decode[[]corev1.Secret](t, `[{metadata: {name: certificate}}, {metadata: {name: licence}, stringData: {key: k}}]`),
	}}
	plan, err := run.plan()
	if err != nil {
		t.Fatal(err)
	}
	pod := plan.job.Spec.Template.Spec

	if pod.HostNetwork || pod.HostPID || pod.PriorityClassName != "" || *pod.AutomountServiceAccountToken || pod.DNSPolicy != corev1.DNSNone ||
		plan.job.Spec.Template.Labels["app"] != "" || len(pod.Containers[0].Ports) > 0 {
		t.Errorf("the Pod keeps too much: %v", plan.job.Spec.Template)
	}
	var containers []string
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		containers = append(containers, container.Name)
	}
	if want := []string{relayContainer, gateContainer, "prepare", "manager"}; !slices.Equal(containers, want) {
		t.Errorf("the containers are %q, want %q", containers, want)
	}
	if diff := cmp.Diff(decode[[]corev1.Volume](t, `
- {name: shardgate-preview, emptyDir: {medium: Memory}}
- {name: cloud, projected: {sources: [{configMap: {name: preview-1}}]}}
- {name: data, emptyDir: {}}
- {name: certificate, secret: {secretName: certificate}}`), pod.Volumes); diff != "" {
		t.Errorf("volumes (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(decode[[]corev1.EnvVar](t, `
- {name: no_proxy, value: "*"}
- {name: NO_PROXY, value: "*"}
- {name: KUBERNETES_SERVICE_PORT, value: "443"}
- {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
- {name: KUBECONFIG, value: /var/run/secrets/kubernetes.io/serviceaccount/.kube/config}
- {name: WATCHED, value: "a,$$(b)"}
- {name: LICENCE, valueFrom: {secretKeyRef: {name: preview-1, key: key}}}`), pod.Containers[0].Env); diff != "" {
		t.Errorf("variables (-want +got):\n%s", diff)
	}
	if len(plan.copies.configMaps) != 1 || len(plan.copies.secrets) != 1 {
		t.Errorf("the copies are %v", plan.copies)
	}
	if diff := cmp.Diff(decode[corev1.PodTemplateSpec](t, wellConnected), template); diff != "" {
		t.Errorf("the caller's template was changed:\n%s", diff)
	}

	if err := checkAdmitted(&pod, &pod); err != nil {
		t.Errorf("the Pod as planned is refused: %v", err)
	}
	injected := pod.DeepCopy()
	injected.InitContainers = append(injected.InitContainers, corev1.Container{Name: "shardgate"})
	if checkAdmitted(injected, &pod) == nil {
		t.Error("a Pod to which a proxy was added is accepted")
	}
}

func TestOneOfSeveralContainersMustBeNamed(t *testing.T) {
	_, err := podRun{Pod: Pod{Template: decode[corev1.PodTemplateSpec](t, wellConnected)}}.plan()
	if err == nil || !strings.Contains(err.Error(), "rbac-proxy, manager") {
		t.Errorf("plan() = %v", err)
	}
}

func TestOtherPoliciesThatLetThePodOut(t *testing.T) {
	for spec, want := range map[string]bool{
		`{podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53}]}]}`:                                           true,
		`{podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [db]}]}, policyTypes: [Egress], egress: [{}]}`: true,
		`{podSelector: {matchLabels: {app: operator}}, policyTypes: [Egress], egress: [{}]}`:                                  false,
		`{podSelector: {}, policyTypes: [Egress]}`:                                                                            false,
		`{podSelector: {}, policyTypes: [Ingress], egress: [{}]}`:                                                             false,
	} {
		policy := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Spec: decode[networkingv1.NetworkPolicySpec](t, spec)}
		if got := allowingEgress([]networkingv1.NetworkPolicy{policy}, podRun{name: "preview"}.labels()) != ""; got != want {
			t.Errorf("%s lets the Pod out: %t", spec, got)
		}
	}
}
