package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMovesLeaveNoTraceAndReachOpenWatches(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	widgets := cluster.NewKind(t, "Widget")
	moving, staying := widgets.New(cluster.Namespace(t, "moving"), "moving"), widgets.New(cluster.Namespace(t, "staying"), "staying")
	moving.Object["unknown"] = map[string]any{"metadata": "not the object's"}
	cluster.Create(t, moving, staying)
	labelled := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: moving.GetNamespace(), Name: "labelled", Labels: map[string]string{widgets.ChildLabel(): moving.GetName()},
	}}
	owned := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: moving.GetNamespace(), Name: "owned", OwnerReferences: harness.OwnedBy(moving)}}
	cluster.Create(t, labelled, owned)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: moving.GetNamespace()}}
	before := resourceVersions(t, cluster, moving, staying, labelled, owned, namespace)

	s := startSharded(t, cluster, harness.NewRules(widgets.Root()))
	watches := map[string]watch.Interface{}
	for shard, want := range map[string][]string{stable: {"moving", "staying"}, canary: nil} {
		watches[shard] = listAndWatch(t, s.proxies[shard].Dynamic.Resource(widgets.GVR()), want)
	}

	for _, move := range []struct{ from, to string }{{stable, canary}, {canary, stable}} {
		s.Route(t, s.rules, harness.NamespacesTo(move.to, moving.GetNamespace()))
		expectEvent(t, watches[move.from], "DELETED moving")
		expectEvent(t, watches[move.to], "ADDED moving")
		seen := widgets.New("", "")
		harness.Check(t, s.proxies[move.to].Client.Get(t.Context(), client.ObjectKeyFromObject(moving), seen))
		if diff := cmp.Diff(moving.Object, seen.Object); diff != "" {
			t.Errorf("%s sees a different object (-stored +seen):\n%s", move.to, diff)
		}
	}

	if diff := cmp.Diff(before, resourceVersions(t, cluster, moving, staying, labelled, owned, namespace)); diff != "" {
		t.Errorf("users' objects were written (-before +after):\n%s", diff)
	}
	// Had the moves sent any event for the other root, it would come before this one.
	s.Patch(t, staying, `{"spec": {"size": 2}}`)
	expectEvent(t, watches[stable], "MODIFIED staying")
	s.expectNoRelist(t)
}

// listAndWatch waits until a list has the wanted names, and watches from there. Like any informer,
// the watch resumes when the proxy ends it. Unlike one, it fails if it would have to list again.
func listAndWatch(t *testing.T, resource dynamic.ResourceInterface, want []string) watch.Interface {
	t.Helper()
	var version string
	harness.Eventually(t, fmt.Sprint("the list has ", want), func() error {
		list, err := resource.List(t.Context(), metav1.ListOptions{})
		harness.Check(t, err)
		var names []string
		for _, item := range list.Items {
			names = append(names, item.GetName())
		}
		if version = list.GetResourceVersion(); !slices.Equal(names, want) {
			return fmt.Errorf("it has %v", names)
		}
		return nil
	})
	w, err := watchtools.NewRetryWatcherWithContext(t.Context(), version, &cache.ListWatch{WatchFuncWithContext: resource.Watch})
	harness.Check(t, err)
	return w
}

func resourceVersions(t *testing.T, cluster *harness.Cluster, objects ...client.Object) map[string]string {
	t.Helper()
	byName := map[string]string{}
	for _, object := range objects {
		harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		byName[object.GetName()] = object.GetResourceVersion()
	}
	return byName
}

func expectEvent(t *testing.T, w watch.Interface, want string) {
	t.Helper()
	if got := nextEvent(t, w); got != want {
		t.Fatalf("the next event is %s, want %s", got, want)
	}
}

func nextEvent(t *testing.T, w watch.Interface) string {
	t.Helper()
	select {
	case event := <-w.ResultChan():
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok {
			t.Fatalf("the watch ended with %+v", event)
		}
		return fmt.Sprint(event.Type, " ", object.GetName())
	case <-time.After(harness.Timeout):
		t.Fatal("no event came")
		return ""
	}
}
