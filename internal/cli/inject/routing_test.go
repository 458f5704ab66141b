package inject

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

const withWebhook = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: queues, namespace: operators}
spec:
  selector: {matchLabels: {app: queues}}
  template:
    metadata: {labels: {app: queues}}
    spec:
      containers:
      - name: manager
        args: [--webhook-port=9443]
        ports: [{name: webhook, containerPort: 9443}]
        readinessProbe: {tcpSocket: {port: webhook}}
        livenessProbe: {tcpSocket: {port: 9443}}
        volumeMounts: [{name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}]
`

func TestRoutingIsOnRequestAndCanBeRemoved(t *testing.T) {
	routed := sidecar.Routing{Name: "operators/queues", Port: 9443}
	for routing, want := range map[rules.WebhookRouting]sidecar.Routing{"": {}, rules.RoutingAuto: routed, rules.RoutingRedirect: routed} {
		options, original := defaults(), withWebhook
		options.Webhook.Routing, options.Rename = routing, true
		if routing == rules.RoutingRedirect {
			original = strings.ReplaceAll(original, "tcpSocket: {port: ", "tcpSocket: {port: 1")
		}
		injected := add(t, original, options)
		if pod := deployment(injected).Spec.Template.Spec; sidecar.RoutingOf(&pod) != want {
			t.Errorf("%q: the routing is %+v, want %+v", routing, sidecar.RoutingOf(&pod), want)
		}
		findsPeers := slices.ContainsFunc(must(decodeAll[rbacv1.Role](objects(injected, "Role"))), func(role rbacv1.Role) bool {
			return slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return cmp.Equal(rule, grants.FindPeers) })
		})
		if findsPeers != (routing != "") {
			t.Errorf("%q: the proxy may list Leases: %t", routing, findsPeers)
		}
		if diff := cmp.Diff(injected, add(t, injected, options)); diff != "" {
			t.Errorf("%q: a second run changes:\n%s", routing, diff)
		}
		if diff := cmp.Diff(objects(original), objects(string(must(Remove(read(injected), nil)).Manifests))); diff != "" {
			t.Errorf("%q: removing leaves:\n%s", routing, diff)
		}
	}
}

func TestRoutingThatCannotBeDoneIsRefused(t *testing.T) {
	options := defaults()
	options.Webhook.Port = 9443
	if err := options.Validate(); err == nil || !strings.Contains(err.Error(), "--webhook-routing") {
		t.Errorf("a port with no routing gives %v", err)
	}
	options.Webhook = rules.WebhookServer{Routing: rules.RoutingAuto, CertFile: "/tls/tls.crt"}
	if err := options.Validate(); err == nil || !strings.Contains(err.Error(), "its key") {
		t.Errorf("a certificate with no key gives %v", err)
	}
	options.Webhook.CertFile = ""
	if _, err := Add(read(strings.ReplaceAll(withWebhook, "--webhook-port=9443", "-v")), options); err == nil || !strings.Contains(err.Error(), "Redirect") {
		t.Errorf("a fixed port gives %v", err)
	}
}
