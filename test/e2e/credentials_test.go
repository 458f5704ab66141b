package e2e

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

// The proxy's own credentials are an administrator's here, so any use of them for a caller would show.
func TestACallerGainsNothingFromTheProxy(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	widgets := cluster.NewKind(t, "Widget")
	namespace := cluster.Namespace(t, "credentials")
	shardRules := harness.NewRules(widgets.Root())
	shardRules.Spec.Rules = append(shardRules.Spec.Rules, harness.NamespacesTo(canary, namespace))
	shardRules.Spec.Rules[0].Match.Names = []string{"theirs"}
	s := startSharded(t, cluster, shardRules)
	for name, shard := range map[string]string{"ours": stable, "theirs": canary} {
		root := widgets.New(namespace, name)
		s.Create(t, root, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{widgets.ChildLabel(): name}},
			StringData: map[string]string{"password": "hunter2"},
		})
		s.WaitShard(t, s.rules, root, shard)
	}
	reader := s.ServiceAccount(t, namespace, "reader", rbacv1.PolicyRule{
		APIGroups: []string{widgets.Group}, Resources: []string{widgets.GVR().Resource}, Verbs: []string{"get", "list"},
	})
	proxy := s.proxies[stable]
	secrets := "/api/v1/namespaces/" + namespace + "/secrets"
	roots := "/apis/" + widgets.GVR().GroupVersion().String() + "/namespaces/" + namespace + "/widgets"

	// An object of this shard, of another and of none all get the same answer, so a caller cannot tell them apart.
	requests := []request{
		{http.MethodGet, secrets, ""},
		{http.MethodGet, secrets + "?watch=true&timeoutSeconds=1", ""},
		{http.MethodDelete, secrets, ""},
		{http.MethodPost, secrets, `{"metadata": {"name": "new"}}`},
		{http.MethodPost, secrets, `{"metadata": {"name": "new", "labels": {"` + widgets.ChildLabel() + `": "theirs"}}}`},
	}
	for _, name := range []string{"ours", "theirs", "absent"} {
		requests = append(requests,
			request{http.MethodGet, secrets + "/" + name, ""},
			request{http.MethodDelete, secrets + "/" + name, ""},
			request{http.MethodPatch, secrets + "/" + name, `{"stringData": {"password": "changed"}}`},
			request{http.MethodPatch, roots + "/" + name, `{"spec": {"size": 2}}`},
		)
	}
	for _, caller := range []struct {
		name, token string
		want        int
	}{
		{"no token", "", http.StatusUnauthorized},
		{"a bad token", "not-a-token", http.StatusUnauthorized},
		{"a limited token", reader.BearerToken, http.StatusForbidden},
	} {
		for _, r := range requests {
			if code, body := r.send(t, controlplane.WithToken(proxy.Config, caller.token)); code != caller.want {
				t.Errorf("%s %s with %s: got %d, want %d: %s", r.method, r.path, caller.name, code, caller.want, body)
			}
		}
	}

	limited := controlplane.WithToken(proxy.Config, reader.BearerToken)
	harness.Eventually(t, "the limited token reads its shard's root", func() error {
		_, err := harness.NewClients(t, limited).Dynamic.Resource(widgets.GVR()).Namespace(namespace).Get(t.Context(), "ours", metav1.GetOptions{})
		return err
	})
	if code, body := (request{method: http.MethodGet, path: roots}).send(t, limited); code != http.StatusOK || strings.Contains(body, "theirs") {
		t.Errorf("the limited token's list got %d, want one without the other shard's root: %s", code, body)
	}
	if code, _ := (request{method: http.MethodGet, path: secrets + "/ours"}).send(t, proxy.Config); code != http.StatusOK {
		t.Errorf("the proxy's own token got %d for its Secret", code)
	}
	if code, _ := (request{method: http.MethodGet, path: secrets}).send(t, controlplane.WithToken(s.Config, proxy.Config.BearerToken)); code != http.StatusUnauthorized {
		t.Errorf("the API server answers the proxy's token with %d, want it to be of no use there", code)
	}

	if writes := s.writes(t, namespace); len(writes) > 0 {
		t.Errorf("the proxy wrote for a caller: %s %s", writes[0].Verb, writes[0].RequestURI)
	}
	for _, secret := range []string{"hunter2", "not-a-token", reader.BearerToken, proxy.Config.BearerToken, s.User(stable).BearerToken} {
		if strings.Contains(proxy.Log(), secret) {
			t.Errorf("the proxy logged a token or a password")
		}
	}
	kubeconfig, err := os.Stat(proxy.Kubeconfig)
	harness.Check(t, err)
	if mode := kubeconfig.Mode().Perm(); mode != 0o600 {
		t.Errorf("the kubeconfig has mode %o, want 600", mode)
	}
}

type request struct{ method, path, body string }

func (r request) send(t *testing.T, config *rest.Config) (code int, body string) {
	t.Helper()
	httpClient, err := rest.HTTPClientFor(config)
	harness.Check(t, err)
	outgoing, err := http.NewRequestWithContext(t.Context(), r.method, config.Host+r.path, strings.NewReader(r.body))
	harness.Check(t, err)
	outgoing.Header.Set("Content-Type", "application/json")
	if r.method == http.MethodPatch {
		outgoing.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := httpClient.Do(outgoing)
	harness.Check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return response.StatusCode, string(answer)
}
