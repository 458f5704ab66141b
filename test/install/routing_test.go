package install_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/cert"

	"shardgate.dev/shardgate/internal/cli/doctor"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// startRoutingProxy starts a proxy that routes admission calls, and has it count one call as failed.
func startRoutingProxy(t *testing.T, c *harness.Cluster, rulesName, shard string) *harness.Proxy {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Check(t, err)
	dir, listen := t.TempDir(), "127.0.0.1:"+freePort(t)
	proxy := c.StartProxy(t, rulesName, shard, "--admission-name=databases", "--admission-listen="+listen, "--admission-advertise=127.0.0.1",
		"--admission-operator=127.0.0.1:"+freePort(t),
		"--admission-cert-file="+writeFile(t, dir, "tls.crt", string(certificate)), "--admission-key-file="+writeFile(t, dir, "tls.key", string(key)))

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+listen+"/validate", strings.NewReader("no review"))
	harness.Check(t, err)
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}).RoundTrip(request)
	harness.Check(t, err)
	harness.Check(t, response.Body.Close())
	return proxy
}

// webhookOfNothing has no rules, so the API server never calls it.
const webhookOfNothing = `
apiVersion: v1
kind: Service
metadata: {name: hooks, namespace: %[1]s}
spec: {selector: {app: databases}, ports: [{port: 443, targetPort: 9443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: validate.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: %[1]s, name: hooks}}
`

func TestDoctorFindsAdmissionCallsThatAreNotRouted(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	databases, namespace := c.NewDatabases(t), c.Namespace(t, "operators")
	c.Create(t, databases.New(namespace, "db"))
	shardRules := databases.Rules()
	c.CreateRules(t, shardRules)
	name := []string{shardRules.Name}
	apply(t, c, fmt.Sprintf(webhookOfNothing, namespace))

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "unrouted", Labels: map[string]string{"app": "databases"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "manager", Image: "databases"}}},
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	harness.Check(t, err)
	_, err = sidecar.Add(object, sidecar.Proxy{Rules: shardRules.Name, Shard: harness.Stable, Image: "shardgate"}, rules.OperatorPods{}, "")
	harness.Check(t, err)
	harness.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object, pod))
	c.Create(t, pod)

	c.StartProxy(t, shardRules.Name, harness.Stable)
	harness.Eventually(t, "doctor only warns while no proxy routes", func() error {
		findings := slices.DeleteFunc(examine(t, c, name...).Findings, func(f doctor.Finding) bool { return f.Check != "admission" })
		if len(findings) != 1 || findings[0].Level != doctor.Warning || !strings.Contains(findings[0].Message, "port 9443 of Pod unrouted, past the proxy") {
			return fmt.Errorf("%+v", findings)
		}
		return nil
	})

	startRoutingProxy(t, c, shardRules.Name, harness.Canary)
	awaitProblems(t, c, name, "past the proxy", "calls for its 1 units can fail")
	// Another namespace stands in for a controller that has never published its address.
	awaitProblems(t, c, append(name, "--system-namespace", namespace), "start it with --placement-listen")
	if text := c.Shardgate(t, "status", shardRules.Name).Stdout; strings.Count(text, " routed") != 2 || strings.Count(text, "not routed") != 1 {
		t.Errorf("status prints:\n%s", text)
	}
	if text := c.Shardgate(t, "explain", databases.GVR().GroupResource().String()+"/db", "-n", namespace).Stdout; !strings.Contains(text, "no proxy of stable routes them") {
		t.Errorf("explain prints:\n%s", text)
	}

	for _, workload := range []string{"databases", "backups"} {
		apply(t, c, fmt.Sprintf(workloadOfSuite, workload, namespace))
	}
	c.EditRules(t, shardRules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Pods = []rules.OperatorPods{{Namespace: namespace, Selector: metav1.LabelSelector{MatchLabels: map[string]string{"suite": "data"}}}}
	})
	awaitProblems(t, c, name, "one entry of spec.pods selects both")
}

const workloadOfSuite = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, suite: data}}
    spec: {containers: [{name: manager, image: %[1]s}]}
`
