package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
)

// firstRelease is the commit that the cost of a batch is compared with.
const firstRelease = "c4bad54"

// measureBatch moves a tenth of the fleet with one edit. It takes turns with a second cluster that has the same fleet,
// and the CRDs, the controller and the proxies of the first release.
func (f *fleet) measureBatch(t harness.T) {
	_, binary, err := binaries.Release(t.Context(), firstRelease)
	harness.Check(t, err)
	released := newCluster(t, f.size)
	released.Binary = binary
	released.createRootsAndPods(t)
	released.assign(t)

	old, current := released.startBatches(t, firstRelease), f.startBatches(t, "this checkout")
	for round := range *rounds {
		old.move(t, shards[2+round%2])
		current.move(t, shards[2+round%2])
	}
	table("One edit moves a batch", "build", "units", "every fence open after, s", "API server CPU, s", "MB sent", "relists", "leader leases lost")
	for _, b := range []*batches{old, current} {
		row(b.build, figure(median(b.units)), spread(b.seconds), spread(b.costs.cpu), figure(median(b.costs.megabytes)), figure(b.relists), fmt.Sprint(b.lostLeases.Load()))
	}
	target(fmt.Sprintf("%s units moved by one edit: API server CPU, against %s", figure(median(current.units)), firstRelease), 0.5, ratios(current.costs.cpu, old.costs.cpu))
}

// batches is a fleet whose shards are all running, with a sample of each batch that it has moved.
type batches struct {
	*fleet
	build   string
	proxies []*harness.Proxy

	units, seconds []float64
	costs          costs
	relists        float64
	lostLeases     atomic.Int32
}

func (f *fleet) startBatches(t harness.T, build string) *batches {
	b := &batches{fleet: f, build: build, proxies: f.startShards(t)}
	for i, proxy := range b.proxies {
		lead(t, proxy, shards[i], &b.lostLeases)
	}
	b.WaitReady(t, b.rules)
	return b
}

func (b *batches) move(t harness.T, shard string) {
	relists := func() (sum float64) {
		for _, proxy := range b.proxies {
			sum += proxy.Metric(t, "shardgate_forced_relists_total", nil) + proxy.Metric(t, "shardgate_requests_total", harness.Labels{"verb": "list"})
		}
		return sum
	}
	relistsBefore, movesBefore := relists(), b.controller.Metric(t, "shardgate_handovers_total", nil)
	b.costs.add(b.cost(t, func() {
		began := time.Now()
		b.putFirst(t, labelRule(batchLabel, "batch", shard))
		b.WaitReady(t, b.rules)
		b.seconds = append(b.seconds, time.Since(began).Seconds())
	}))
	b.units = append(b.units, b.controller.Metric(t, "shardgate_handovers_total", nil)-movesBefore)
	b.relists += relists() - relistsBefore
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
