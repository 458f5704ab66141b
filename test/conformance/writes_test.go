package conformance_test

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// updates are the ways to change a ConfigMap that exists, and keep its links.
func (f *fleet) updates(t *testing.T, object *corev1.ConfigMap) []request {
	path, changed := f.configMaps(object.Name), f.configMap(object.Name, "")
	changed.Labels, changed.OwnerReferences, changed.Data = object.Labels, object.OwnerReferences, map[string]string{"put": "1"}
	return []request{
		put(path, encode(changed)),
		put(path, "").carrying(asProtobuf, encodeProtobuf(t, changed)),
		patch(path, mergePatch, `{"data":{"merge":"1"}}`),
		patch(path, strategicPatch, `{"data":{"strategic":"1"}}`),
		patch(path, jsonPatch, `[{"op":"add","path":"/data","value":{"json":"1"}}]`),
		apply(path, "apiVersion: v1\nkind: ConfigMap\ndata: {applied: '1'}\n"),
	}
}

// checkWritable updates an object in every way, and deletes it.
func (f *fleet) checkWritable(t *testing.T, s *shard, object *corev1.ConfigMap) {
	t.Helper()
	for _, r := range f.updates(t, object) {
		s.expect(t, r, http.StatusOK)
	}
	if f.direct.read(t, get(f.configMaps(object.Name))).Data["applied"] == "" {
		t.Errorf("the writes to %s were not stored", object.Name)
	}
	s.expect(t, remove(f.configMaps(object.Name)), http.StatusOK)
	f.direct.expect(t, get(f.configMaps(object.Name)), http.StatusNotFound)
}

// checkRefused tries the same, and checks that nothing was written.
func (f *fleet) checkRefused(t *testing.T, s *shard, object *corev1.ConfigMap, updateCode, deleteCode int) {
	t.Helper()
	for _, r := range f.updates(t, object) {
		s.refuses(t, r, updateCode)
	}
	s.refuses(t, remove(f.configMaps(object.Name)), deleteCode)
	f.checkUnchanged(t, object)
}

