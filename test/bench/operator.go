package main

import (
	"fmt"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) measureOperator(t harness.T) {
	const restarts = 4
	var direct, sharded operatorSamples
	var idle, watching, restarted memorySamples
	for round := range *rounds {
		within(t, func(t harness.T) { direct.add(f.startOperator(t, f.Kubeconfig, "pods")) })
		within(t, func(t harness.T) {
			proxy := f.startProxy(t, shards[0])
			idle.add(t, proxy)
			within(t, func(t harness.T) {
				sharded.add(f.startOperator(t, proxy.Kubeconfig, "pods"))
				watching.add(t, proxy)
			})
			if round > 0 { // The restarts have no target, and take as long as all the rounds.
				return
			}
			for range restarts {
				within(t, func(t harness.T) { f.startOperator(t, proxy.Kubeconfig, "pods") })
			}
			restarted.add(t, proxy)
		})
	}
	table("An operator's informers", "", "unsharded, direct", "one shard of four")
	row("time to sync, s", figure(median(direct.syncSeconds)), against(median(sharded.syncSeconds), median(direct.syncSeconds)))
	row("heap, MB", figure(median(direct.heapMB)), against(median(sharded.heapMB), median(direct.heapMB)))
	table("Proxy memory", "MB", "resident", "of that, not mapped from the binary", "heap goal")
	idle.print("before any watch")
	watching.print(fmt.Sprintf("with %d watched objects", 2*f.size))
	restarted.print(fmt.Sprintf("after %d restarts of the operator", restarts))
	target(fmt.Sprintf("A proxy with %d watched objects, MB resident", 2*f.size), 55, watching.resident)
}

type operatorSamples struct{ syncSeconds, heapMB []float64 }

func (s *operatorSamples) add(running operator) {
	s.syncSeconds, s.heapMB = append(s.syncSeconds, running.syncSeconds), append(s.heapMB, running.heapMB)
}

// memorySamples are readings of proxies' memory, in MB.
type memorySamples struct{ resident, private, heapGoal []float64 }

func (s *memorySamples) add(t harness.T, proxy *harness.Proxy) {
	s.resident = append(s.resident, residentMB(t, proxy.PID()))
	s.private = append(s.private, privateMB(t, proxy.PID()))
	s.heapGoal = append(s.heapGoal, proxy.Metric(t, "go_memstats_next_gc_bytes", nil)/megabyte)
}

func (s *memorySamples) print(when string) {
	row(when, figure(median(s.resident)), figure(median(s.private)), figure(median(s.heapGoal)))
}
