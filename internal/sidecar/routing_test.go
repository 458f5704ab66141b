package sidecar_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

const (
	namedPort  = "ports: [{name: webhook-server, containerPort: 9443}]"
	usualDir   = "/tmp/k8s-webhook-server/serving-certs"
	usualMount = "volumeMounts: [{name: cert, mountPath: " + usualDir + "}]"
	// fixedPort is how cass-operator and k8ssandra-operator are deployed.
	fixedPort = "command: [/manager], " + namedPort + ", " + usualMount
)

func manager(fields string) string { return "containers: [{name: manager, " + fields + "}]" }

func presetWebhook(t *testing.T, preset string) rules.WebhookServer {
	t.Helper()
	described, err := (&rules.ShardRulesSpec{Preset: []string{preset}}).WebhookServerOf(rules.OperatorPods{})
	if err != nil {
		t.Fatal(err)
	}
	return described
}

func proxyFlag(pod *corev1.PodTemplateSpec, name string) string {
	for _, arg := range pod.Spec.InitContainers[0].Args {
		if value, found := strings.CutPrefix(arg, name+"="); found {
			return value
		}
	}
	return ""
}

func TestTheOperatorGivesUpItsWebhookPort(t *testing.T) {
	for _, test := range []struct {
		fields    string
		described rules.WebhookServer
		// want is the operator's command, arguments and first variable.
		want string
	}{
		{fields: "args: [--webhook-port=9443]", want: "--webhook-port=19443"},
		{fields: "command: [/manager, -webhook-port, '9443'], args: [-v]", want: "/manager -webhook-port 19443 -v"},
		{fields: "command: [/manager], args: ['--bind=0.0.0.0:9443', --webhook-service-port=9443], " + namedPort, want: "/manager --bind=0.0.0.0:19443 --webhook-service-port=9443"},
		{fields: "args: [--port=$(WEBHOOK_PORT)], env: [{name: WEBHOOK_PORT, value: '9443'}]", want: "--port=$(WEBHOOK_PORT) 19443"},
		{fields: "args: [--port=9443], ports: [{containerPort: 9443}]", want: "--port=19443"},
		{fields: "args: [manager, --config=eck.yaml], " + namedPort, described: presetWebhook(t, "eck"), want: "manager --config=eck.yaml --webhook-port=19443"},
		{fields: "command: [/manager], " + namedPort, described: presetWebhook(t, "eck"), want: "/manager --webhook-port=19443"},
		{fields: "args: [--tls=$(PORT)]", described: rules.WebhookServer{Port: 9443, PortFlag: "--tls"}, want: "--tls=19443"},
	} {
		pod, _ := add(t, manager(test.fields+", "+usualMount), rules.OperatorPods{Webhook: test.described})
		operator := pod.Spec.Containers[0]
		words := slices.Concat(operator.Command, operator.Args)
		if operator.Env[0].Name != "KUBECONFIG" {
			words = append(words, operator.Env[0].Value)
		}
		if got := strings.Join(words, " "); got != test.want {
			t.Errorf("%s: the operator has %q, want %q", test.fields, got, test.want)
		}
		if sidecar.RoutingOf(&pod.Spec) != (sidecar.Routing{Name: admissionName, Port: 9443}) || proxyFlag(pod, "--admission-operator") != "127.0.0.1:19443" {
			t.Errorf("%s: the proxy has %q", test.fields, pod.Spec.InitContainers[0].Args)
		}
	}
}

func TestProbesFollowTheOperatorAndThePortsNameDoesNot(t *testing.T) {
	pod, _ := add(t, manager(usualMount+", args: [--webhook-port=9443, '--pprof=:19443'], "+namedPort+
		", startupProbe: {httpGet: {port: 9443}}, readinessProbe: {tcpSocket: {port: webhook-server}}, livenessProbe: {httpGet: {port: 8081}}"), rules.OperatorPods{})
	operator := pod.Spec.Containers[0]
	got := []int32{
		operator.StartupProbe.HTTPGet.Port.IntVal, operator.ReadinessProbe.TCPSocket.Port.IntVal, operator.LivenessProbe.HTTPGet.Port.IntVal,
		sidecar.ResolvePort(intstr.FromString("webhook-server"), operator.Ports),
	}
	if want := []int32{19444, 19444, 8081, 9443}; !slices.Equal(got, want) {
		t.Errorf("the three probes and the name lead to %d, want %d", got, want)
	}
}

