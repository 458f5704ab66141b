// Package units_test shows, with the real controller and real proxies, that related roots stay together,
// that versions route them, and that a live ShardRules can be changed safely.
package units_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	stable = harness.Stable
	canary = harness.Canary
	held   = ""
	// moment is how long something that must not happen is given to happen.
	moment = 2 * time.Second
)

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

func TestMain(m *testing.M) { harness.Main(m) }

// fleet is a ShardRules with a proxy for each shard. Its rules give the namespace early to the canary.
type fleet struct {
	*harness.Cluster
	t           *testing.T
	name        string
	early, late string
	proxies     map[string][]*harness.Proxy
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	return &fleet{Cluster: c, t: t, early: c.Namespace(t, "early"), late: c.Namespace(t, "late"), proxies: map[string][]*harness.Proxy{}}
}

func (f *fleet) start(shardRules *rules.ShardRules) {
	f.t.Helper()
	f.name = shardRules.Name
	shardRules.Spec.Rules = append(shardRules.Spec.Rules, harness.NamespacesTo(canary, f.early))
	f.CreateRules(f.t, shardRules)
	f.addProxies()
}

func (f *fleet) addProxies() {
	f.t.Helper()
	launched := map[string]*harness.Proxy{stable: f.LaunchProxy(f.t, f.name, stable), canary: f.LaunchProxy(f.t, f.name, canary)}
	for shard, proxy := range launched {
		proxy.StandIn(f.t)
		f.proxies[shard] = append(f.proxies[shard], proxy)
	}
}

func (f *fleet) edit(edit func(*rules.ShardRulesSpec)) {
	f.t.Helper()
	f.EditRules(f.t, f.name, edit)
	f.WaitReady(f.t, f.name)
}

func (f *fleet) waitNotReady(parts ...string) rules.ShardRulesStatus {
	f.t.Helper()
	return f.WaitRules(f.t, f.name, fmt.Sprintf("is not ready for %q", parts), func(status rules.ShardRulesStatus) bool {
		ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
		return ready.Status == metav1.ConditionFalse && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(ready.Message, part) })
	}).Status
}

// create makes an object from the YAML of its other fields, in which $early and $late stand for those namespaces.
func (f *fleet) create(object *unstructured.Unstructured, fields string, owners ...*unstructured.Unstructured) *unstructured.Unstructured {
	f.t.Helper()
	created := &unstructured.Unstructured{Object: map[string]any{}}
	harness.Check(f.t, yaml.Unmarshal([]byte(f.expand("{"+fields+"}")), &created.Object))
	created.SetGroupVersionKind(object.GroupVersionKind())
	created.SetNamespace(object.GetNamespace())
	created.SetName(object.GetName())
	for _, owner := range owners {
		created.SetOwnerReferences(append(created.GetOwnerReferences(), harness.OwnedBy(owner)...))
	}
	f.Create(f.t, created)
	return created
}

func (f *fleet) expand(text string) string {
	return strings.NewReplacer("$early", f.early, "$late", f.late).Replace(text)
}

func (f *fleet) secret(namespace, name, labels string, owners ...*unstructured.Unstructured) *unstructured.Unstructured {
	f.t.Helper()
	return f.create(harness.Kind{Kind: "Secret"}.New(namespace, name), "metadata: {labels: {"+labels+"}}", owners...)
}

// access is what a proxy lets its operator do with an object.
type access string

const (
	hidden   access = "hidden"
	readOnly access = "read-only"
	writable access = "writable"
)

func (f *fleet) access(proxy *harness.Proxy, object *unstructured.Unstructured) (access, error) {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	if object.GetAPIVersion() != "v1" {
		resource = harness.Kind{Group: resource.Group, Kind: object.GetKind()}.GVR()
	}
	objects := proxy.Dynamic.Resource(resource).Namespace(object.GetNamespace())
	_, read := objects.Get(f.t.Context(), object.GetName(), metav1.GetOptions{})
	_, write := objects.Patch(f.t.Context(), object.GetName(), types.MergePatchType, []byte(`{"metadata":{"annotations":{"written":"yes"}}}`), metav1.PatchOptions{})
	switch {
	case apierrors.IsNotFound(read) && apierrors.IsNotFound(write):
		return hidden, nil
	case read == nil && apierrors.IsConflict(write):
		return readOnly, write
	case read == nil && write == nil:
		return writable, nil
	default:
		return "", fmt.Errorf("a get gives %w, and a patch %w", read, write)
	}
}

func (f *fleet) check(want map[string]access, objects []*unstructured.Unstructured) error {
	for shard, proxies := range f.proxies {
		for _, proxy := range proxies {
			for _, object := range objects {
				if got, why := f.access(proxy, object); got != want[shard] {
					return fmt.Errorf("%s %s is %s to %s, not %s (%w)", object.GetKind(), object.GetName(), got, shard, want[shard], why)
				}
			}
		}
	}
	return nil
}

func (f *fleet) expect(forStable, forCanary access, objects ...*unstructured.Unstructured) {
	f.t.Helper()
	harness.Eventually(f.t, "the shards' access", func() error { return f.check(map[string]access{stable: forStable, canary: forCanary}, objects) })
}

func only(shard string) map[string]access {
	want := map[string]access{stable: hidden, canary: hidden}
	want[shard] = writable
	return want
}

// has waits until one shard may write the objects, and no other sees them.
func (f *fleet) has(shard string, objects ...*unstructured.Unstructured) {
	f.t.Helper()
	f.expect(only(shard)[stable], only(shard)[canary], objects...)
}

// keeps fails the test if, in the next moment, a shard may not write the objects or another sees them.
func (f *fleet) keeps(shard string, objects ...*unstructured.Unstructured) {
	f.t.Helper()
	harness.Consistently(f.t, moment, shard+" keeps what it has", func() error { return f.check(only(shard), objects) })
}

// assigned returns the spec of a root's assignment, once a shard has it.
func (f *fleet) assigned(root client.Object, shard string) rules.ShardAssignmentSpec {
	f.t.Helper()
	return f.WaitShard(f.t, f.name, root, shard).Spec
}

// informer is an operator's cache of one resource.
type informer struct {
	t     *testing.T
	store cache.Store

	mu   sync.Mutex
	lost []string
}

func (f *fleet) inform(shard string, resource schema.GroupVersionResource, namespace string) *informer {
	f.t.Helper()
	shared := dynamicinformer.NewFilteredDynamicInformer(f.proxies[shard][0].Dynamic, resource, namespace, 0, nil, nil).Informer()
	i := &informer{t: f.t, store: shared.GetStore()}
	_, err := shared.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
		name, _ := cache.DeletionHandlingObjectToName(object)
		i.mu.Lock()
		defer i.mu.Unlock()
		i.lost = append(i.lost, name.Name)
	}})
	harness.Check(f.t, err)
	go shared.RunWithContext(f.t.Context())
	cache.WaitForCacheSync(f.t.Context().Done(), shared.HasSynced)
	return i
}

// holds waits until the cache has exactly these names, given in order.
func (i *informer) holds(want ...string) {
	i.t.Helper()
	harness.Eventually(i.t, fmt.Sprint("a cache holds ", want), func() error {
		var got []string
		for _, object := range i.store.List() {
			got = append(got, object.(client.Object).GetName())
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("it holds %v", got)
		}
		return nil
	})
}

func (i *informer) neverLost(name string) {
	i.t.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	if slices.Contains(i.lost, name) {
		i.t.Errorf("the operator was told that %s had been deleted", name)
	}
}
