package compatibility

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// The names are spelled out, because the code's constants could change along with a break.
const (
	shardLabel       = "shardgate.dev/shard"
	reportAnnotation = "shardgate.dev/report"
)

// storedObjects returns Shardgate's custom resources as the API server has them, by kind and name.
func (in *installation) storedObjects(t *testing.T) map[string]*unstructured.Unstructured {
	t.Helper()
	objects := map[string]*unstructured.Unstructured{}
	for _, kind := range []string{"ShardRules", "ShardRollout", "ShardAssignment"} {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(rules.GroupVersion.WithKind(kind + "List"))
		harness.Check(t, in.Client.List(t.Context(), &list))
		if len(list.Items) == 0 {
			t.Fatalf("no %s is stored", kind)
		}
		for _, object := range list.Items {
			objects[kind+"/"+object.GetName()] = &object
		}
	}
	return objects
}

// expectStoredOpensWhole reads each stored object and Lease report with this checkout's types, and writes it out again.
// Nothing that was stored may be lost or changed on the way.
func (in *installation) expectStoredOpensWhole(t *testing.T) {
	t.Helper()
	for name, object := range in.storedObjects(t) {
		typed, err := in.Client.Scheme().New(object.GroupVersionKind())
		harness.Check(t, err)
		harness.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true))
		stored, err := json.Marshal(object)
		harness.Check(t, err)
		again, err := json.Marshal(typed)
		harness.Check(t, err)
		expectKept(t, name, stored, again)
	}
	for shard := range versions {
		lease := in.proxyLease(t, shard)
		report, err := proxylease.Read(lease)
		harness.Check(t, err)
		var again coordinationv1.Lease
		harness.Check(t, report.Write(&again))
		expectKept(t, "the report of "+shard, []byte(lease.Annotations[reportAnnotation]), []byte(again.Annotations[reportAnnotation]))
	}
}

// expectKept compares two JSON documents. The second may have more fields than the first.
func expectKept(t *testing.T, what string, stored, again []byte) {
	t.Helper()
	var before, after map[string]any
	harness.Check(t, json.Unmarshal(stored, &before))
	harness.Check(t, json.Unmarshal(again, &after))
	addedField := func(path cmp.Path) bool {
		field, isField := path.Last().(cmp.MapIndex)
		if !isField {
			return false
		}
		old, _ := field.Values()
		return !old.IsValid()
	}
	if diff := cmp.Diff(before, after, cmp.FilterPath(addedField, cmp.Ignore())); diff != "" {
		t.Errorf("%s does not open whole (-stored +read):\n%s", what, diff)
	}
}

func (in *installation) proxyLease(t *testing.T, shard string) *coordinationv1.Lease {
	t.Helper()
	var leases coordinationv1.LeaseList
	harness.Check(t, in.Client.List(t.Context(), &leases, client.InNamespace(harness.SystemNamespace), client.MatchingLabels{shardLabel: shard}))
	if len(leases.Items) != 1 {
		t.Fatalf("shard %s has %d proxy Leases, want 1", shard, len(leases.Items))
	}
	return &leases.Items[0]
}

// storedWatch is an entry of a proxy's .watches file, in format 1.
type storedWatch struct{ Group, Resource, Namespace, Labels, Fields string }

func storedWatches(t *testing.T, proxy *harness.Proxy) sets.Set[storedWatch] {
	t.Helper()
	content, err := os.ReadFile(proxy.Kubeconfig + ".watches")
	harness.Check(t, err)
	var file struct{ State []storedWatch }
	harness.Check(t, json.Unmarshal(content, &file))
	return sets.New(file.State...)
}
