package conformance_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

func TestEachShardSeesOnlyItsOwnKopfPeers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	peering := harness.Kind{Group: "kopf.dev", Kind: "KopfPeering"}
	crd := peering.CRD()
	crd.Spec.Versions[0].Subresources = nil // This is how kopf defines it.
	harness.Check(t, client.IgnoreAlreadyExists(f.Client.Create(t.Context(), crd)))
	collection := "/apis/kopf.dev/v1/namespaces/" + f.namespace + "/kopfpeerings"
	harness.Eventually(t, "a peering can be created", func() error { return f.Client.Create(t.Context(), peering.New(f.namespace, "default")) })
	harness.Eventually(t, "the proxy serves it", func() error { return f.canary.answers(t.Context(), get(collection), http.StatusOK) })

	type object struct {
		Status map[string]struct{ Priority int }
	}
	peersIn := func(body []byte) []string {
		var read struct {
			object
			Items []object
		}
		harness.Check(t, json.Unmarshal(body, &read))
		return slices.Sorted(maps.Keys(append(read.Items, read.object)[0].Status))
	}
	announce := func(e *endpoint, identity, peer string) []string {
		return peersIn(e.expect(t, patch(collection+"/default", mergePatch, `{"status":{"`+identity+`":`+peer+`}}`), http.StatusOK).body)
	}
	const alive = `{"priority":0,"lifetime":60,"lastseen":"2030-01-01T00:00:00+00:00"}`
	changes := f.canary.watch(t, watchOf(collection))
	checkEqual(t, announce(f.stable.endpoint, "old-1", alive), "old-1")
	checkEqual(t, announce(f.canary.endpoint, "new", alive), "new")
	checkEqual(t, announce(f.stable.endpoint, "old-2", alive), "old-1", "old-2")
	checkEqual(t, announce(f.stable.endpoint, "old-1", "null"), "old-2")
	checkEqual(t, announce(f.direct, "freeze", `{"priority":666}`), "freeze", "new", "old-2")

	for _, path := range []string{collection, collection + "/default"} {
		checkEqual(t, peersIn(f.stable.read(t, get(path)).json), "freeze", "old-2")
		checkEqual(t, peersIn(f.canary.read(t, get(path)).json), "freeze", "new")
		checkEqual(t, f.canary.read(t, get(path).as(asTable)).names(), "default")
	}
	for _, want := range [][]string{nil, nil, {"new"}, {"new"}, {"new"}, {"freeze", "new"}} {
		checkEqual(t, peersIn(changes.next(t).json), want...)
	}
}
