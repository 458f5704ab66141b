package main

import (
	"regexp"

	"shardgate.dev/shardgate/internal/test/harness"
)

// cost is what the API server has spent on something. The bytes include those that it sent to etcd.
type cost struct{ cpu, megabytes float64 }

// costs has one cost for each round.
type costs struct{ cpu, megabytes []float64 }

func (c *costs) add(sample cost) {
	c.cpu, c.megabytes = append(c.cpu, sample.cpu), append(c.megabytes, sample.megabytes)
}

// cost measures the API server while do runs.
//
// One garbage collection can cost as much as the work itself, so a sample must not depend on where the collections fall.
// It begins just after one, and includes those that the work causes. The garbage that is left is collected at the end,
// and that collection counts in proportion to how close the heap had come to needing it.
func (f *fleet) cost(t harness.T, do func()) cost {
	pid := f.APIServer.PID()
	measure := func(do func()) cost {
		cpu, sent := cpuSeconds(t, pid), procField(t, pid, "io", "wchar")
		do()
		return cost{cpuSeconds(t, pid) - cpu, (procField(t, pid, "io", "wchar") - sent) / megabyte}
	}
	collect := func() {
		_, err := f.Kube.Discovery().RESTClient().Get().AbsPath("/debug/pprof/heap").Param("gc", "1").DoRaw(t.Context())
		harness.Check(t, err)
	}
	collect()
	spent := measure(do)
	due := f.collectionDue(t)
	spent.cpu += due * measure(collect).cpu
	return spent
}

// collectionDue says how far the API server's heap has grown from what the last collection kept to where the next one ends.
func (f *fleet) collectionDue(t harness.T) float64 {
	text, err := f.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	harness.Check(t, err)
	gauge := func(name string) float64 {
		found := regexp.MustCompile(`\n` + name + ` (\S+)`).FindSubmatch(text)
		if found == nil {
			t.Fatalf("the API server has no metric %s", name)
		}
		return number(t, string(found[1]))
	}
	live := gauge("go_gc_heap_live_bytes")
	return min(1, (gauge("go_memstats_heap_alloc_bytes")-live)/(gauge("go_gc_heap_goal_bytes")-live))
}