// Each case has objects of its own, and follows a row of the design's table of writes.
func TestWrites(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Singletons = []rules.Singleton{{Resource: "configmaps", Name: "licence"}}
	})
	mine, theirs := f.pair(t)
	create := func(t *testing.T, name, root string) *corev1.ConfigMap {
		object := f.configMap(name, root)
		f.Create(t, object)
		return object
	}

	t.Run("own unit", func(t *testing.T) {
		object := f.configMap("own", "mine")
		f.stable.Create(t, object)
		f.checkWritable(t, f.stable, object)
		f.stable.expect(t, apply(f.configMaps("own"), encode(f.configMap("own", "mine"))), http.StatusCreated)
		f.stable.expect(t, patch(f.widgets("mine", "status"), mergePatch, `{"status":{"phase":"Ready"}}`), http.StatusOK)
	})

	t.Run("hidden", func(t *testing.T) {
		object := create(t, "hidden", "theirs")
		f.checkRefused(t, f.stable, object, http.StatusNotFound, http.StatusNotFound)
		// The stored object counts, whatever the body claims.
		for _, r := range []request{
			put(f.configMaps("hidden"), encode(f.configMap("hidden", "mine"))),
			patch(f.configMaps("hidden"), mergePatch, f.linkTo("mine")),
			apply(f.configMaps("hidden"), encode(f.configMap("hidden", "mine"))),
			put(f.widgets("theirs"), encode(theirs)),
			get(f.widgets("theirs", "status")),
			put(f.widgets("theirs", "status"), encode(theirs)),
			patch(f.widgets("theirs", "status"), mergePatch, `{"status":{"phase":"Stolen"}}`),
			remove(f.widgets("theirs")),
		} {
			f.stable.refuses(t, r, http.StatusNotFound)
		}
		f.checkUnchanged(t, object, theirs)
		if f.stable.Metric(t, "shardgate_fenced_writes_total", harness.Labels{"verb": "delete", "resource": "configmaps"}) == 0 {
			t.Error("the refusal was not counted")
		}
	})

	t.Run("new object of another shard's root", func(t *testing.T) {
		labelled, owned := f.configMap("new", "theirs"), f.configMap("new", "")
		owned.OwnerReferences = harness.OwnedBy(theirs)
		for _, object := range []*corev1.ConfigMap{labelled, owned} {
			for _, r := range []request{
				post(f.configMaps(), encode(object)),
				post(f.configMaps(), strings.Replace(encode(object), `"name":"new","namespace":"`+f.namespace+`"`, `"generateName":"new-"`, 1)),
				post(f.configMaps(), "").carrying(asProtobuf, encodeProtobuf(t, object)),
				post(f.configMaps(), "").carrying("application/yaml", "# YAML\n"+encode(object)),
				post(f.configMaps(), "").carrying("", encode(object)),
				apply(f.configMaps("new"), encode(object)),
			} {
				checkMentions(t, f.stable.refuses(t, r, http.StatusConflict), harness.Stable, f.namespace+"/theirs")
			}
		}
		f.direct.expect(t, get(f.configMaps("new")), http.StatusNotFound)
	})

	t.Run("relinking to another shard's root", func(t *testing.T) {
		object, path := create(t, "relinked", "mine"), f.configMaps("relinked")
		owners, label := encode(harness.OwnedBy(theirs)), strings.ReplaceAll(f.kind.ChildLabel(), "/", "~1")
		for _, r := range []request{
			put(path, encode(f.configMap("relinked", "theirs"))),
			apply(path, encode(f.configMap("relinked", "theirs"))),
			patch(path, mergePatch, f.linkTo("theirs")),
			patch(path, mergePatch, `{"metadata":{"ownerReferences":`+owners+`}}`),
			patch(path, strategicPatch, f.linkTo("theirs")),
			patch(path, strategicPatch, `{"metadata":{"ownerReferences":`+owners+`}}`),
			patch(path, jsonPatch, `[{"op":"replace","path":"/metadata/labels/`+label+`","value":"theirs"}]`),
			patch(path, jsonPatch, `[{"op":"add","path":"/metadata/ownerReferences","value":`+owners+`}]`),
		} {
			f.stable.refuses(t, r, http.StatusConflict)
		}
		f.checkUnchanged(t, object)
	})

	t.Run("adopting a shared object", func(t *testing.T) {
		create(t, "adopted", "")
		f.canary.expect(t, patch(f.configMaps("adopted"), mergePatch, f.linkTo("theirs")), http.StatusOK)
		f.stable.refuses(t, remove(f.configMaps("adopted")), http.StatusNotFound)
	})

	t.Run("split", func(t *testing.T) {
		object := f.configMap("split", "theirs")
		object.OwnerReferences = harness.OwnedBy(mine)
		f.Create(t, object)
		for _, s := range []*shard{f.stable, f.canary} {
			s.expect(t, get(f.configMaps("split")), http.StatusOK)
			f.checkRefused(t, s, object, http.StatusConflict, http.StatusNotFound)
		}
		f.WaitRules(t, f.rules, "reports the split", func(status rules.ShardRulesStatus) bool {
			return strings.Contains(strings.Join(status.Splits, "\n"), f.namespace+"/split")
		})
	})

	t.Run("orphan of a root that never was", func(t *testing.T) {
		object := create(t, "orphan", "never")
		f.checkRefused(t, f.canary, object, http.StatusConflict, http.StatusNotFound)
		f.checkWritable(t, f.stable, object)
	})

	t.Run("orphan of a deleted root", func(t *testing.T) {
		root, object := f.root(t, "theirs-deleted", f.canary), create(t, "left", "theirs-deleted")
		harness.Check(t, f.Client.Delete(t.Context(), root))
		harness.Eventually(t, "every shard sees the orphan", func() error { return f.stable.answers(t.Context(), get(f.configMaps("left")), http.StatusOK) })
		f.checkRefused(t, f.stable, object, http.StatusConflict, http.StatusNotFound)
		f.checkWritable(t, f.canary, object)
	})

	t.Run("a link to an absent root counts for nothing beside another", func(t *testing.T) {
		object := f.configMap("half", "never")
		object.OwnerReferences = harness.OwnedBy(theirs)
		f.Create(t, object)
		f.checkRefused(t, f.stable, object, http.StatusNotFound, http.StatusNotFound)
		f.checkWritable(t, f.canary, object)
	})

	t.Run("shared", func(t *testing.T) {
		for _, s := range []*shard{f.stable, f.canary} {
			object := f.configMap("shared", "")
			s.Create(t, object)
			f.checkWritable(t, s, object)
		}
	})

	t.Run("singleton", func(t *testing.T) {
		f.canary.expect(t, post(f.configMaps(), encode(f.configMap("licence", ""))), http.StatusCreated)
		f.direct.expect(t, get(f.configMaps("licence")), http.StatusNotFound)
		object := f.configMap("licence", "")
		f.stable.Create(t, object)
		for _, r := range append(f.updates(t, object),
			remove(f.configMaps("licence")),
			remove(f.configMaps("licence")).carrying(asJSON, `{"propagationPolicy":"Background"}`),
			remove(f.configMaps()).where("fieldSelector=metadata.name%3Dlicence"),
		) {
			f.canary.expect(t, r, http.StatusOK)
		}
		f.checkUnchanged(t, object)
		f.checkWritable(t, f.stable, object)
	})

	t.Run("deletecollection", func(t *testing.T) {
		for name, root := range map[string]string{"mine": "mine", "theirs": "theirs", "orphan": "never", "shared": "", "unselected": "mine"} {
			f.Create(t, &corev1.Secret{ObjectMeta: f.meta(name, root)})
		}
		left := func() []string { return f.direct.read(t, get(f.core("secrets"))).names() }
		f.canary.expect(t, remove(f.core("secrets")).where("labelSelector="+f.kind.ChildLabel()), http.StatusOK)
		checkEqual(t, left(), "mine", "orphan", "shared", "unselected")
		f.Create(t, &corev1.Secret{ObjectMeta: f.meta("theirs", "theirs")})
		harness.Check(t, f.stable.Kube.CoreV1().Secrets(f.namespace).DeleteCollection(t.Context(),
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name!=unselected"}))
		checkEqual(t, left(), "theirs", "unselected")
	})

	t.Run("subresources and eviction", func(t *testing.T) {
		own, hidden := f.pod("own", "mine"), f.pod("hidden", "theirs")
		f.Create(t, own, hidden)
		requests := func(name string) []step {
			pod := f.core("pods", name)
			return []step{
				{get(pod + "/status"), http.StatusOK},
				{patch(pod+"/ephemeralcontainers", strategicPatch, `{"spec":{"ephemeralContainers":[{"name":"debug","image":"example.com/debug"}]}}`), http.StatusOK},
				{post(pod+"/binding", `{"metadata":{"name":"`+name+`"},"target":{"name":"absent"}}`), http.StatusCreated},
				{patch(pod+"/status", mergePatch, `{"status":{"phase":"Running"}}`), http.StatusOK},
			}
		}
		evict := func(name string) request {
			return post(f.core("pods", name, "eviction"), `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"`+name+`"},"deleteOptions":{"gracePeriodSeconds":0}}`)
		}
		for _, step := range append(requests("hidden"), step{request: evict("hidden")}) {
			f.stable.refuses(t, step.request, http.StatusNotFound)
		}
		f.checkUnchanged(t, hidden)
		for _, step := range requests("own") {
			f.stable.expect(t, step.request, step.code)
		}

		budget := &policyv1.PodDisruptionBudget{
			ObjectMeta: f.meta("budget", ""),
			Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(5)), Selector: &metav1.LabelSelector{}},
		}
		f.Create(t, budget)
		f.stable.expect(t, evict("own"), http.StatusTooManyRequests)
		harness.Check(t, f.Client.Delete(t.Context(), budget))
		f.stable.expect(t, evict("own"), http.StatusCreated)
		checkEqual(t, f.direct.read(t, get(f.core("pods"))).names(), "hidden")
	})
}

