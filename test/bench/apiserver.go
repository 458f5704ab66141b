package main

import (
	"fmt"
	"strconv"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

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
	table("Cost to the API server", "shards", "start: CPU, s", "start: MB sent", fmt.Sprintf("%d writes: CPU, s", writes), fmt.Sprintf("%d writes: MB sent", writes))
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
			figures, cells := []float64{startCPU, startMB, writeCPU, writeMB}, []string{strconv.Itoa(count)}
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
