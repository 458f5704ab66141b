package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const settle = time.Second

// startShards gives every shard a proxy and an operator's informers.
func (f *fleet) startShards(t harness.T) (proxies []*harness.Proxy) {
	for _, shard := range shards {
		proxy := f.startProxy(t, shard)
		f.startOperator(t, proxy.Kubeconfig, "pods")
		proxies = append(proxies, proxy)
	}
	return proxies
}

func (f *fleet) measureMoves(t harness.T) {
	proxies := f.startShards(t)
	table("Moves", "ms", "samples", "p50", "p99")
	report := func(what string, samples []float64) {
		row(what, fmt.Sprint(len(samples)), figure(median(samples)), figure(percentile(samples, 0.99)))
	}
	report("new root, from create to its watch", f.newRoots(t, proxies[0]))
	report(fmt.Sprintf("one handover, from the edit to the first accepted write, less `settle` (%v)", settle), f.handovers(t, proxies[3]))
	f.moveBatch(t, proxies)
}

func (f *fleet) newRoots(t harness.T, proxy *harness.Proxy) (samples []float64) {
	httpClient, err := rest.HTTPClientFor(proxy.Config)
	harness.Check(t, err)
	arrivals := f.watchRoots(t, route{name: "Shardgate", host: proxy.Config.Host, client: httpClient}, "labelSelector=new")
	for n := range 300 {
		root := f.root(len(shards)*(f.size+n), 2300)
		root.SetLabels(map[string]string{"new": "true"})
		began := time.Now()
		f.Create(t, root)
		samples = append(samples, nextArrival(t, arrivals).Sub(began).Seconds()*1000)
	}
	return samples
}

func (f *fleet) putFirst(t harness.T, rule rules.Rule) {
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = slices.Insert(slices.DeleteFunc(spec.Rules, func(old rules.Rule) bool { return old.Name == rule.Name }), 0, rule)
	})
}

// handovers moves roots of the third shard to the fourth, one by one.
func (f *fleet) handovers(t harness.T, gaining *harness.Proxy) (samples []float64) {
	rule := rules.Rule{Name: "one-by-one", Shard: shards[3]}
	for n := range min(100, f.size/len(shards)) {
		root := f.root(n*len(shards)+2, 0)
		rule.Match.Names = append(rule.Match.Names, root.GetName())
		began := time.Now()
		f.putFirst(t, rule)
		time.Sleep(time.Until(began.Add(settle))) // Earlier tries could only be refused, and would take CPU from the handover.
		for poll := time.Tick(5 * time.Millisecond); ; <-poll {
			err := gaining.Client.Patch(t.Context(), root, client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"moved":true}}`)))
			if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) || time.Since(began) > harness.Timeout {
				harness.Check(t, err)
				break
			}
		}
		samples = append(samples, milliseconds(began.Add(settle)))
	}
	return samples
}

func (f *fleet) moveBatch(t harness.T, proxies []*harness.Proxy) {
	var lostLeases atomic.Int32
	for i, proxy := range proxies {
		lead(t, proxy, shards[i], &lostLeases)
	}
	total := func(metric string, labels harness.Labels) (sum float64) {
		for _, proxy := range proxies {
			sum += proxy.Metric(t, metric, labels)
		}
		return sum
	}
	relists := func() float64 {
		return total("shardgate_forced_relists_total", nil) + total("shardgate_requests_total", harness.Labels{"verb": "list"})
	}
	table("One edit moves a batch", "units", "every fence open after, s", "API server CPU, s", "relists", "leader leases lost")
	for _, shard := range []string{shards[2], shards[3], shards[2]} {
		relistsBefore, movesBefore := relists(), f.controller.Metric(t, "shardgate_handovers_total", nil)
		cpuBefore, began := cpuSeconds(t, f.APIServer.PID()), time.Now()
		f.putFirst(t, labelRule(batchLabel, "batch", shard))
		f.WaitReady(t, f.rules)
		took, cpu := time.Since(began).Seconds(), cpuSeconds(t, f.APIServer.PID())-cpuBefore
		row(figure(f.controller.Metric(t, "shardgate_handovers_total", nil)-movesBefore), figure(took), figure(cpu),
			figure(relists()-relistsBefore), fmt.Sprint(lostLeases.Load()))
	}
}

// lead holds a lease through a proxy, with controller-runtime's default timings.
func lead(t harness.T, proxy *harness.Proxy, name string, lost *atomic.Int32) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	leading := make(chan struct{})
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Client: proxy.Kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: name},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(leading) },
			OnStoppedLeading: func() { lost.Add(1) },
		},
	})
	<-leading
}
