package main

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// measureChurn replaces Pods under new names, makes and deletes roots, and moves units, all without end,
// and follows the memory of one proxy.
func (f *fleet) measureChurn(t harness.T) {
	const (
		samples      = 10
		stepsPerRoot = 20
		stepsPerMove = 10
	)
	proxy := f.startProxy(t, shards[0])
	f.startOperator(t, proxy.Kubeconfig, "pods")
	f.startProxy(t, shards[1]).StandIn(t)
	table("Proxy memory under churn", "minute", "Pods made and deleted", "resident, MB", "not mapped from the binary, MB", "goroutines")
	began, steps, pace := time.Now(), 0, time.Tick(50*time.Millisecond)
	for sample := 1; sample <= samples; sample++ {
		for ; time.Since(began) < *churn*time.Duration(sample)/samples; steps++ {
			<-pace
			root := f.root(steps%f.size, 2300)
			if steps%stepsPerRoot == 0 {
				root.SetName(fmt.Sprintf("passing-%d", steps))
				f.Create(t, root)
			}
			pod := podOf(root)
			pod.Name, pod.OwnerReferences = fmt.Sprintf("passing-%d", steps), nil
			pod.Labels[f.kind.ChildLabel()] = root.GetName()
			f.Create(t, pod)
			harness.Check(t, f.Kube.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
			if steps%stepsPerRoot == 0 {
				harness.Check(t, f.Client.Delete(t.Context(), root))
			}
			if move := steps / stepsPerMove; steps%stepsPerMove == 0 { // 40 roots, none in the batch, go back and forth
				f.Patch(t, f.root((move%40*20+4)%f.size, 0), fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, shardLabel, shards[1-move/40%2]))
			}
		}
		row(figure(time.Since(began).Minutes()), fmt.Sprint(steps), figure(residentMB(t, proxy.PID())),
			figure(privateMB(t, proxy.PID())), figure(proxy.Metric(t, "go_goroutines", nil)))
	}
}
