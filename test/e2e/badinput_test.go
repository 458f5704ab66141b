package e2e

import (
	"os"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestProxyNamesWhatItCannotFind(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	cluster.Controller(t)
	shardRules := harness.NewRules(cluster.NewKind(t, "Widget").Root())
	cluster.CreateRules(t, shardRules)

	t.Run("rules", func(t *testing.T) {
		expectRefusal(t, cluster.LaunchProxy(t, "no-such-rules", stable), "no-such-rules", "--rules")
	})
	t.Run("shard", func(t *testing.T) {
		expectRefusal(t, cluster.LaunchProxy(t, shardRules.Name, "cannary"), "cannary", "--shard", stable, canary)
	})
	t.Run("API server", func(t *testing.T) {
		port, err := controlplane.FreePort(t.Context())
		harness.Check(t, err)
		closed := rest.CopyConfig(cluster.Config)
		closed.Host = "https://127.0.0.1:" + port
		proxy := cluster.LaunchProxy(t, shardRules.Name, stable, "--kubeconfig="+harness.Kubeconfig(t, closed, ""))
		expectRefusal(t, proxy, closed.Host, "--kubeconfig")
	})
	t.Run("CRDs", func(t *testing.T) {
		bare := harness.NewCluster(t, controlplane.Options{})
		expectRefusal(t, bare.LaunchProxy(t, shardRules.Name, stable), "CRD", "shardgate install")
	})
}

// expectRefusal checks that a proxy exits with one message, which has all of the words.
func expectRefusal(t *testing.T, proxy *harness.Proxy, words ...string) {
	t.Helper()
	if code := proxy.WaitExit(t); code != 1 {
		t.Errorf("the exit code is %d, want 1", code)
	}
	var messages []string
	for line := range strings.Lines(proxy.Log()) {
		if !strings.Contains(line, `"level":"INFO"`) {
			messages = append(messages, line)
		}
	}
	if len(messages) != 1 {
		t.Fatalf("got %d messages, want one", len(messages))
	}
	expectWords(t, messages[0], words...)
	if _, err := os.Stat(proxy.Kubeconfig); !os.IsNotExist(err) {
		t.Errorf("the kubeconfig of a proxy that was never ready gives %v, want it absent", err)
	}
}

func expectWords(t *testing.T, message string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(message, word) {
			t.Errorf("the message lacks %q: %s", word, message)
		}
	}
}

func TestInvalidRulesLeaveTheLastGoodConfigurationInForce(t *testing.T) {
	t.Parallel()
	f := startFleet(t, harness.NamespacesTo(canary, "canary-*"))
	ours, theirs := f.newDatabase(t, canary), f.newDatabase(t, stable)
	f.expectManaged(t, ours, canary, 1)
	f.expectManaged(t, theirs, stable, 1)
	checks := []func(string){f.guardPassword(t, ours), f.guardPassword(t, theirs)}

	// Were any of this edit followed, the canary would lose its unit and its lease, and see the other shard's password.
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{{Name: "misspelt", Match: rules.Match{Expression: "self.spec.replicas >"}, Shard: canary}}
		spec.Roots[0].ChildLabels = nil
		spec.Leases = nil
	})
	invalid := f.WaitRules(t, f.rules, "is not Ready", func(status rules.ShardRulesStatus) bool {
		return meta.IsStatusConditionFalse(status.Conditions, "Ready")
	})
	expectWords(t, meta.FindStatusCondition(invalid.Status.Conditions, "Ready").Message, "expression", "Syntax error")

	f.proxies[canary].Stop(t)
	f.proxies[canary].Start(t)
	f.exercise(t, ours, canary)
	f.exercise(t, theirs, stable)
	for _, expectIntact := range checks {
		expectIntact("invalid rules and a restart")
	}
	f.expectWriters(t, ours.GetNamespace(), canary)
	f.expectWriters(t, theirs.GetNamespace(), stable)
	if _, err := f.proxies[canary].Kube.CoreV1().Secrets(theirs.GetNamespace()).Get(t.Context(), "orders-password", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the canary's get of the other shard's password gives %v, want NotFound", err)
	}
}
