package main

import (
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/test/harness"
)

// listCost is what one list took, per object that the API server sent.
type listCost struct{ cpuMicroseconds, microseconds, bytes float64 }

func (f *fleet) measureLists(t harness.T) {
	routes := f.routes(t)
	// The table has means, because a median leaves out the garbage collection that only some lists pay for.
	table("Lists, against the plain proxy that used the least CPU", names("mean per listed object", routes)...)
	for _, list := range []struct{ name, path, accept string }{
		{"JSON", f.rootsPath(), runtime.ContentTypeJSON},
		{"protobuf", "/api/v1/pods", runtime.ContentTypeProtobuf},
	} {
		for _, r := range routes {
			f.listThrough(t, r, list.path, list.accept) // This opens the connections and grows the heaps.
		}
		samples := make([][]float64, len(routes))
		cpu, elapsed, bytes := make([]float64, len(routes)), make([]float64, len(routes)), make([]float64, len(routes))
		for range *rounds {
			for i, r := range routes {
				cost := f.listThrough(t, r, list.path, list.accept)
				samples[i] = append(samples[i], cost.cpuMicroseconds)
				cpu[i] += cost.cpuMicroseconds / float64(*rounds)
				elapsed[i] += cost.microseconds / float64(*rounds)
				bytes[i] = cost.bytes
			}
		}
		fastest := fastestPlain(routes, cpu)
		compareWith(fastest, list.name+", proxy CPU, µs", cpu)
		compareWith(fastest, list.name+", elapsed, µs", elapsed)
		compareWith(fastest, list.name+", bytes delivered", bytes)
		target("CPU per listed object, against the fastest plain proxy: "+list.name, 0.8, ratios(samples[viaShardgate], samples[fastest]))
	}
}

func (f *fleet) listThrough(t harness.T, r route, path, accept string) listCost {
	before, began := r.cpuSeconds(t), time.Now()
	body := r.open(t, http.MethodGet, path, accept, nil)
	size, err := io.Copy(io.Discard, body)
	harness.Check(t, err)
	harness.Check(t, body.Close())
	elapsed, objects := time.Since(began), float64(f.size)
	return listCost{(r.cpuSeconds(t) - before) * 1e6 / objects, elapsed.Seconds() * 1e6 / objects, float64(size) / objects}
}
