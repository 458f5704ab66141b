package main

import (
	"fmt"
	"os"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
)

const childrenPerRoot = 10

var scaleMeasures = []string{
	"controller: time to assign all, s", "controller: private memory, MB", "controller: CPU for one changed root, ms",
	"proxy: time to start and sync an operator, s", "proxy: private memory, MB",
}

// measureScale runs the same steps on a fleet and on one a tenth of its size, each in a cluster of its own.
func measureScale(t harness.T) {
	var small, large []float64
	within(t, func(t harness.T) { small = measureSize(t, *roots/10) })
	within(t, func(t harness.T) { large = measureSize(t, *roots) })
	table(fmt.Sprintf("Scale, with %d children per root", childrenPerRoot), "", fmt.Sprintf("%d roots", *roots/10), fmt.Sprintf("%d roots", *roots))
	for i, measure := range scaleMeasures {
		row(measure, figure(small[i]), against(large[i], small[i]))
	}
}

func measureSize(t harness.T, size int) []float64 {
	fmt.Fprintf(os.Stderr, "creating %d roots and %d children\n", size, size*childrenPerRoot)
	f := newCluster(t, size)
	inParallel(t, size, func(i int) error { return f.Client.Create(t.Context(), f.root(i, 2300)) })
	inParallel(t, size*childrenPerRoot, func(n int) error {
		return f.Client.Create(t.Context(), f.configMapOf(n%size, fmt.Sprintf("child-%d", n), 100))
	})
	f.Install(t)
	began := time.Now()
	f.assign(t)
	assigning := time.Since(began).Seconds()

	began = time.Now()
	proxy := f.startProxy(t, shards[0])
	f.startOperator(t, proxy.Kubeconfig, "configmaps")
	syncing, proxyMB := time.Since(began).Seconds(), privateMB(t, proxy.PID())

	const changes = 1000
	before := cpuSeconds(t, f.controller.PID())
	for n := range changes {
		f.Patch(t, f.root(n%size, 0), fmt.Sprintf(`{"metadata":{"labels":{"change":"n%d"}}}`, n))
	}
	perChange := (cpuSeconds(t, f.controller.PID()) - before) * 1000 / changes
	return []float64{assigning, privateMB(t, f.controller.PID()), perChange, syncing, proxyMB}
}
