package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/test/harness"
)

const (
	eventsPerSecond = 1000
	eventsPerRound  = 3 * eventsPerSecond
)

// eventCost is what a round of events took, per event.
type eventCost struct{ cpuMicroseconds, bytes, seconds float64 }

func (f *fleet) measureWatchCPU(t harness.T) {
	const repeats, triesPerRound = 3, 5
	rewrite, routes := f.podRewriter(t), f.routes(t)
	table("Watch events, against the plain proxy that used the least CPU", names("per event", routes)...)
	for _, format := range []struct{ name, accept string }{{"JSON", runtime.ContentTypeJSON}, {"protobuf", runtime.ContentTypeProtobuf}} {
		cpu, delivered, pace := make([]float64, len(routes)), make([]float64, len(routes)), make([]float64, len(routes))
		for range repeats {
			for i, r := range routes {
				var cost *eventCost
				for try := 0; cost == nil; try++ {
					if try == triesPerRound {
						t.Fatalf("the API server keeps closing the watch through %s: this machine is too slow for %d events/s", r.name, eventsPerSecond)
					}
					within(t, func(t harness.T) { cost = f.carryEvents(t, r, format.accept, rewrite) })
				}
				cpu[i] += cost.cpuMicroseconds / repeats
				delivered[i] += cost.bytes / repeats
				pace[i] += 1 / cost.seconds / repeats
			}
		}
		fastest := fastestPlain(routes, cpu)
		compareWith(fastest, format.name+", proxy CPU, µs", cpu)
		compareWith(fastest, format.name+", bytes delivered", delivered)
		compareWith(fastest, format.name+", events/s", pace)
	}
}

// carryEvents returns nil if the watch was closed, as the API server closes one that falls behind.
func (f *fleet) carryEvents(t harness.T, r route, accept string, rewrite func(count int)) *eventCost {
	now, err := f.Kube.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{Limit: 1})
	harness.Check(t, err)
	var d drain
	d.start(t, r.open(t, http.MethodGet, "/api/v1/pods?watch=true&resourceVersion="+now.ResourceVersion, accept, nil))
	rewrite(eventsPerRound / 10)
	d.awaitQuiet()
	cpu, delivered, began := r.cpuSeconds(t), d.bytes.Load(), time.Now()
	rewrite(eventsPerRound)
	last := d.awaitQuiet()
	if d.ended.Load() {
		fmt.Fprintf(os.Stderr, "repeating a round, because the watch through %s was closed\n", r.name)
		return nil
	}
	return &eventCost{
		cpuMicroseconds: (r.cpuSeconds(t) - cpu) * 1e6 / eventsPerRound,
		bytes:           float64(d.bytes.Load()-delivered) / eventsPerRound,
		seconds:         last.Sub(began).Seconds() / eventsPerRound,
	}
}

// drain reads a watch, and counts its bytes.
type drain struct {
	bytes atomic.Int64
	last  atomic.Pointer[time.Time]
	ended atomic.Bool
}

func (d *drain) Write(data []byte) (int, error) {
	d.bytes.Add(int64(len(data)))
	d.last.Store(new(time.Now()))
	return len(data), nil
}

// awaitQuiet lets the events that are on their way arrive, and returns when the last did.
func (d *drain) awaitQuiet() time.Time {
	const quiet = 500 * time.Millisecond
	for {
		last := d.last.Load()
		if time.Sleep(quiet); d.last.Load() == last {
			return *last
		}
	}
}

func (d *drain) start(t harness.T, body io.ReadCloser) {
	d.last.Store(new(time.Now()))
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
		began := time.Now()
		inParallel(t, count, func(n int) error {
			time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / eventsPerSecond)))
			_, err := ask("put", pods.KVs[n%len(pods.KVs)])
			return err
		})
	}
}
