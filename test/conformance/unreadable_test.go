package conformance_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func allow(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// The stable proxy may read the roots and nothing that they own. Each caller has one verb on one resource.
func TestWritesToAKindThatNobodyMayRead(t *testing.T) {
	t.Parallel()
	f := planFleet(t, sharedCluster(t))
	proxy := f.ServiceAccount(t, f.namespace, "proxy",
		allow("shardgate.dev", "*", "get", "list", "watch"), allow("coordination.k8s.io", "leases", "*"), allow(f.kind.Group, "*", "*"))
	f.start(t, "--kubeconfig="+harness.Kubeconfig(t, proxy, ""))
	f.pair(t)
	caller := func(t *testing.T, rule rbacv1.PolicyRule) *endpoint {
		// Both permissions come with one role, so the second shows when the first is in force.
		token := f.ServiceAccount(t, f.namespace, harness.UniqueName("caller"), rule, allow("", "limitranges", "list")).BearerToken
		direct := newEndpoint(t, controlplane.WithToken(f.Config, token))
		harness.Eventually(t, "the role is in force", func() error { return direct.answers(t.Context(), get(f.core("limitranges")), http.StatusOK) })
		return f.stable.withToken(t, token)
	}
	objects := func(t *testing.T) (own, hidden *corev1.ConfigMap) {
		own, hidden = f.configMap(harness.UniqueName("own"), "mine"), f.configMap(harness.UniqueName("hidden"), "theirs")
		f.Create(t, own, hidden)
		return own, hidden
	}

	t.Run("create", func(t *testing.T) {
		creator := caller(t, allow("", "configmaps", "create"))
		creator.expect(t, post(f.configMaps(), encode(f.configMap("created", "mine"))), http.StatusCreated)
		creator.refuses(t, post(f.configMaps(), encode(f.configMap("refused", "theirs"))), http.StatusConflict)

		own, hidden := objects(t)
		for _, name := range []string{own.Name, hidden.Name, "absent"} {
			creator.refuses(t, patch(f.configMaps(name), mergePatch, `{"data":{"a":"b"}}`), http.StatusForbidden)
			creator.refuses(t, remove(f.configMaps(name)), http.StatusForbidden)
		}
		f.checkUnchanged(t, own, hidden)
	})

	t.Run("patch", func(t *testing.T) {
		patcher := caller(t, allow("", "configmaps", "patch", "create"))
		own, hidden := objects(t)
		for _, r := range f.updates(t, own) {
			if r.method == http.MethodPatch {
				patcher.expect(t, r, http.StatusOK)
			}
		}
		checkEqual(t, []string{f.direct.read(t, get(f.configMaps(own.Name))).Data["applied"]}, "1")
		patcher.refuses(t, patch(f.configMaps(own.Name), mergePatch, f.linkTo("theirs")), http.StatusConflict)
		patcher.expect(t, apply(f.configMaps("applied"), encode(f.configMap("applied", "mine"))), http.StatusCreated)
		for _, r := range []request{
			patch(f.configMaps(hidden.Name), mergePatch, `{"data":{"a":"b"}}`),
			patch(f.configMaps(hidden.Name), mergePatch, f.linkTo("mine")),
			patch(f.configMaps(hidden.Name), jsonPatch, `[{"op":"remove","path":"/metadata/labels"}]`),
			apply(f.configMaps(hidden.Name), encode(f.configMap(hidden.Name, "mine"))),
			patch(f.configMaps("absent"), mergePatch, `{"data":{"a":"b"}}`),
		} {
			patcher.refuses(t, r, http.StatusNotFound)
		}
		f.checkUnchanged(t, hidden)
	})

	t.Run("update", func(t *testing.T) {
		updater := caller(t, allow("", "configmaps", "update"))
		own, hidden := objects(t)
		updater.expect(t, f.updates(t, own)[0], http.StatusOK)
		checkEqual(t, []string{f.direct.read(t, get(f.configMaps(own.Name))).Data["put"]}, "1")
		updater.refuses(t, f.updates(t, hidden)[0], http.StatusNotFound)
		// With the right to patch, the stored links show even if the update replaces them.
		caller(t, allow("", "configmaps", "update", "patch")).refuses(t, put(f.configMaps(hidden.Name), encode(f.configMap(hidden.Name, "mine"))), http.StatusNotFound)
		f.checkUnchanged(t, hidden)
	})

	t.Run("delete", func(t *testing.T) {
		deleter := caller(t, allow("", "configmaps", "delete"))
		own, hidden := objects(t)
		deleter.refuses(t, remove(f.configMaps(hidden.Name)), http.StatusNotFound)
		deleter.refuses(t, remove(f.configMaps(own.Name)).carrying(asJSON, `{"preconditions":{"uid":"another"}}`), http.StatusConflict)
		f.checkUnchanged(t, own, hidden)
		deleter.expect(t, remove(f.configMaps(own.Name)), http.StatusOK)
		f.direct.expect(t, get(f.configMaps(own.Name)), http.StatusNotFound)
		deleter.refuses(t, remove(f.configMaps(own.Name)), http.StatusNotFound)
	})

	t.Run("deletecollection", func(t *testing.T) {
		f.Create(t, &corev1.Secret{ObjectMeta: f.meta("own", "mine")}, &corev1.Secret{ObjectMeta: f.meta("hidden", "theirs")}, &corev1.Secret{ObjectMeta: f.meta("unselected", "")})
		caller(t, allow("", "secrets", "deletecollection")).expect(t, remove(f.core("secrets")).where("labelSelector="+f.kind.ChildLabel()), http.StatusOK)
		checkEqual(t, f.direct.read(t, get(f.core("secrets"))).names(), "hidden", "unselected")
	})

	t.Run("status", func(t *testing.T) {
		own, hidden := f.pod("own", "mine"), f.pod("hidden", "theirs")
		f.Create(t, own, hidden)
		reader, patcher := caller(t, allow("", "pods/status", "get")), caller(t, allow("", "pods/status", "patch"))
		for name, code := range map[string]int{"own": http.StatusOK, "hidden": http.StatusNotFound} {
			reader.expect(t, get(f.core("pods", name, "status")), code)
			patcher.expect(t, patch(f.core("pods", name, "status"), mergePatch, `{"status":{"phase":"Running"}}`), code)
		}
		f.checkUnchanged(t, hidden)
	})

	t.Run("token", func(t *testing.T) {
		f.Create(t, &corev1.ServiceAccount{ObjectMeta: f.meta("own", "mine")}, &corev1.ServiceAccount{ObjectMeta: f.meta("hidden", "theirs")})
		token := func(name string) request { return post(f.core("serviceaccounts", name, "token"), "{}") }
		requester := caller(t, allow("", "serviceaccounts/token", "create"))
		requester.expect(t, token("own"), http.StatusCreated)
		requester.refuses(t, token("absent"), http.StatusNotFound)
		caller(t, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"serviceaccounts", "serviceaccounts/token"}, Verbs: []string{"create", "patch"}}).
			refuses(t, token("hidden"), http.StatusNotFound)
	})

	t.Run("an extension server that ignores dry runs", func(t *testing.T) {
		var deletes atomic.Int32
		resources := http.NewServeMux()
		resources.HandleFunc("DELETE /readings/one", func(w http.ResponseWriter, r *http.Request) {
			deletes.Add(1)
			answerJSON(`{"kind":"Status","apiVersion":"v1","status":"Success"}`)(w, r)
		})
		group := harness.UniqueGroup()
		readings := f.aggregate(t, group, resources) + "/readings"
		caller(t, allow(group, "readings", "delete")).expect(t, remove(readings+"/one"), http.StatusOK)
		if count := deletes.Load(); count != 1 {
			t.Errorf("the server got %d deletes", count)
		}
	})
}
