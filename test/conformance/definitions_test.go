package conformance_test

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// definition is a CRD of a test's own, as operators of several versions would apply it.
type definition struct{ harness.Kind }

func newDefinition() definition {
	return definition{harness.Kind{Group: harness.UniqueGroup(), Kind: "Gadget"}}
}

func (d definition) path() string {
	return "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + d.CRD().Name
}

func (d definition) with(fields ...string) *apiextensionsv1.CustomResourceDefinition {
	spec := apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{}}
	for _, field := range fields {
		spec.Properties[field] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}
	crd := d.CRD()
	crd.TypeMeta = metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"spec": spec}}
	return crd
}

func (d definition) checkFields(t *testing.T, f *fleet, want ...string) *apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	var stored apiextensionsv1.CustomResourceDefinition
	harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(d.CRD()), &stored))
	checkEqual(t, slices.Sorted(maps.Keys(stored.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties)), want...)
	return &stored
}

func TestAnOlderShardCannotUndoANewerOnesCRD(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	d := newDefinition()
	f.stable.expect(t, apply(d.path(), encode(d.with("a"))), http.StatusCreated)
	f.stable.expect(t, apply(d.path(), encode(d.with("a", "b"))), http.StatusOK)
	d.checkFields(t, f, "a", "b")
	f.canary.expect(t, apply(d.path(), encode(d.with("a", "new"))), http.StatusOK)

	const spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec"
	old := d.with("a", "b")
	for _, r := range []request{
		apply(d.path(), encode(old)),
		patch(d.path(), mergePatch, encode(old)),
		patch(d.path(), jsonPatch, `[{"op":"remove","path":"`+spec+`/properties/new"}]`),
		patch(d.path(), jsonPatch, `[{"op":"add","path":"`+spec+`/required","value":["a"]}]`),
		remove(d.path()),
	} {
		f.stable.expect(t, r, http.StatusOK)
	}
	harness.Eventually(t, "an update seems to succeed", func() error { // The API server is still writing the CRD's status.
		old.ResourceVersion = d.checkFields(t, f, "a", "new").ResourceVersion
		return f.stable.Client.Update(t.Context(), old.DeepCopy())
	})
	f.stable.expect(t, patch(d.path(), jsonPatch, `[{"op":"add","path":"/metadata/labels","value":{"harmless":"yes"}}]`), http.StatusOK)
	if stored := d.checkFields(t, f, "a", "new"); stored.Generation != 3 || stored.DeletionTimestamp != nil || stored.Labels["harmless"] != "yes" {
		t.Errorf("the CRD is %+v", stored.ObjectMeta)
	}

	t.Run("when the newer one stores another version", func(t *testing.T) {
		next := d.with("a", "new")
		next.Spec.Versions = append(next.Spec.Versions, next.Spec.Versions[0])
		next.Spec.Versions[0].Storage, next.Spec.Versions[1].Name = false, "v2"
		f.canary.expect(t, apply(d.path(), encode(next)), http.StatusOK)
		f.stable.expect(t, apply(d.path(), encode(d.with("a"))), http.StatusOK)
		d.checkFields(t, f, "a", "new")
	})

	// Both versions start at once, and the older one's write is held up after it has been found harmless.
	for name, exists := range map[string]bool{"a change": true, "a creation": false} {
		t.Run("when "+name+" crosses with the newer one's", func(t *testing.T) {
			d := newDefinition()
			if exists {
				f.InstallCRD(t, d.with("a"))
			}
			reached, release := relay.hold(t, func(r *http.Request) bool { return r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun") })
			answered := make(chan error)
			go func() { answered <- f.stable.answers(t.Context(), apply(d.path(), encode(d.with("a"))), http.StatusOK) }()
			reached()
			f.canary.do(t, apply(d.path(), encode(d.with("a", "new"))))
			release()
			harness.Check(t, <-answered)
			d.checkFields(t, f, "a", "new")
		})
	}
}

func TestAShardThatIsNotInUseHoldsNoCRDBack(t *testing.T) {
	t.Parallel()
	f, d := planFleet(t, sharedCluster(t)), newDefinition()
	f.stable = readyShard(t, f.LaunchProxy(t, f.rules, harness.Stable))
	f.stable.expect(t, apply(d.path(), encode(d.with("a", "b"))), http.StatusCreated)

	// The operator is upgraded in place, while the rules list a later shard that is empty.
	harness.Eventually(t, "the CRD is applied", func() error { // The API server is still writing the CRD's status.
		return f.stable.answers(t.Context(), apply(d.path(), encode(d.with("a", "c"))), http.StatusOK)
	})
	d.checkFields(t, f, "a", "c")

	// The first write of that shard is protected, however soon it comes.
	f.canary = readyShard(t, f.LaunchProxy(t, f.rules, harness.Canary))
	f.canary.expect(t, apply(d.path(), encode(d.with("a", "new"))), http.StatusOK)
	f.stable.expect(t, apply(d.path(), encode(d.with("a", "c"))), http.StatusOK)
	d.checkFields(t, f, "a", "new")
}
