package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/proxy"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Client-go shares its connections between clients and keeps idle ones, so those are no leak of the proxy's.
var pooledConnections = []goleak.Option{
	goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
	goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
	goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"),
}

func TestNoGoroutineOutlivesItsWatchOrTheProxy(t *testing.T) {
	c := harness.Shared(t)
	c.Controller(t)
	kind, namespace := c.NewKind(t, "Widget"), c.Namespace(t, "leaks")
	shardRules := harness.NewRules(kind.Root())
	c.CreateRules(t, shardRules)
	root := kind.New(namespace, "w")
	c.Create(t, root)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "w", OwnerReferences: harness.OwnedBy(root)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.com"},
	}
	c.Create(t, service)
	child := &appsv1.ControllerRevision{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "w", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID},
	}}}
	child.Data.Raw = []byte("{}")
	c.Create(t, child)
	c.WaitShard(t, shardRules.Name, root, harness.Stable)

	beforeProxy := goleak.IgnoreCurrent()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() {
		stopped <- proxy.Run(ctx, proxy.Options{
			Config: c.Config, Rules: shardRules.Name, Shard: harness.Canary, Kubeconfig: kubeconfig,
			Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler),
		})
	}()
	var config *rest.Config
	harness.Eventually(t, "the kubeconfig appears", func() (err error) {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
		return err
	})
	through := harness.NewClients(t, config)
	revisions := through.Kube.AppsV1().ControllerRevisions(namespace)
	listed, err := revisions.List(t.Context(), metav1.ListOptions{}) // starts the watch on Services, which stays
	harness.Check(t, err)

	// The proxy ends the watch during the move, and keeps waiting for a client that does not resume it.
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), listed.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: revisions.Watch})
	harness.Check(t, err)
	harness.Check(t, c.ListRoots(t.Context(), shardRules.Name, through.Dynamic))
	c.Route(t, shardRules.Name, harness.NamespacesTo(harness.Canary, namespace))
	select {
	case event := <-watcher.ResultChan():
		if event.Type != watch.Added {
			t.Fatalf("got %v, want the child", event)
		}
	case <-time.After(harness.Timeout):
		t.Fatal("the child was not shown")
	}
	harness.Eventually(t, "the fence opens", func() error {
		return through.Client.Patch(t.Context(), child, client.RawPatch(client.Merge.Type(), []byte(`{"metadata":{"labels":{"a":"b"}}}`)))
	})
	// The fence can open before the last receipt of a slow client, which the handover then goes on waiting for.
	harness.Eventually(t, "the handover ends", func() error {
		if err := goleak.Find(append(pooledConnections, beforeProxy)...); err != nil && strings.Contains(err.Error(), "proxy/internal/assignments.") {
			return err
		}
		return nil
	})
	watcher.Stop()
	harness.Eventually(t, "the watch's goroutines end", func() error {
		if err := goleak.Find(append(pooledConnections, beforeProxy)...); err != nil && strings.Contains(err.Error(), "proxy/internal/view.") {
			return err
		}
		return nil
	})

	// This one is still open at the stop.
	httpClient, err := rest.HTTPClientFor(config)
	harness.Check(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+"/api/v1/secrets?watch=true", nil)
	harness.Check(t, err)
	response, err := httpClient.Do(request)
	harness.Check(t, err)
	stop()
	_, err = io.Copy(io.Discard, response.Body)
	harness.Check(t, errors.Join(err, response.Body.Close(), <-stopped))
	harness.Eventually(t, "all goroutines end", func() error { return goleak.Find(append(pooledConnections, beforeProxy)...) })
}

// client-go keeps one set of metrics for the process, which a second proxy must not register again.
func TestEachProxyOfAProcessServesClientMetrics(t *testing.T) {
	c := harness.Shared(t)
	c.Controller(t)
	shardRules := harness.NewRules(c.NewKind(t, "Widget").Root())
	c.CreateRules(t, shardRules)

	for _, shard := range []string{harness.Stable, harness.Canary} {
		adminAddress := make(chan string, 1)
		log := slog.New(slog.NewTextHandler(new(strings.Builder), &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == "address" {
				adminAddress <- attr.Value.String()
			}
			return attr
		}}))
		options := proxy.Options{
			Config: c.Config, Rules: shardRules.Name, Shard: shard, Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"),
			Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Log: log,
		}
		stopped := make(chan error, 1)
		go func() { stopped <- proxy.Run(t.Context(), options) }()
		var address string
		select {
		case address = <-adminAddress:
		case err := <-stopped:
			t.Fatalf("the proxy has stopped: %v", err)
		}
		t.Cleanup(func() { harness.Check(t, <-stopped) })

		harness.Eventually(t, "the proxy's requests for its Lease are counted", func() error {
			text := scrape(t, address)
			for _, series := range []string{
				`rest_client_requests_total\{code="200",host="[^"]+",method="GET"\} [1-9]`,
				`rest_client_request_duration_seconds_count\{host="[^"]+",verb="POST"\} [1-9]`,
				`shardgate_split_objects\{rules="` + shardRules.Name + `",shard="` + shard + `"\} 0`,
			} {
				if !regexp.MustCompile(series).MatchString(text) {
					return fmt.Errorf("no series matches %s", series)
				}
			}
			if count := strings.Count(text, "\ngo_goroutines"); count != 1 {
				return fmt.Errorf("go_goroutines has %d series, want 1", count)
			}
			return nil
		})
	}
}

func scrape(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return string(text)
}

func TestOnlyLoopbackIsServed(t *testing.T) {
	for _, listen := range []string{":6444", "0.0.0.0:6444", "[::]:6444", "6444"} {
		err := proxy.Run(t.Context(), proxy.Options{Config: &rest.Config{}, Rules: "r", Shard: "s", Kubeconfig: filepath.Join(t.TempDir(), "k"), Listen: listen})
		if err == nil || !strings.Contains(err.Error(), "loopback only") {
			t.Errorf("listening on %q: got %v, want a refusal that says why", listen, err)
		}
	}
}
