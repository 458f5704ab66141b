package preview

import (
	"context"
	"fmt"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/test/harness"
)

func serveOverlay(t *testing.T, config *rest.Config) (*rest.Config, *httptest.Server) {
	t.Helper()
	handler, err := overlay.New(config, overlay.Options{})
	harness.Check(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, QPS: -1}, server
}

const statefulSet = `{"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"name":"%s"},"spec":{"replicas":3,"selector":{"matchLabels":{"a":"b"}},
	"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"main","image":"one"}]}}}}`

// Each call is made on the API server in one namespace, and on an overlay in another.
func TestTheOverlayAnswersAsTheAPIServerDoes(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	const core, apps = "/api/v1/namespaces/NS", "/apis/apps/v1/namespaces/NS/statefulsets"
	databases := "/apis/" + f.Group + "/v1/namespaces/NS/databases"
	database := `{"apiVersion":"` + f.Group + `/v1","kind":"Database","metadata":{"name":"%s"},"spec":%s}`
	configMap := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"%s"},"data":%s}`
	stored := []call{
		{"POST", apps, "", fmt.Sprintf(statefulSet, "stored")},
		{"POST", databases, "", fmt.Sprintf(database, "stored", "{}")},
		{"PATCH", core + "/configmaps/stored?fieldManager=a", applyPatch, fmt.Sprintf(configMap, "stored", `{"old":"1"}`)},
	}
	calls := []call{{"POST", apps, "", fmt.Sprintf(statefulSet, "new")}, {"POST", databases, "", fmt.Sprintf(database, "new", "{}")}}
	for _, name := range []string{"stored", "new"} {
		set, db, cm := apps+"/"+name, databases+"/"+name, core+"/configmaps/"+name
		calls = append(calls, []call{
			{"POST", apps, "", fmt.Sprintf(statefulSet, name)},
			{"PATCH", set, mergePatch, `{"metadata":{"labels":{"c":"d"}}}`},
			{"PATCH", set, strategicPatch, `{"spec":{"template":{"spec":{"containers":[{"name":"side","image":"two"}]}}}}`},
			{"PATCH", set, jsonPatch, `[{"op":"test","path":"/spec/replicas","value":4}]`},
			{"PATCH", set, mergePatch, `{"spec":{"replicas":-1}}`},
			{"PATCH", set, mergePatch, `{"metadata":{"resourceVersion":"1"}}`},
			{"PATCH", set + "/status", mergePatch, `{"spec":{"replicas":9},"status":{"replicas":2}}`},
			{"PATCH", set + "/scale", mergePatch, `{"spec":{"replicas":5}}`},
			{"PATCH", set + "?dryRun=All", mergePatch, `{"spec":{"replicas":7}}`},
			{"GET", set, "", ""},
			{"GET", apps + "?labelSelector=c%3Dd", "", ""},
			{"DELETE", set, "", `{"preconditions":{"uid":"other"}}`},
			{"DELETE", set, "", ""},
			{"GET", set, "", ""},
			{"POST", apps, "", fmt.Sprintf(statefulSet, name)},
			{"PATCH", db, mergePatch, `{"metadata":{"finalizers":["example.com/keep"]},"spec":{"tier":"gold"},"status":{"a":1}}`},
			{"PATCH", db + "/status", mergePatch, `{"status":{"b":2}}`},
			{"PATCH", db + "?fieldManager=a", applyPatch, fmt.Sprintf(database, name, `{"replicas":2}`)},
			{"DELETE", db, "", ""},
			{"GET", db, "", ""},
			{"PATCH", db, mergePatch, `{"metadata":{"finalizers":null}}`},
			{"GET", db, "", ""},
			{"PATCH", cm + "?fieldManager=a", applyPatch, fmt.Sprintf(configMap, name, `{"x":"1","y":"1"}`)},
			{"PATCH", cm + "?fieldManager=b", applyPatch, fmt.Sprintf(configMap, name, `{"x":"2"}`)},
			{"PATCH", cm + "?fieldManager=b&force=true", applyPatch, fmt.Sprintf(configMap, name, `{"x":"2"}`)},
			{"PATCH", cm + "?fieldManager=a", applyPatch, fmt.Sprintf(configMap, name, `{"z":"1"}`)},
			{"GET", core + "/configmaps?fieldSelector=metadata.name%3D" + name, "", ""},
		}...)
	}
	calls = append(calls, call{"DELETE", core + "/configmaps", "", ""}, call{"GET", core + "/configmaps", "", ""}, call{"GET", apps, "", ""})

	answers := func(config *rest.Config) (lines []string) {
		namespace := f.Namespace(t, "calls")
		for i, c := range slices.Concat(stored, calls) {
			to, asked := config, fmt.Sprint(c)
			if i < len(stored) {
				to = f.Config
			}
			c.path = strings.Replace(c.path, "NS", namespace, 1)
			body, err := c.send(t.Context(), to)
			// The API server answers a delete with the object or with a Status, depending on the kind.
			if err != nil || c.method == "DELETE" || strings.Contains(c.body, `"finalizers":null`) {
				lines = append(lines, asked+" "+fmt.Sprint(err == nil, apierrors.ReasonForError(err)))
			} else {
				lines = append(lines, asked+" "+steadyPart(t, body))
			}
		}
		return lines
	}
	through, _ := serveOverlay(t, f.Config)
	if diff := cmp.Diff(answers(f.Config), answers(through)); diff != "" {
		t.Errorf("- the API server, + the overlay:\n%s", diff)
	}
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z`)

