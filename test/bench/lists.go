package main

import (
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) measureLists(t harness.T) {
	routes := f.routes(t)
	table("Lists", names("per listed object", routes)...)
	for _, list := range []struct{ name, path, accept string }{
		{"JSON", f.rootsPath(), runtime.ContentTypeJSON},
		{"protobuf", "/api/v1/pods", runtime.ContentTypeProtobuf},
	} {
		cpu, wall, bytes := make([]float64, len(routes)), make([]float64, len(routes)), make([]float64, len(routes))
		for round := range *rounds + 1 {
			for i, r := range routes {
				before, began := r.cpuSeconds(t), time.Now()
				body := r.open(t, http.MethodGet, list.path, list.accept, nil)
				size, err := io.Copy(io.Discard, body)
				harness.Check(t, err)
				harness.Check(t, body.Close())
				if round > 0 { // the first warms up
					perObject := 1e6 / float64(*rounds*f.size)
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
