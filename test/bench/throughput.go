package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) measureLists(t harness.T) {
	const rounds = 9
	routes := f.routes(t)
	table("Lists", names("per listed object", routes)...)
	for _, list := range []struct{ name, path, accept string }{
		{"JSON", f.rootsPath(), runtime.ContentTypeJSON},
		{"protobuf", "/api/v1/pods", runtime.ContentTypeProtobuf},
	} {
		cpu, wall, bytes := make([]float64, len(routes)), make([]float64, len(routes)), make([]float64, len(routes))
		for round := range rounds + 1 {
			for i, r := range routes {
				before, began := r.cpuSeconds(t), time.Now()
				body := r.open(t, http.MethodGet, list.path, list.accept, nil)
				size, err := io.Copy(io.Discard, body)
				harness.Check(t, err)
				harness.Check(t, body.Close())
				if round > 0 { // the first warms up
					perObject := 1e6 / float64(rounds*f.size)
					cpu[i] += (r.cpuSeconds(t) - before) * perObject
					wall[i] += time.Since(began).Seconds() * perObject
					bytes[i] = float64(size) / float64(f.size)
				}
			}
		}
		compare(list.name+", proxy CPU, µs", cpu)
		compare(list.name+", elapsed, µs", wall)
		compare(list.name+", bytes delivered", bytes)
	}
}

// churners makes children that are cheap to rewrite, and returns a function that rewrites them in turn at a rate.
func (f *fleet) churners(t harness.T) (rewrite func(count int, perSecond rate.Limit)) {
	const children, bytes = 400, 3000
	prefix := harness.UniqueName("busy") + "-"
	inParallel(t, children, func(i int) error {
		return f.Client.Create(t.Context(), f.configMapOf(i, prefix+strconv.Itoa(i), bytes))
	})
	return func(count int, perSecond rate.Limit) {
		pace, run := rate.NewLimiter(perSecond, 1), harness.UniqueName("run")
		inParallel(t, count, func(n int) error {
			child := f.configMapOf(n%children, prefix+strconv.Itoa(n%children), bytes)
			child.Data["write"] = run + strconv.Itoa(n)
			if err := pace.Wait(t.Context()); err != nil {
				return err
			}
			_, err := f.Kube.CoreV1().ConfigMaps(child.Namespace).Update(t.Context(), child, metav1.UpdateOptions{})
			return err
		})
	}
}

func (f *fleet) measureWatchCPU(t harness.T) {
	const events = 4000
	rewrite, routes := f.churners(t), f.routes(t)
	table("Watch events", names("proxy CPU per event, µs", routes)...)
	for _, accept := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		within(t, func(t harness.T) {

			ended := make(chan string, len(routes))
			for _, r := range routes { // all at once, so that all carry the same events
				if r.pid != 0 {
					body := r.open(t, http.MethodGet, "/api/v1/configmaps?watch=true&resourceVersion=0", accept, nil)
					t.Cleanup(func() { _ = body.Close() })
					go func() {
						_, _ = io.Copy(io.Discard, body)
						ended <- r.name
					}()
				}
			}
			rewrite(events/10, 1000)
			cpu, began := make([]float64, len(routes)), time.Now()
			for i, r := range routes {
				cpu[i] = r.cpuSeconds(t)
			}
			rewrite(events, 1000)
			for i, r := range routes {
				cpu[i] = (r.cpuSeconds(t) - cpu[i]) * 1e6 / events
			}
			if len(ended) > 0 {
				t.Fatalf("the watch through %s ended early, so its figure would be too low", <-ended)
			}
			compare(fmt.Sprintf("%s, %.0f events/s", accept, events/time.Since(began).Seconds()), cpu)
		})
	}
}