func TestVisibleChildrenAreReadButNotWritten(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Children = rules.ChildrenVisible })
	f.pair(t)
	child := f.configMap("child", "theirs")
	f.Create(t, child)

	checkEqual(t, f.stable.read(t, get(f.configMaps())).names(), "child")
	checkEqual(t, f.stable.watch(t, watchOf(f.configMaps()).where(watchList)).initial(t), "child")
	checkEqual(t, f.stable.read(t, get(f.widgets())).names(), "mine")
	f.stable.expect(t, remove(f.configMaps()), http.StatusOK)
	f.checkRefused(t, f.stable, child, http.StatusConflict, http.StatusNotFound)
	f.checkWritable(t, f.canary, child)
}

// The fence has judged an object as the shard's own, and someone relinks it before the delete arrives.
func TestADeleteIsJudgedAgainIfItsObjectChanged(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	f.pair(t)
	for name, race := range map[string]struct {
		patch string
		code  int
	}{"relinked": {f.linkTo("theirs"), http.StatusNotFound}, "only-changed": {`{"data":{"a":"b"}}`, http.StatusOK}} {
		object := f.configMap(name, "mine")
		f.Create(t, object)
		reached, release := relay.hold(t, func(r *http.Request) bool { return r.Method == http.MethodDelete })
		answered := make(chan error, 1)
		go func() { answered <- f.stable.answers(t.Context(), remove(f.configMaps(name)), race.code) }()
		reached()
		f.Patch(t, object, race.patch)
		release()
		harness.Check(t, <-answered)
		if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); (err == nil) != (race.code != http.StatusOK) {
			t.Errorf("%s: afterwards a get gives %v", name, err)
		}
	}
}
