package main

import (
	"fmt"
	"strconv"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// measureAPIServer compares what the API server spends on the start of an operator alone, of one shard that has
// everything, and of that shard with a canary.
func measureAPIServer(t harness.T) {
	f := newCluster(t, *roots)
	f.createRootsAndPods(t)
	f.controller = f.StartController(t)
	shardRules := harness.NewRules(f.kind.Root())
	f.Create(t, shardRules)
	f.rules = shardRules.Name
	f.awaitUnits(t, f.size)
	f.WaitPlaced(t, f.rules)

	table("Cost of a start to the API server", "", "CPU, s", "the operator alone", "MB sent", "the operator alone")
	compare := func(what string, most float64, running ...string) {
		var alone, sharded costs
		for range *rounds {
			alone.add(f.costOfStart(t, f.size))
			sharded.add(f.costOfStart(t, f.size, running...))
		}
		row(what, spread(sharded.cpu), spread(alone.cpu), figure(median(sharded.megabytes)), figure(median(alone.megabytes)))
		target("API server CPU to start "+what+", against the operator alone", most, ratios(sharded.cpu, alone.cpu))
	}
	compare("one shard that has everything", 1.2, harness.Stable)
	within(t, f.fillCanary)
	compare("that shard and a canary with 1%", 1.6, harness.Stable, harness.Canary)
}

// fillCanary moves one root in a hundred to the canary. They are spread over all namespaces, which makes them the dearest to read.
func (f *fleet) fillCanary(t harness.T) {
	rule := rules.Rule{Name: "canary", Shard: harness.Canary}
	for n := range f.size / 100 {
		rule.Match.Names = append(rule.Match.Names, nameOf(n*len(shards)))
	}
	f.startProxy(t, harness.Stable).StandIn(t)
	f.startProxy(t, harness.Canary).StandIn(t)
	f.Route(t, f.rules, rule)
}

// costOfStart starts some shards, which must have so many roots and Pods between them, and stops them again.
func (f *fleet) costOfStart(t harness.T, roots int, running ...string) (spent cost) {
	within(t, func(t harness.T) {
		var gotRoots, gotPods float64
		spent = f.cost(t, func() {
			for _, kubeconfig := range f.startProxies(t, running) {
				synced := startRole(t, "operator", kubeconfig, f.kind.Group, "pods").WaitLog(t, `(\d+) children\nsynced \S+ \d+ (\d+)\n`)
				gotPods, gotRoots = gotPods+number(t, synced[1]), gotRoots+number(t, synced[2])
			}
		})
		if int(gotRoots) < roots || int(gotPods) < roots {
			t.Fatalf("the operators have %v roots and %v Pods, want %d of each", gotRoots, gotPods, roots)
		}
	})
	return spent
}

// startProxies returns a kubeconfig for each shard. With no shard it returns that of the API server.
func (f *fleet) startProxies(t harness.T, running []string) (kubeconfigs []string) {
	if len(running) == 0 {
		return []string{f.Kubeconfig}
	}
	for _, shard := range running {
		kubeconfigs = append(kubeconfigs, f.startProxy(t, shard).Kubeconfig)
	}
	return kubeconfigs
}

// shardCounts are how many of the four shards run. With none, one operator runs directly.
var shardCounts = []int{0, 1, 2, 4}

func shardsName(count int) string {
	if count == 0 {
		return "unsharded"
	}
	return strconv.Itoa(count)
}

// measureShards shows how the cost of a start grows with the shards, each of which has a quarter of the fleet.
func (f *fleet) measureShards(t harness.T) {
	starts := make([]costs, len(shardCounts))
	for range *rounds {
		for i, count := range shardCounts {
			starts[i].add(f.costOfStart(t, count*f.size/len(shards), shards[:count]...))
		}
	}
	table("Cost of starting shards to the API server", "shards", "CPU, s", "against unsharded", "MB sent")
	for i, count := range shardCounts {
		if count > 0 {
			plot(apiServerByShards, "equal shards", float64(count), median(starts[i].cpu))
			plot(apiServerByShards, "the operator alone", float64(count), median(starts[0].cpu))
		}
		row(shardsName(count), spread(starts[i].cpu), spread(ratios(starts[i].cpu, starts[0].cpu)), against(median(starts[i].megabytes), median(starts[0].megabytes)))
	}
}

// measureWrites shows how the cost of steady writes grows with the shards that watch them.
func (f *fleet) measureWrites(t harness.T) {
	const writes = 4000
	rewrite := f.churners(t)
	table(fmt.Sprintf("Cost of %d writes to the API server", writes), "shards", "CPU, s", "MB sent")
	var unsharded cost
	for _, count := range shardCounts {
		within(t, func(t harness.T) {
			for _, kubeconfig := range f.startProxies(t, shards[:count]) {
				f.startOperator(t, kubeconfig, "configmaps")
			}
			spent := f.cost(t, func() { rewrite(writes, rate.Limit(400)) })
			if count == 0 {
				unsharded = spent
			}
			row(shardsName(count), against(spent.cpu, unsharded.cpu), against(spent.megabytes, unsharded.megabytes))
		})
	}
}

func (f *fleet) createRootsAndPods(t harness.T) {
	inParallel(t, f.size, func(i int) error {
		root := f.root(i, 2300)
		if err := f.Client.Create(t.Context(), root); err != nil {
			return err
		}
		return f.Client.Create(t.Context(), podOf(root))
	})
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
