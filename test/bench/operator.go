package main

import (
	"fmt"

	"golang.org/x/time/rate"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) measureOperator(t harness.T) {
	const rounds = 5
	proxy := f.startProxy(t, shards[0])
	idle, idlePrivate := residentMB(t, proxy.PID()), privateMB(t, proxy.PID())
	var syncs, heaps [2][]float64
	var resident, private float64
	for round := range rounds {
		for i, kubeconfig := range []string{f.Kubeconfig, proxy.Kubeconfig} {
			within(t, func(t harness.T) {
				running := f.startOperator(t, kubeconfig, "pods")
				syncs[i], heaps[i] = append(syncs[i], running.syncSeconds), append(heaps[i], running.heapMB)
				if round == 0 {
					resident, private = residentMB(t, proxy.PID()), privateMB(t, proxy.PID())
				}
			})
		}
	}
	table("An operator's informers", "", "unsharded, direct", "one shard of four")
	row("time to sync, s", figure(median(syncs[0])), against(median(syncs[1]), median(syncs[0])))
	row("heap, MB", figure(median(heaps[0])), against(median(heaps[1]), median(heaps[0])))
	table("Proxy memory", "MB", "resident", "of that, not mapped from the binary")
	row("before any watch", figure(idle), figure(idlePrivate))
	row(fmt.Sprintf("with %d watched objects", 2*f.size), figure(resident), figure(private))
	row(fmt.Sprintf("after %d restarts of the operator", rounds-1), figure(residentMB(t, proxy.PID())), figure(privateMB(t, proxy.PID())))
}

// measureAPIServer compares what the API server spends on an unsharded operator and on several shards.
func (f *fleet) measureAPIServer(t harness.T) {
	const writes = 4000
	rewrite := f.churners(t)
	spend := func(do func()) (cpu, megabytes float64) {
		pid := f.APIServer.PID()
		cpu, megabytes = cpuSeconds(t, pid), procField(t, pid, "io", "wchar")
		do()
		return cpuSeconds(t, pid) - cpu, (procField(t, pid, "io", "wchar") - megabytes) / megabyte
	}
	table("Cost to the API server", "", "start: CPU, s", "start: MB sent", fmt.Sprintf("%d writes: CPU, s", writes), fmt.Sprintf("%d writes: MB sent", writes))
	var unsharded []float64
	for _, count := range []int{0, 1, 2, 4} {
		within(t, func(t harness.T) {
			kubeconfigs := []string{f.Kubeconfig}
			startCPU, startMB := spend(func() {
				for _, shard := range shards[:count] {
					kubeconfigs = append(kubeconfigs, f.startProxy(t, shard).Kubeconfig)
				}
				kubeconfigs = kubeconfigs[min(count, 1):]
				for _, kubeconfig := range kubeconfigs {
					f.startOperator(t, kubeconfig, "pods")
				}
			})
			for _, kubeconfig := range kubeconfigs {
				f.startOperator(t, kubeconfig, "configmaps")
			}
			writeCPU, writeMB := spend(func() { rewrite(writes, rate.Limit(400)) })
			figures, cells := []float64{startCPU, startMB, writeCPU, writeMB}, []string{fmt.Sprintf("%d shards", count)}
			if count == 0 {
				unsharded, cells[0] = figures, "unsharded"
			}
			for i, value := range figures {
				cells = append(cells, against(value, unsharded[i]))
			}
			row(cells...)
		})
	}
}