// steadyPart returns what two runs have in common of an object or a list.
func steadyPart(t *testing.T, body []byte) string {
	t.Helper()
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, body)
	harness.Check(t, err)
	list, isList := decoded.(*unstructured.UnstructuredList)
	if !isList {
		list = &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*decoded.(*unstructured.Unstructured)}}
	}
	for _, object := range list.Items {
		for _, field := range []string{"namespace", "uid", "resourceVersion", "managedFields"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
	}
	return timestamp.ReplaceAllString(fmt.Sprint(list.Items), "TIME")
}

func TestListsAndWatchesMergeRealAndWrittenObjects(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	namespace, ctx := cluster.Namespace(t, "merge"), t.Context()
	config, server := serveOverlay(t, cluster.Config)
	kube := harness.NewClients(t, config).Kube
	written, direct := kube.CoreV1().ConfigMaps(namespace), cluster.Kube.CoreV1().ConfigMaps(namespace)
	object := func(name, color string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"color": color}}}
	}
	check := func(_ *corev1.ConfigMap, err error) { t.Helper(); harness.Check(t, err) }
	cluster.Create(t, object("b", "red"), object("d", "red"), object("f", "blue"), object("h", "red"))
	red := metav1.ListOptions{LabelSelector: "color=red"}
	factory := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithNamespace(namespace),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.LabelSelector = red.LabelSelector }))
	cache := factory.Core().V1().ConfigMaps().Informer().GetStore()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	expect := func(want ...string) {
		t.Helper()
		var listed []string
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return written.List(ctx, options)
		})
		pages.PageSize = 2
		harness.Check(t, pages.EachListItem(ctx, red, func(item runtime.Object) error {
			listed = append(listed, item.(*corev1.ConfigMap).Name)
			return nil
		}))
		if !slices.Equal(listed, want) {
			t.Errorf("the list has %v, want %v", listed, want)
		}
		harness.Eventually(t, "the informer agrees", func() error {
			if cached := strings.Join(slices.Sorted(slices.Values(cache.ListKeys())), " "); strings.ReplaceAll(cached, namespace+"/", "") != strings.Join(want, " ") {
				return fmt.Errorf("it has %s, want %v", cached, want)
			}
			return nil
		})
	}

	check(written.Create(ctx, object("a", "red"), metav1.CreateOptions{}))
	check(written.Create(ctx, object("z", "red"), metav1.CreateOptions{}))
	check(written.Update(ctx, object("d", "blue"), metav1.UpdateOptions{}))
	check(written.Update(ctx, object("f", "red"), metav1.UpdateOptions{}))
	harness.Check(t, written.Delete(ctx, "h", metav1.DeleteOptions{}))
	// A real change to a written object is not seen. The create after it is, so the informer has got past both.
	harness.Check(t, direct.Delete(ctx, "f", metav1.DeleteOptions{}))
	cluster.Create(t, object("c", "red"))
	expect("a", "b", "c", "f", "z")

	list, err := written.List(ctx, red)
	harness.Check(t, err)
	server.CloseClientConnections()
	harness.Eventually(t, "the delete is made", func() error { return written.Delete(ctx, "a", metav1.DeleteOptions{}) })
	cluster.Create(t, object("e", "red"))
	expect("b", "c", "e", "f", "z")

	watcher, err := written.Watch(ctx, metav1.ListOptions{LabelSelector: red.LabelSelector, ResourceVersion: list.ResourceVersion})
	harness.Check(t, err)
	defer watcher.Stop()
	for _, want := range []string{string(watch.Deleted) + " a", string(watch.Added) + " e"} {
		event := <-watcher.ResultChan()
		if changed, is := event.Object.(*corev1.ConfigMap); !is || string(event.Type)+" "+changed.Name != want {
			t.Fatalf("a watch from the list got %v, want %s", event, want)
		}
	}
}

func TestAWatchOverAWebSocketHasOneEventInEachMessage(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	config, _ := serveOverlay(t, f.Config)
	connection, response, err := websocket.DefaultDialer.DialContext(t.Context(), "ws"+strings.TrimPrefix(config.Host, "http")+f.path("databases?watch=true"), nil)
	harness.Check(t, err)
	defer response.Body.Close()
	defer connection.Close()
	_, err = call{"DELETE", f.path("databases/orders"), "", ""}.send(t.Context(), config)
	harness.Check(t, err)

	for _, want := range []string{"ADDED orders", "ADDED users", "DELETED orders"} {
		var event struct {
			Type   string
			Object metav1.PartialObjectMetadata
		}
		harness.Check(t, connection.ReadJSON(&event))
		if got := event.Type + " " + event.Object.Name; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