func TestTheProxyMountsTheOperatorsCertificate(t *testing.T) {
	const olm = "volumeMounts: [{name: own, mountPath: /run/secrets/cnpg.io/webhook}, {name: renamed, mountPath: /olm}, {name: cert, mountPath: " + usualDir + "}]"
	for _, test := range []struct {
		fields    string
		described rules.WebhookServer
		// cert and key are a volume and a path in it.
		cert, key string
	}{
		{fields: "volumeMounts: [{name: tmp, mountPath: /tmp}, {name: cert, mountPath: " + usualDir + "/}]", cert: "cert/tls.crt", key: "cert/tls.key"},
		{
			fields: "args: [--webhook-cert-path=/w/tls, --webhook-cert-name=a.pem, --webhook-cert-key=b.pem, --metrics-cert-path=/m], volumeMounts: [{name: m, mountPath: /m}, {name: w, mountPath: /w}]",
			cert:   "w/tls/a.pem", key: "w/tls/b.pem",
		},
		{fields: "args: [--cert-dir, /w], volumeMounts: [{name: w, mountPath: /w, subPath: server}]", cert: "w/server/tls.crt", key: "w/server/tls.key"},
		{fields: olm, described: presetWebhook(t, "cloudnative-pg"), cert: "own/tls.crt", key: "own/tls.key"},
		{fields: olm + ", env: [{name: WEBHOOK_CERT_DIR, value: /olm}]", described: presetWebhook(t, "cloudnative-pg"), cert: "cert/tls.crt", key: "cert/tls.key"},
	} {
		pod, _ := add(t, "volumes: [{name: renamed, secret: {items: [{key: tls.crt, path: apiserver.crt}]}}], "+
			manager("command: [/manager, --webhook-port=9443], "+test.fields), rules.OperatorPods{Webhook: test.described})
		inVolume := func(flag string) string {
			for _, mount := range pod.Spec.InitContainers[0].VolumeMounts {
				if rest, found := strings.CutPrefix(proxyFlag(pod, flag), mount.MountPath+"/"); found && mount.ReadOnly {
					return path.Join(mount.Name, mount.SubPath, rest)
				}
			}
			return ""
		}
		if cert, key := inVolume("--admission-cert-file"), inVolume("--admission-key-file"); cert != test.cert || key != test.key {
			t.Errorf("%s: the proxy reads %q and %q, want %q and %q", test.fields, cert, key, test.cert, test.key)
		}
	}
}

func TestAWebhookThatCannotBeRoutedIsNeverAnnouncedAsAbsent(t *testing.T) {
	redirect := rules.WebhookServer{Routing: rules.RoutingRedirect}
	for _, test := range []struct {
		fields    string
		described rules.WebhookServer
		reason    string
	}{
		{fields: manager(fixedPort), described: presetWebhook(t, "k8ssandra"), reason: "if the port is fixed"},
		{fields: manager("args: [--port=9443, --listen=:9443], " + namedPort + ", " + usualMount), reason: "no single flag"},
		{fields: manager("args: ['--webhook-addr=10.0.0.1:9443'], " + namedPort + ", " + usualMount), reason: "no single flag"},
		{fields: manager(usualMount), reason: "set webhook.port"},
		{fields: manager("args: [--enable-webhooks]"), reason: "set webhook.port"},
		{fields: "containers: [{name: manager}, {name: hooks, " + namedPort + "}]", reason: "set webhook.port"},
		{fields: manager("args: [--webhook-port=9443], volumeMounts: [{name: tmp, mountPath: /tmp}]"), reason: "set webhook.certFile"},
		{fields: manager("args: [-v]"), described: rules.WebhookServer{Port: 8443}, reason: "set webhook.certFile"},
		{fields: manager("args: [--webhook-port=443], " + usualMount), reason: "may not listen on port 443"},
		{fields: manager(namedPort + ", " + usualMount), described: presetWebhook(t, "eck"), reason: "cannot be added"},
		{fields: manager("command: [sh, -c], args: [exec manager], " + namedPort + ", " + usualMount), described: presetWebhook(t, "eck"), reason: "cannot be added"},
		{fields: "hostNetwork: true, " + manager(fixedPort), described: redirect, reason: "the node's network"},
		{fields: manager(fixedPort + ", livenessProbe: {httpGet: {port: 9443}}"), described: redirect, reason: "probe another port"},
		{fields: manager("args: [--webhook-port=9443], " + usualMount), described: rules.WebhookServer{Routing: rules.RoutingDisabled}, reason: "Disabled"},
	} {
		settings := rules.OperatorPods{Webhook: test.described}
		pod, changes := add(t, test.fields, settings)
		if routing := sidecar.RoutingOf(&pod.Spec); routing != (sidecar.Routing{}) || changes.MovedPort != nil || len(pod.Spec.InitContainers) != 1 {
			t.Errorf("%s: the routing is %+v, and the changes %+v", test.fields, routing, changes)
		}
		if err := sidecar.CheckWebhook(pod, settings); err == nil || !strings.Contains(err.Error(), test.reason) {
			t.Errorf("%s: the reason is %v, want %q", test.fields, err, test.reason)
		}
	}
}

func TestAVersionWithNoWebhookSaysSo(t *testing.T) {
	for _, fields := range []string{"args: [manager]", "env: [{name: ENABLE_WEBHOOKS, value: 'false'}]"} {
		pod, _ := add(t, manager(fields), rules.OperatorPods{Webhook: presetWebhook(t, "eck")})
		if routing := sidecar.RoutingOf(&pod.Spec); routing != (sidecar.Routing{Name: admissionName}) {
			t.Errorf("%s: the routing is %+v", fields, routing)
		}
	}
}

func TestAFixedPortIsRedirectedOnRequest(t *testing.T) {
	pod, changes := add(t, manager(fixedPort), rules.OperatorPods{Webhook: rules.WebhookServer{Routing: rules.RoutingRedirect}})
	if sidecar.RoutingOf(&pod.Spec).Port != 9443 || changes.MovedPort != nil ||
		proxyFlag(pod, "--admission-listen") != ":19443" || proxyFlag(pod, "--admission-operator") != "127.0.0.1:9443" {
		t.Errorf("the init containers are %+v", pod.Spec.InitContainers)
	}
}
