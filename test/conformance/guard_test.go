package conformance_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// meetGuard tries to delete an object that its unit had before a move, until the refusal is the one that counts as the first.
func (s *shard) meetGuard(t *testing.T, path string) {
	t.Helper()
	harness.Eventually(t, "the guard has all its receipts", func() error {
		refusal := s.refuses(t, remove(path), http.StatusConflict)
		if checkMentions(t, refusal, "saw only a part"); strings.Contains(refusal, "when every watch") {
			return errors.New(refusal)
		}
		return nil
	})
}

// removeGuarded deletes such an object, which takes a refusal and then a retry.
func (s *shard) removeGuarded(t *testing.T, path string) {
	t.Helper()
	s.meetGuard(t, path)
	s.expect(t, remove(path), http.StatusOK)
}

func (f *fleet) password(name, root string) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: f.meta(name, root),
		Data: map[string][]byte{"password": []byte("original")},
	}
}

func TestTheGuardKeepsWhatAUnitHad(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	secret, kept := f.password("secret", "theirs"), f.password("kept", "theirs")
	pod, evicted, listed := f.pod("pod", "theirs"), f.pod("evicted", "theirs"), f.configMap("listed", "theirs")
	f.Create(t, secret, kept, pod, evicted, listed, f.configMap("changed", "theirs"))
	f.move(t, theirs, harness.Stable)

	t.Run("what is created after the move is free", func(t *testing.T) {
		f.stable.Create(t, f.password("new", "theirs"))
		f.stable.expect(t, patch(f.core("secrets", "new"), mergePatch, `{"stringData":{"password":"other"}}`), http.StatusOK)
		f.stable.expect(t, remove(f.core("secrets", "new")), http.StatusOK)
	})

	t.Run("a create that fails frees nothing", func(t *testing.T) {
		f.stable.expect(t, post(f.core("secrets"), encode(f.password("secret", "theirs"))), http.StatusConflict)
		f.stable.refuses(t, remove(f.core("secrets", "secret")), http.StatusConflict)
	})

	t.Run("a Secret loses no key, by any kind of write", func(t *testing.T) {
		path, replaced, emptied := f.core("secrets", "secret"), f.password("secret", "theirs"), f.password("secret", "theirs")
		replaced.Data["password"], emptied.Data = []byte("replacement"), nil
		for range 2 {
			for _, r := range []request{
				put(path, encode(replaced)),
				put(path, encode(emptied)),
				apply(path, encode(replaced)),
				patch(path, mergePatch, `{"stringData":{"password":"replacement"}}`),
				patch(path, strategicPatch, `{"data":{"password":null}}`),
				patch(path, jsonPatch, `[{"op":"move","from":"/data/password","path":"/data/old"}]`),
				remove(path),
				remove(path).where("dryRun=All").carrying(asJSON, "{}"), // With a body, the API server ignores the query.
				remove(f.core("secrets")),
			} {
				checkMentions(t, f.stable.refuses(t, r, http.StatusConflict), harness.Stable, f.namespace+"/theirs")
			}
			if err := f.stable.Client.Update(t.Context(), replaced); err == nil {
				t.Error("an update in protobuf is accepted")
			}
		}
		f.checkUnchanged(t, secret, kept)
		if log := f.stable.FullLog(); strings.Contains(log, "original") || strings.Contains(log, "replacement") {
			t.Errorf("a Secret is in the log: %s", log)
		}
	})

	t.Run("other changes are accepted at once", func(t *testing.T) {
		f.stable.expect(t, patch(f.core("secrets", "kept"), mergePatch, `{"metadata":{"labels":{"a":"b"}},"stringData":{"more":"x","password":"original"}}`), http.StatusOK)
		f.stable.expect(t, patch(f.configMaps("changed"), mergePatch, `{"data":{"a":"b"}}`), http.StatusOK)
	})

	t.Run("any other object goes at the second attempt", func(t *testing.T) {
		eviction := post(f.core("pods", "evicted", "eviction"), `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"evicted"}}`)
		f.stable.expect(t, remove(f.core("pods", "pod")).where("dryRun=All"), http.StatusOK) // which must not count as the first
		for _, r := range []request{remove(f.core("pods", "pod")), eviction, remove(f.configMaps()).where("fieldSelector=metadata.name%3Dlisted")} {
			f.stable.refuses(t, r, http.StatusConflict)
			if answer := f.stable.do(t, r); answer.code >= http.StatusMultipleChoices {
				t.Errorf("%s: the retry gets %d: %s", r, answer.code, answer.body)
			}
		}
	})

	if refused := f.stable.Metric(t, "shardgate_fenced_writes_total", harness.Labels{"reason": "guarded", "resource": "pods"}); refused != 2 {
		t.Errorf("the metric counts %v guarded writes to Pods, want 2", refused)
	}
}

// Each dry run shows in the audit log and calls admission webhooks. The fence needs one for the links, and the guard one for the data.
func TestTheFenceAndTheGuardShareADryRun(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	_, theirs := f.pair(t)
	secret, path := f.password("secret", "theirs"), f.core("secrets", "secret")
	f.Create(t, secret)
	f.move(t, theirs, harness.Stable)

	var dryRuns atomic.Int32
	relay.intercept.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == path && r.URL.Query().Has("dryRun") {
			dryRuns.Add(1)
		}
		return false
	}))
	relabel := func(operation string) request {
		return patch(path, jsonPatch, `[{"op":"add","path":"/metadata/labels","value":`+encode(secret.Labels)+`},`+operation+`]`)
	}
	checkMentions(t, f.stable.refuses(t, relabel(`{"op":"remove","path":"/data/password"}`), http.StatusConflict), "saw only a part")
	f.checkUnchanged(t, secret)
	f.stable.expect(t, relabel(`{"op":"add","path":"/data/more","value":"eA=="}`), http.StatusOK)
	if count := dryRuns.Load(); count != 2 {
		t.Errorf("two patches took %d dry runs, want one each", count)
	}

	// The Secret changes between the dry run and the guard's read of it, so the guard needs a dry run of its own.
	dryRuns.Store(0)
	relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != path || !r.URL.Query().Has("dryRun") || dryRuns.Add(1) > 1 {
			return false
		}
		relay.forward.ServeHTTP(unflushed{w}, r)
		if err := f.direct.answers(t.Context(), patch(path, mergePatch, `{"stringData":{"late":"x"}}`), http.StatusOK); err != nil {
			t.Error(err)
		}
		return true
	}))
	f.stable.expect(t, relabel(`{"op":"add","path":"/data/last","value":"eA=="}`), http.StatusOK)
	if count := dryRuns.Load(); count != 2 {
		t.Errorf("a patch that crossed with a change took %d dry runs, want 2", count)
	}
}

// unflushed keeps a small response back until its handler returns.
type unflushed struct{ http.ResponseWriter }

func TestANewRootGuardsOnlyChildrenThatWereThereFirst(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	restored := f.password("restored", "late")
	f.Create(t, restored)
	f.stable.watch(t, watchOf(f.core("secrets")).where(watchList)).initial(t)
	f.root(t, "late", f.stable)
	f.root(t, "fresh", f.stable)
	f.Create(t, f.password("made", "fresh"))

	f.stable.refuses(t, remove(f.core("secrets", "restored")), http.StatusConflict)
	f.checkUnchanged(t, restored)
	f.stable.expect(t, remove(f.core("secrets", "made")), http.StatusOK)
}
