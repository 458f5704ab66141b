package main

import (
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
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
		samples = append(samples, timeMove(t, gaining, root, func() { f.putFirst(t, rule) })-float64(settle.Milliseconds()))
	}
	return samples
}

// timeMove returns the milliseconds from an edit to the first write of a root that the gaining shard's proxy accepts.
func timeMove(t harness.T, gaining *harness.Proxy, root client.Object, edit func()) float64 {
	began := time.Now()
	edit()
	time.Sleep(time.Until(began.Add(settle))) // Earlier tries could only be refused, and would take CPU from the handover.
	for poll := time.Tick(5 * time.Millisecond); ; <-poll {
		err := gaining.Client.Patch(t.Context(), root, client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"moved":true}}`)))
		if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) || time.Since(began) > harness.Timeout {
			harness.Check(t, err)
			return milliseconds(began)
		}
	}
}
