// Package admission tests the routing of admission calls on a real API server, with the sample operator's webhooks.
// The API server always calls the proxy of one shard, the entry, so that the calls for the other take the extra hop.
package admission

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	stable = harness.Stable
	canary = harness.Canary
)

var versions = map[string]string{stable: "1.0.0", canary: "2.0.0"}

func TestMain(m *testing.M) {
	// Each shard's proxy has a user of its own, so that its writes can be told from the test's.
	harness.MainWith(m, controlplane.Options{Users: map[string][]string{stable: {"system:masters"}, canary: {"system:masters"}}})
}

// fleet is a ShardRules with a routing proxy in each shard. The namespace canary-* belongs to the canary.
type fleet struct {
	*harness.Cluster
	databases harness.Databases
	rules     string
	certDir   string
	caBundle  []byte
	shards    map[string]*shard
}

type shard struct {
	proxy *harness.Proxy
	// url is where the proxy takes admission calls, and webhookPort where it expects the operator's server.
	url, webhookPort string
	operator         *harness.Program
}

var toCanary = harness.NamespacesTo(canary, "canary-*")

func newFleet(t *testing.T, edits ...func(*rules.ShardRulesSpec)) *fleet {
	t.Helper()
	cluster := harness.Shared(t)
	cluster.Controller(t)
	f := &fleet{Cluster: cluster, databases: cluster.NewDatabases(t), certDir: t.TempDir(), shards: map[string]*shard{}}
	shardRules := f.databases.Rules()
	shardRules.Spec.Rules = []rules.Rule{toCanary}
	for _, edit := range edits {
		edit(&shardRules.Spec)
	}
	f.rules = shardRules.Name
	cluster.CreateRules(t, shardRules)
	f.rotateCertificate(t)
	for name := range versions {
		listen := "127.0.0.1:" + freePort(t)
		s := &shard{url: "https://" + listen, webhookPort: freePort(t)}
		s.proxy = cluster.LaunchProxy(t, f.rules, name, "--kubeconfig="+harness.Kubeconfig(t, cluster.User(name), ""),
			"--admission-name=databases", "--admission-listen="+listen, "--admission-advertise=127.0.0.1", "--admission-operator=127.0.0.1:"+s.webhookPort,
			"--admission-cert-file="+filepath.Join(f.certDir, "tls.crt"), "--admission-key-file="+filepath.Join(f.certDir, "tls.key"))
		f.shards[name] = s
	}
	for _, s := range f.shards {
		s.proxy.WaitReady(t)
	}
	return f
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := controlplane.FreePort(t.Context())
	harness.Check(t, err)
	return port
}

func (f *fleet) rotateCertificate(t *testing.T) {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(filepath.Join(f.certDir, "tls.crt"), certificate, 0o600))
	harness.Check(t, os.WriteFile(filepath.Join(f.certDir, "tls.key"), key, 0o600))
	f.caBundle = certificate
}

// startOperators starts the sample operator in each shard, and has the API server call its webhooks at the entry.
func (f *fleet) startOperators(t *testing.T, entry, reviewVersion string) {
	t.Helper()
	for name, s := range f.shards {
		s.operator = f.databases.LaunchOperator(t, s.proxy.Kubeconfig, versions[name], "--webhook-port="+s.webhookPort, "--webhook-cert-dir="+f.certDir)
	}
	for _, s := range f.shards {
		harness.WaitReconciling(t, s.operator)
	}
	f.register(t, entry, reviewVersion, f.databaseRule("databases", "databases/status"), "/validate", "/validate-name")
	f.Create(t, &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.rules},
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "default." + f.databases.Group, ClientConfig: f.clientConfig(entry, "/default"), Rules: f.databaseRule("databases"),
			AdmissionReviewVersions: []string{reviewVersion}, SideEffects: new(admissionregistrationv1.SideEffectClassNone),
		}},
	})
	probe := f.databases.New(f.Namespace(t, "canary"), "reserved")
	harness.Eventually(t, "the API server calls the webhooks", func() error {
		if err := f.Client.Create(t.Context(), probe.DeepCopy(), client.DryRunAll); err == nil || !strings.Contains(err.Error(), "reserves this name") {
			return fmt.Errorf("validation answers: %w", err)
		}
		other := f.databases.New(probe.GetNamespace(), "other")
		if err := f.Client.Create(t.Context(), other, client.DryRunAll); err != nil || tierOf(other) == "" {
			return fmt.Errorf("no default was set: %w", err)
		}
		return nil
	})
}

func (f *fleet) databaseRule(resources ...string) []admissionregistrationv1.RuleWithOperations {
	return []admissionregistrationv1.RuleWithOperations{{
		Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
		Rule:       admissionregistrationv1.Rule{APIGroups: []string{f.databases.Group}, APIVersions: []string{"v1"}, Resources: resources},
	}}
}

func (f *fleet) clientConfig(entry, path string) admissionregistrationv1.WebhookClientConfig {
	return admissionregistrationv1.WebhookClientConfig{URL: new(f.shards[entry].url + path), CABundle: f.caBundle}
}

// register adds validating webhooks that fail closed.
func (f *fleet) register(t *testing.T, entry, reviewVersion string, matches []admissionregistrationv1.RuleWithOperations, paths ...string) {
	t.Helper()
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.rules}}
	for _, path := range paths {
		configuration.Webhooks = append(configuration.Webhooks, admissionregistrationv1.ValidatingWebhook{
			Name: path[1:] + "." + f.databases.Group, ClientConfig: f.clientConfig(entry, path), Rules: matches, TimeoutSeconds: new(int32(30)),
			AdmissionReviewVersions: []string{reviewVersion}, SideEffects: new(admissionregistrationv1.SideEffectClassNone),
		})
	}
	f.Create(t, configuration)
}

// newDatabase creates a Database in a new namespace whose name starts with the shard's.
func (f *fleet) newDatabase(t *testing.T, shard string) *unstructured.Unstructured {
	t.Helper()
	database := f.databases.New(f.Namespace(t, shard), "orders")
	database.Object["spec"] = map[string]any{"replicas": int64(3)}
	f.Create(t, database)
	return database
}

func tierOf(database *unstructured.Unstructured) string {
	tier, _, _ := unstructured.NestedString(database.Object, "spec", "tier")
	return tier
}

// try sends a merge patch as a dry run, and returns the result.
func (f *fleet) try(t *testing.T, database *unstructured.Unstructured, patch string) (*unstructured.Unstructured, error) {
	result := database.DeepCopy()
	return result, f.Client.Patch(t.Context(), result, client.RawPatch(client.Merge.Type(), []byte(patch)), client.DryRunAll)
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

// post calls a proxy as the API server would, on a new connection.
func (f *fleet) post(t *testing.T, entry, path string, body []byte) (status int, answer string) {
	t.Helper()
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(f.caBundle)
	return send(t, &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}, f.shards[entry].url+path, body)
}

func send(t *testing.T, transport http.RoundTripper, url string, body []byte) (status int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(body))
	harness.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer of-the-api-server")
	response, err := transport.RoundTrip(request)
	harness.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return response.StatusCode, string(text)
}
