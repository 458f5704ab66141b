package conformance_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

var (
	readConfigMaps = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}}
	doAnything     = rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}
)

func (s *shard) withToken(t *testing.T, token string) *endpoint {
	t.Helper()
	return newEndpoint(t, controlplane.WithToken(s.Config, token))
}

func TestCallersKeepTheirOwnPrivileges(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.pair(t)
	own, hidden := f.configMap("own", "mine"), f.configMap("hidden", "theirs")
	f.Create(t, own, hidden)
	token := f.ServiceAccount(t, f.namespace, "reader", readConfigMaps).BearerToken
	reader, impersonator := f.stable.withToken(t, token), *f.stable.config
	impersonator.Impersonate.UserName = "system:serviceaccount:" + f.namespace + ":reader"
	harness.Eventually(t, "the role is in force", func() error { return reader.answers(t.Context(), get(f.configMaps()), http.StatusOK) })

	// Own, hidden or absent, a caller that may not ask learns nothing.
	writes := []request{post(f.configMaps(), encode(f.configMap("new", "theirs"))), remove(f.configMaps())}
	for _, name := range []string{"own", "hidden", "absent"} {
		writes = append(writes, patch(f.configMaps(name), mergePatch, `{"data":{"a":"b"}}`), remove(f.configMaps(name)))
	}
	rootReads := []request{get(f.widgets()), watchOf(f.widgets()), watchOf(f.widgets()).from("1"), get(f.widgets("mine")), get(f.widgets("theirs", "status"))}

	for name, caller := range map[string]*endpoint{"another token": reader, "impersonation": newEndpoint(t, &impersonator)} {
		t.Run(name, func(t *testing.T) {
			checkEqual(t, caller.read(t, get(f.configMaps())).names(), "own")
			checkEqual(t, caller.watch(t, watchOf(f.configMaps()).where(watchList)).initial(t), "own")
			caller.refuses(t, get(f.configMaps("hidden")), http.StatusNotFound)
			for _, r := range append(rootReads, writes...) {
				caller.refuses(t, r, http.StatusForbidden)
			}
			review := caller.expect(t, post("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}"), http.StatusCreated)
			checkMentions(t, string(review.body), impersonator.Impersonate.UserName)
		})
	}
	t.Run("impersonation without the right to it", func(t *testing.T) {
		for _, r := range append(writes, get(f.configMaps()), get(f.configMaps("hidden"))) {
			reader.refuses(t, r.with("Impersonate-User", "admin").with("Impersonate-Group", "system:masters"), http.StatusForbidden)
		}
	})
	for name, token := range map[string]string{"no token": "", "a wrong token": "wrong"} {
		t.Run(name, func(t *testing.T) {
			caller := f.stable.withToken(t, token)
			for _, r := range append(rootReads, writes...) {
				caller.refuses(t, r, http.StatusUnauthorized)
			}
		})
	}
	f.checkUnchanged(t, own, hidden)
	if strings.Contains(f.stable.Log(), token) || strings.Contains(f.stable.Log(), f.stable.Config.BearerToken) {
		t.Error("a token is in the proxy's log")
	}
}

func TestTokenRotation(t *testing.T) {
	t.Parallel()
	f := planFleet(t, sharedCluster(t))
	oldToken, newToken := f.ServiceAccount(t, f.namespace, "old", doAnything).BearerToken, f.ServiceAccount(t, f.namespace, "new", doAnything).BearerToken
	config := controlplane.WithToken(f.Config, "")
	config.BearerTokenFile = filepath.Join(t.TempDir(), "token")
	harness.Check(t, os.WriteFile(config.BearerTokenFile, []byte(oldToken), 0o600))
	f.start(t, "--kubeconfig="+harness.Kubeconfig(t, config, ""))
	_, theirs := f.pair(t)
	f.Create(t, f.configMap("child", "theirs"))
	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, children.initial(t))
	f.stable.withToken(t, oldToken).expect(t, get(f.configMaps()), http.StatusOK)

	harness.Check(t, os.WriteFile(config.BearerTokenFile, []byte(newToken), 0o600))
	f.direct.expect(t, remove(f.core("serviceaccounts", "old")), http.StatusOK)
	revoked := newEndpoint(t, controlplane.WithToken(f.Config, oldToken))
	harness.Eventually(t, "the old token is rejected", func() error {
		f.stable.expect(t, get(f.widgets("mine")), http.StatusOK)
		return revoked.answers(t.Context(), get(f.configMaps()), http.StatusUnauthorized)
	})

	// The proxy's: not one request fails, and a watch from before the rotation still gets its moves.
	f.stable.expect(t, post(f.core("pods"), encode(f.pod("pod", "mine"))), http.StatusCreated)
	f.move(t, theirs, harness.Stable)
	children.expect(t, "ADDED child")

	// A caller's: the API server's word counts at once.
	f.stable.withToken(t, oldToken).refuses(t, get(f.configMaps()), http.StatusUnauthorized)
	(&shard{f.stable.Proxy, f.stable.withToken(t, newToken)}).removeGuarded(t, f.configMaps("child"))
}
