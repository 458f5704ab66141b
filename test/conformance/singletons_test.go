package conformance_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestAShardReadsBackItsWritesToASingleton(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Singletons = []rules.Singleton{{Resource: "configmaps", Name: "licence"}}
	})
	mine := f.root(t, "mine", f.stable)
	f.Create(t, f.configMap("other", ""))
	path := f.configMaps("licence")
	factory := informers.NewSharedInformerFactoryWithOptions(f.canary.Kube, 0, informers.WithNamespace(f.namespace))
	cached := factory.Core().V1().ConfigMaps().Lister().ConfigMaps(f.namespace)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())

	// reads checks every way in which the canary can read the singleton. With no keys it must be absent.
	reads := func(keys ...string) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("the informer has ", keys), func() error {
			object, err := cached.Get("licence")
			if (err == nil) != (len(keys) > 0) || err == nil && !slices.Equal(slices.Sorted(maps.Keys(object.Data)), keys) {
				return fmt.Errorf("it has %v", object)
			}
			return nil
		})
		names := []string{"licence", "other"}
		if len(keys) == 0 {
			names = names[1:]
			f.canary.refuses(t, get(path), http.StatusNotFound)
		}
		for _, accept := range []string{asJSON, asProtobuf} {
			list := f.canary.read(t, get(f.configMaps()).as(accept))
			checkEqual(t, sorted(list.names()), names...)
			checkEqual(t, sorted(f.canary.read(t, get(f.configMaps()).as(accept+metadataListOnly)).names()), names...)
			checkEqual(t, f.canary.watch(t, watchOf(f.configMaps()).where(watchList).as(accept)).initial(t), names...)
			if len(keys) > 0 {
				checkEqual(t, slices.Sorted(maps.Keys(list.Items[slices.Index(list.names(), "licence")].Data)), keys...)
				checkEqual(t, slices.Sorted(maps.Keys(f.canary.read(t, get(path).as(accept)).Data)), keys...)
			}
		}
		checkEqual(t, f.canary.read(t, get(f.configMaps()).where("labelSelector=unused")).names())
	}
	licence := func(key string) *corev1.ConfigMap {
		object := f.configMap("licence", "")
		object.Data = map[string]string{key: "1"}
		return object
	}

	// Nothing is stored yet. Each write builds on the one before.
	f.canary.expect(t, post(f.configMaps(), encode(licence("tried"))).where("dryRun=All"), http.StatusCreated)
	reads()
	f.canary.Create(t, licence("created"))
	reads("created")
	f.canary.refuses(t, post(f.configMaps(), encode(licence("again"))), http.StatusConflict)
	fromCache, err := cached.Get("licence")
	harness.Check(t, err)
	fromCache = fromCache.DeepCopy()
	fromCache.Data = licence("a").Data
	_, err = f.canary.Kube.CoreV1().ConfigMaps(f.namespace).Update(t.Context(), fromCache, metav1.UpdateOptions{})
	harness.Check(t, err)
	f.canary.expect(t, patch(path, mergePatch, `{"data":{"b":"1"}}`), http.StatusOK)
	f.canary.expect(t, patch(path, strategicPatch, `{"data":{"c":"1"}}`), http.StatusOK)
	f.canary.expect(t, patch(path, jsonPatch, `[{"op":"add","path":"/data/d","value":"1"}]`), http.StatusOK)
	f.canary.expect(t, apply(path, encode(licence("e"))), http.StatusOK)
	reads("a", "b", "c", "d", "e")
	f.direct.expect(t, get(path), http.StatusNotFound)

	// A copy that the API server does not have holds up no move.
	harness.Check(t, f.ListRoots(t.Context(), f.rules, f.canary.Dynamic))
	f.move(t, mine, harness.Canary)

	// A caller that may only read changes nothing.
	reader := f.canary.withToken(t, f.ServiceAccount(t, f.namespace, "reader", readConfigMaps).BearerToken)
	reader.refuses(t, remove(path), http.StatusForbidden)
	reads("a", "b", "c", "d", "e")

	// What the default shard stores takes over, until the canary writes again.
	stored := licence("stored")
	f.stable.Create(t, stored)
	reads("stored")
	f.canary.expect(t, patch(path, mergePatch, `{"data":{"patched":"1"}}`), http.StatusOK)
	reads("patched", "stored")
	f.canary.expect(t, remove(path), http.StatusOK)
	reads()
	f.canary.Create(t, licence("anew"))
	reads("anew")
	f.checkUnchanged(t, stored)

	// A write that changes nothing causes no event, or an operator that writes on each event would never rest.
	changes := f.canary.watch(t, watchOf(f.configMaps()).where(watchList))
	changes.initial(t)
	f.canary.expect(t, put(path, encode(licence("anew"))), http.StatusOK)
	f.Create(t, f.configMap("next", ""))
	changes.expect(t, "ADDED next")
	f.direct.expect(t, remove(f.configMaps("next")), http.StatusOK)
	f.canary.checkNoRelist(t)

	// A shard that becomes the default must see what is really stored, or it would never write.
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.DefaultShard = harness.Canary })
	reads("stored")
}
