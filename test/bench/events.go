package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/test/harness"
)

const eventsPerSecond = 1000

func (f *fleet) measureWatchCPU(t harness.T) {
	const events = 10 * eventsPerSecond
	rewrite, routes := f.podRewriter(t), f.routes(t)
	table("Watch events", names("per event", routes)...)
	for _, accept := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		within(t, func(t harness.T) {
			now, err := f.Kube.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{Limit: 1})
			harness.Check(t, err)
			drains := make([]drain, len(routes))
			for i, r := range routes { // all at once, so that all carry the same events
				if r.pid != 0 {
					drains[i].start(t, r.open(t, http.MethodGet, "/api/v1/pods?watch=true&resourceVersion="+now.ResourceVersion, accept, nil))
				}
			}
			rewrite(events / 10)
			cpu, delivered, began := make([]float64, len(routes)), make([]float64, len(routes)), time.Now()
			for i, r := range routes {
				cpu[i], delivered[i] = r.cpuSeconds(t), float64(drains[i].bytes.Load())
			}
			rewrite(events)
			for i, r := range routes {
				cpu[i], delivered[i] = (r.cpuSeconds(t)-cpu[i])*1e6/events, (float64(drains[i].bytes.Load())-delivered[i])/events
				if drains[i].ended.Load() {
					t.Fatalf("the watch through %s ended early, so its figure would be too low", r.name)
				}
			}
			compare(fmt.Sprintf("%s at %.0f events/s, proxy CPU, µs", accept, events/time.Since(began).Seconds()), cpu)
			compare(accept+", bytes delivered", delivered)
		})
	}
}

// drain reads a watch, and counts its bytes.
type drain struct {
	bytes atomic.Int64
	ended atomic.Bool
}

func (d *drain) Write(data []byte) (int, error) {
	d.bytes.Add(int64(len(data)))
	return len(data), nil
}

func (d *drain) start(t harness.T, body io.ReadCloser) {
	t.Cleanup(func() { _ = body.Close() })
	go func() {
		_, _ = io.Copy(d, body)
		d.ended.Store(true)
	}()
}

// etcdEntry is a key, a range or a value in etcd's JSON gateway.
type etcdEntry struct {
	Key      []byte `json:"key"`
	RangeEnd []byte `json:"range_end,omitempty"`
	Value    []byte `json:"value,omitempty"`
}

// podRewriter returns a function that stores Pods again, straight in etcd. The API server sends an event for
// each as for any update. Real updates would cost it more CPU than a small machine has at this rate.
func (f *fleet) podRewriter(t harness.T) (rewrite func(count int)) {
	etcd := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: parallelism}}
	t.Cleanup(etcd.CloseIdleConnections)
	ask := func(method string, entry etcdEntry) ([]byte, error) {
		body, err := json.Marshal(entry)
		if err != nil {
			return nil, err
		}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.EtcdURL+"/v3/kv/"+method, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := etcd.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("etcd answered a %s with %s", method, response.Status)
		}
		return io.ReadAll(response.Body)
	}
	listed, err := ask("range", etcdEntry{Key: []byte("/registry/pods/"), RangeEnd: []byte("/registry/pods0")})
	harness.Check(t, err)
	var pods struct{ KVs []etcdEntry }
	harness.Check(t, json.Unmarshal(listed, &pods))
	return func(count int) {
		pace := rate.NewLimiter(eventsPerSecond, parallelism)
		inParallel(t, count, func(n int) error {
			if err := pace.Wait(t.Context()); err != nil {
				return err
			}
			_, err := ask("put", pods.KVs[n%len(pods.KVs)])
			return err
		})
	}
}
