package chaos

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/internal/test/harness"
)

// sidecar is a proxy, and the link between it and the API server.
type sidecar struct {
	upstream *relay
	proxy    *harness.Proxy
}

// operator is a proxy and its one client, with a link on either side of the proxy.
type operator struct {
	*operatorLog
	sidecar
	world   *world
	network link
	clients harness.Clients
}

// operatorLog records every event that an operator has received, and every write that it has attempted.
type operatorLog struct {
	name, shard string

	mu       sync.Mutex // guards the rest
	received map[key][]receivedEvent
	attempts []attempt
	// watching has, for each resource, the periods in which its watch was open.
	watching map[string][]period
	// recent has the objects that were last added or deleted.
	recent []key
	lists  int
}

// receivedEvent is an event that a reflector received, or one that a list implied.
type receivedEvent struct {
	at      time.Time
	uid     types.UID
	version uint64
	gone    bool
}

// period has a zero end while it lasts.
type period struct{ start, end time.Time }

const keptNews = 32

func (d *operatorLog) note(k key, s receivedEvent) {
	if _, had := d.cached(k); had == s.gone {
		d.recent = append(d.recent[max(0, len(d.recent)-keptNews):], k)
	}
	d.received[k] = append(d.received[k], s)
}

// cached returns what the operator's cache has of an object. The caller holds the lock.
func (d *operatorLog) cached(k key) (receivedEvent, bool) {
	all := d.received[k]
	if len(all) == 0 {
		return receivedEvent{}, false
	}
	return all[len(all)-1], !all[len(all)-1].gone
}

// connect waits for the proxy, and fills the operator's cache.
func (o *operator) connect(t *testing.T, watchList bool) {
	t.Helper()
	o.proxy.WaitReady(t)
	config := rest.CopyConfig(o.proxy.Config)
	config.Wrap(o.network.wrap)
	o.clients = harness.NewClients(t, config)

	core := o.clients.Kube.CoreV1()
	reflectors := []*cache.Reflector{
		newReflector(o, configMaps, core.ConfigMaps(""), &corev1.ConfigMap{}, watchList),
		newReflector(o, secrets, core.Secrets(""), &corev1.Secret{}, watchList),
		newReflector(o, databases, o.clients.Dynamic.Resource(o.world.gvr(databases)), &unstructured.Unstructured{}, watchList),
		newReflector(o, dashboards, o.clients.Dynamic.Resource(o.world.gvr(dashboards)), &unstructured.Unstructured{}, watchList),
	}
	for _, reflector := range reflectors {
		background(t, func() { reflector.RunWithContext(t.Context()) })
	}
	harness.Eventually(t, o.name+" has synced", func() error {
		if slices.ContainsFunc(reflectors, func(r *cache.Reflector) bool { return r.LastSyncResourceVersion() == "" }) {
			return errors.New("a reflector has not")
		}
		return nil
	})
}

type source[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// listStyle makes a reflector list and then watch, or stream its list.
type listStyle struct{ watchList bool }

func (s listStyle) IsWatchListSemanticsUnSupported() bool { return !s.watchList }

func newReflector[List runtime.Object](o *operator, resource string, from source[List], sample runtime.Object, watchList bool) *cache.Reflector {
	lister := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return from.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			opened, err := from.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			return notedWatch{opened, o.noteWatching(resource)}, nil
		},
	}, listStyle{watchList})
	return cache.NewReflectorWithOptions(lister, sample, store{o.operatorLog, resource, o.world.name}, cache.ReflectorOptions{
		// It can outlast settle, as the default does, but not by half a minute.
		Backoff: &wait.Backoff{Duration: 800 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 2, Cap: 2 * time.Second},
	})
}

// noteWatching begins a period, which the returned function ends.
func (d *operatorLog) noteWatching(resource string) (end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	index := len(d.watching[resource])
	d.watching[resource] = append(d.watching[resource], period{start: time.Now()})
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.watching[resource][index].end = time.Now()
	})
}

// notedWatch tells an operatorLog when its reflector is done with it.
type notedWatch struct {
	watch.Interface
	noteEnd func()
}

func (w notedWatch) Stop() {
	w.noteEnd()
	w.Interface.Stop()
}

// store takes one reflector's events into an operatorLog. It leaves out the namespaces of other tests.
type store struct {
	*operatorLog
	resource, namespacePrefix string
}

func (s store) take(item any, gone bool) key {
	object := item.(metav1.Object)
	k := key{s.resource, object.GetNamespace(), object.GetName()}
	if strings.HasPrefix(k.namespace, s.namespacePrefix) {
		version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // 0 agrees with nothing
		s.note(k, receivedEvent{at: time.Now(), uid: object.GetUID(), version: version, gone: gone})
	}
	return k
}

func (s store) event(item any, gone bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(item, gone)
	return nil
}

func (s store) Add(item any) error    { return s.event(item, false) }
func (s store) Update(item any) error { return s.event(item, false) }
func (s store) Delete(item any) error { return s.event(item, true) }
func (s store) Resync() error         { return nil }

func (s store) Replace(items []any, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists++
	listed := map[key]bool{}
	for _, item := range items {
		listed[s.take(item, false)] = true
	}
	for k := range s.received {
		if _, had := s.cached(k); had && k.resource == s.resource && !listed[k] {
			s.note(k, receivedEvent{at: time.Now(), gone: true})
		}
	}
	return nil
}
