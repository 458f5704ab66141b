package main

import (
	"fmt"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) measureOperator(t harness.T) {
	proxy := f.startProxy(t, shards[0])
	idle := memoryOf(t, proxy)
	var syncs, heaps [2][]float64
	var watching []string
	for round := range *rounds {
		for i, kubeconfig := range []string{f.Kubeconfig, proxy.Kubeconfig} {
			within(t, func(t harness.T) {
				running := f.startOperator(t, kubeconfig, "pods")
				syncs[i], heaps[i] = append(syncs[i], running.syncSeconds), append(heaps[i], running.heapMB)
				if round == 0 {
					watching = memoryOf(t, proxy)
				}
			})
		}
	}
	table("An operator's informers", "", "unsharded, direct", "one shard of four")
	row("time to sync, s", figure(median(syncs[0])), against(median(syncs[1]), median(syncs[0])))
	row("heap, MB", figure(median(heaps[0])), against(median(heaps[1]), median(heaps[0])))
	table("Proxy memory", "MB", "resident", "of that, not mapped from the binary", "heap goal")
	row(append([]string{"before any watch"}, idle...)...)
	row(append([]string{fmt.Sprintf("with %d watched objects", 2*f.size)}, watching...)...)
	row(append([]string{fmt.Sprintf("after %d restarts of the operator", *rounds-1)}, memoryOf(t, proxy)...)...)
}

func memoryOf(t harness.T, proxy *harness.Proxy) []string {
	return []string{figure(residentMB(t, proxy.PID())), figure(privateMB(t, proxy.PID())), figure(proxy.Metric(t, "go_memstats_next_gc_bytes", nil) / megabyte)}
}
