package conformance_test

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// fleet is one test's own kind, namespace, rules and proxies. Tests look through the stable proxy, so
// a root named theirs* is the canary's, one named held* is held, and any other is "mine".
//
// A watch that has closed holds up moves for some seconds, and their guards for two minutes. So tests
// leave watches open unless they resume them.
type fleet struct {
	*harness.Cluster
	kind           harness.Kind
	rules          string
	namespace      string
	direct         *endpoint
	stable, canary *shard
}

// shard is a proxy, with an endpoint for requests that no client library would make.
type shard struct {
	*harness.Proxy
	*endpoint
}

type rulesEdit func(*rules.ShardRulesSpec)

func newFleet(t *testing.T, edits ...rulesEdit) *fleet {
	t.Helper()
	f := planFleet(t, sharedCluster(t), edits...)
	f.start(t)
	return f
}

func sharedCluster(t *testing.T) *harness.Cluster {
	t.Helper()
	cluster := harness.Shared(t)
	cluster.Controller(t)
	return cluster
}

// planFleet is newFleet without the proxies, on a cluster that has a controller.
func planFleet(t *testing.T, cluster *harness.Cluster, edits ...rulesEdit) *fleet {
	t.Helper()
	f := &fleet{Cluster: cluster, kind: cluster.NewKind(t, "Widget"), namespace: cluster.Namespace(t, "tenant"), direct: newEndpoint(t, cluster.Config)}
	shardRules := harness.NewRules(f.kind.Root())
	shardRules.Spec.Rules = []rules.Rule{
		{Name: "theirs", Match: rules.Match{Names: []string{"theirs*"}}, Shard: harness.Canary},
		{Name: "held", Match: rules.Match{Names: []string{"held*"}}, Hold: true},
	}
	for _, edit := range edits {
		edit(&shardRules.Spec)
	}
	cluster.CreateRules(t, shardRules)
	f.rules = shardRules.Name
	return f
}

// start starts both proxies. The flags are the stable one's.
func (f *fleet) start(t *testing.T, flags ...string) {
	t.Helper()
	stable, canary := f.LaunchProxy(t, f.rules, harness.Stable, flags...), f.LaunchProxy(t, f.rules, harness.Canary)
	f.stable, f.canary = readyShard(t, stable), readyShard(t, canary)
}

func readyShard(t *testing.T, proxy *harness.Proxy) *shard {
	t.Helper()
	proxy.StandIn(t)
	return &shard{proxy, newEndpoint(t, proxy.Config)}
}

// root creates a root, and waits until its shard may write it.
func (f *fleet) root(t *testing.T, name string, owner *shard) *unstructured.Unstructured {
	t.Helper()
	root := f.kind.New(f.namespace, name)
	f.Create(t, root)
	owner.waitOpen(t, root)
	return root
}

// pair creates a root in each shard, and waits until both proxies know of both.
func (f *fleet) pair(t *testing.T) (mine, theirs *unstructured.Unstructured) {
	t.Helper()
	mine, theirs = f.kind.New(f.namespace, "mine"), f.kind.New(f.namespace, "theirs")
	f.Create(t, mine, theirs)
	f.stable.waitOpen(t, mine)
	f.canary.waitOpen(t, theirs)
	f.stable.waitKnows(t, theirs, harness.Canary)
	f.canary.waitKnows(t, mine, harness.Stable)
	return mine, theirs
}

// route edits the rules, so that no object changes, and does not wait.
func (f *fleet) route(t *testing.T, root client.Object, to string) {
	t.Helper()
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		rule := rules.Rule{Name: harness.UniqueName("move"), Match: rules.Match{Names: []string{root.GetName()}}, Shard: to}
		spec.Rules = slices.Insert(spec.Rules, 0, rule)
	})
}

// move routes a root, and waits until its new shard may write it.
func (f *fleet) move(t *testing.T, root client.Object, to string) {
	t.Helper()
	f.route(t, root, to)
	f.WaitShard(t, f.rules, root, to)
	f.shard(to).waitOpen(t, root)
}

func (f *fleet) shard(name string) *shard {
	return map[string]*shard{harness.Stable: f.stable, harness.Canary: f.canary}[name]
}

// probe asks the fence, with a write that changes nothing.
func (s *shard) probe(t *testing.T, object client.Object) error {
	return s.Client.Patch(t.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(client.Merge.Type(), []byte("{}")))
}

func (s *shard) waitOpen(t *testing.T, object client.Object) {
	t.Helper()
	harness.Eventually(t, "the fence of "+object.GetName()+" is open", func() error { return s.probe(t, object) })
}

// waitKnows waits until the proxy's refusal says which other shard has a root.
func (s *shard) waitKnows(t *testing.T, root client.Object, other string) {
	t.Helper()
	harness.Eventually(t, "the proxy knows who has "+root.GetName(), func() error {
		if refusal := fmt.Sprint(s.probe(t, root)); !strings.Contains(refusal, fmt.Sprintf("is in shard %q", other)) {
			return errors.New(refusal)
		}
		return nil
	})
}

// meta links an object by label to a root, or to none if root is empty.
func (f *fleet) meta(name, root string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: f.namespace, Name: name, Labels: map[string]string{}}
	if root != "" {
		meta.Labels[f.kind.ChildLabel()] = root
	}
	return meta
}

func (f *fleet) configMap(name, root string) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: f.meta(name, root)}
}

func (f *fleet) pod(name, root string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: f.meta(name, root),
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example.com/main"}}},
	}
}

// linkTo is a merge patch that links an object to a root by label.
func (f *fleet) linkTo(root string) string {
	return `{"metadata":{"labels":{"` + f.kind.ChildLabel() + `":"` + root + `"}}}`
}

// touch changes an object directly.
func (f *fleet) touch(t *testing.T, object client.Object) {
	t.Helper()
	f.Patch(t, object, `{"metadata":{"annotations":{"touched":"`+harness.UniqueName("at")+`"}}}`)
}

// core is the path of a core resource in the fleet's namespace, and of what lies below it.
func (f *fleet) core(segments ...string) string {
	return path.Join(append([]string{"/api/v1/namespaces", f.namespace}, segments...)...)
}

func (f *fleet) configMaps(segments ...string) string {
	return f.core(append([]string{"configmaps"}, segments...)...)
}

func (f *fleet) widgets(segments ...string) string {
	return path.Join(append([]string{"/apis", f.kind.Group, "v1/namespaces", f.namespace, "widgets"}, segments...)...)
}

func (f *fleet) leases(segments ...string) string {
	return path.Join(append([]string{"/apis/coordination.k8s.io/v1/namespaces", f.namespace, "leases"}, segments...)...)
}

// checkUnchanged fails if an object has been written or deleted since it was read.
func (f *fleet) checkUnchanged(t *testing.T, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		now := object.DeepCopyObject().(client.Object)
		harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(object), now))
		if now.GetResourceVersion() != object.GetResourceVersion() {
			t.Errorf("%s was written: %+v", object.GetName(), now)
		}
	}
}

func (s *shard) checkNoRelist(t *testing.T) {
	t.Helper()
	if relists := s.Metric(t, "shardgate_forced_relists_total", nil); relists != 0 {
		t.Errorf("the proxy forced %v relists", relists)
	}
}

func checkEqual(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }
