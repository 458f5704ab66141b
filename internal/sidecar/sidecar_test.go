package sidecar_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

var proxy = sidecar.Proxy{Rules: "queues", Shard: "canary", SystemNamespace: "shardgate-system", Image: "shardgate:1"}

const admissionName = "operators/app=queues"

// add injects the Pod whose spec has the fields, and checks that Remove undoes it.
func add(t *testing.T, fields string, settings rules.OperatorPods) (*corev1.PodTemplateSpec, sidecar.Changes) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("%s: %v", fields, err)
		}
	}
	var original, object map[string]any
	text := []byte("spec: {fieldOfANewerKubernetes: 1, " + fields + "}")
	check(utilyaml.Unmarshal(text, &original))
	check(utilyaml.Unmarshal(text, &object))
	changes, err := sidecar.Add(object, proxy, settings, admissionName)
	check(err)
	pod, err := sidecar.Decode(object)
	check(err)
	if got, _ := sidecar.Of(&pod.Spec); got != proxy {
		t.Errorf("%s: the proxy is %+v", fields, got)
	}
	check(sidecar.Remove(object, changes))
	if diff := cmp.Diff(original, object); diff != "" {
		t.Errorf("%s: removing did not restore the Pod:\n%s", fields, diff)
	}
	return pod, changes
}

const operator = "containers: [{name: manager}]"

func TestTheProxyTakesTheServiceNameIfThePodCanSpareIt(t *testing.T) {
	for _, test := range []struct {
		fields   string
		settings rules.OperatorPods
		want     bool
	}{
		{fields: operator, want: true},
		{fields: operator + ", hostAliases: [{ip: 127.0.0.1, hostnames: [db]}]", want: true},
		{fields: operator, settings: rules.OperatorPods{KeepToken: true}},
		{fields: operator, settings: rules.OperatorPods{Sidecar: rules.Sidecar{Port: 6444}}},
		{fields: operator + ", hostNetwork: true"},
		{fields: operator + ", securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: '1024'}]}"},
		{fields: operator + ", initContainers: [{name: wait, args: ['https://kubernetes.default.svc']}]"},
		{fields: "containers: [{name: manager, ports: [{containerPort: 443}]}]"},
		{fields: "containers: [{name: manager, env: [{name: KUBERNETES_SERVICE_HOST, value: kubernetes.default.svc}]}]"},
	} {
		pod, _ := add(t, test.fields, test.settings)
		listens := slices.Contains(pod.Spec.InitContainers[0].Args, "--listen=127.0.0.1:443")
		resolves := len(pod.Spec.HostAliases) == 1 && slices.Contains(pod.Spec.HostAliases[0].Hostnames, "kubernetes.default.svc")
		allowed := pod.Spec.SecurityContext != nil && slices.Contains(pod.Spec.SecurityContext.Sysctls, corev1.Sysctl{Name: "net.ipv4.ip_unprivileged_port_start", Value: "443"})
		if listens != test.want || resolves != test.want || allowed != test.want {
			t.Errorf("%s, %+v: listens on 443: %t, resolves the name: %t, allows the port: %t", test.fields, test.settings, listens, resolves, allowed)
		}
	}
}

func TestTheOperatorLosesItsTokenHoweverItIsMounted(t *testing.T) {
	for _, mounts := range []string{
		"{name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount/}",
		"{name: token, mountPath: /run/secrets/kubernetes.io/serviceaccount}",
		"{name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount/token}, {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}",
	} {
		pod, _ := add(t, "containers: [{name: manager, volumeMounts: [{name: cloud, mountPath: /var/run/secrets/cloud}, "+mounts+"]}]", rules.OperatorPods{})
		count := func(container corev1.Container, volume string) int {
			return len(slices.DeleteFunc(slices.Clone(container.VolumeMounts), func(m corev1.VolumeMount) bool { return m.Name != volume }))
		}
		manager, proxy := pod.Spec.Containers[0], pod.Spec.InitContainers[0]
		if count(manager, "token") != 0 || count(manager, "cloud") != 1 || count(proxy, "token") != strings.Count(mounts, "name: token") {
			t.Errorf("%s: the operator has %+v, and the proxy %+v", mounts, manager.VolumeMounts, proxy.VolumeMounts)
		}
	}
}

func TestServiceMeshes(t *testing.T) {
	pod, changes := add(t, operator+", initContainers: [{name: istio-init}, {name: istio-proxy, restartPolicy: Always}, {name: migrate}]", rules.OperatorPods{KeepUser: true})
	if notes := sidecar.Notes(pod, changes); pod.Spec.InitContainers[2].Name != sidecar.Name || len(notes) > 0 {
		t.Errorf("with a native sidecar, the init containers are %+v and the notes %q", pod.Spec.InitContainers, notes)
	}
	pod, changes = add(t, "containers: [{name: manager}, {name: istio-proxy}]", rules.OperatorPods{KeepUser: true})
	if notes := sidecar.Notes(pod, changes); len(notes) != 1 || !strings.Contains(notes[0], `sidecar.istio.io/nativeSidecar: "true"`) {
		t.Errorf("with an ordinary container, the notes are %q", notes)
	}
}
