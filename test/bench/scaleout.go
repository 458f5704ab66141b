package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// Each reconcile waits, as one does that calls a database, so that the workers bound the operator and the machine does not.
const (
	scaleOutWorkers = 2
	reconcileTime   = 200 * time.Millisecond
)

// throughput is how fast some operators have brought a new fleet to life.
type throughput struct {
	reconciles, seconds, largestShare float64
}

func (r throughput) perSecond() float64 { return r.reconciles / r.seconds }

// measureScaleOut has the sample operator set up the same number of new Databases with no proxy, and with 1, 2 and 4 shards.
func measureScaleOut(t harness.T) {
	size, cluster := max(*roots/25, 20), harness.NewCluster(t, controlplane.Options{})
	cluster.StartController(t)
	counts := []int{0, 1, 2, 4}
	results := make([]throughput, len(counts))
	for i, count := range counts {
		within(t, func(t harness.T) { results[i] = measureThroughput(t, cluster, size, shards[:count]) })
	}
	table(fmt.Sprintf("Scaling out, with %d Databases and %d workers of %v in each operator", size, scaleOutWorkers, reconcileTime),
		"shards", "reconciles per second", "time for all, s", "units in the largest shard")
	for i, result := range results {
		name := fmt.Sprint(counts[i])
		if counts[i] == 0 {
			name = "no proxy"
		}
		row(name, against(result.perSecond(), results[1].perSecond()), against(result.seconds, results[1].seconds), fmt.Sprintf("%.0f%%", 100*result.largestShare))
	}
}

// measureThroughput runs one operator without a proxy if there are no shards.
func measureThroughput(t harness.T, cluster *harness.Cluster, size int, names []string) throughput {
	databases, namespace := cluster.NewDatabases(t), cluster.Namespace(t, "scaleout")
	inParallel(t, size, func(i int) error { return cluster.Client.Create(t.Context(), databases.New(namespace, nameOf(i))) })
	result, kubeconfigs := throughput{largestShare: 1}, []string{cluster.Kubeconfig}
	if len(names) > 0 {
		shardRules, spread := databases.Rules(), rules.Rule{Name: "all", Spread: map[string]int32{}}
		shardRules.Spec.Shards, shardRules.Spec.DefaultShard, kubeconfigs = nil, names[0], nil
		for _, name := range names {
			shardRules.Spec.Shards, spread.Spread[name] = append(shardRules.Spec.Shards, rules.Shard{Name: name}), 1
		}
		shardRules.Spec.Rules = []rules.Rule{spread}
		cluster.CreateRules(t, shardRules)
		placed := cluster.WaitPlaced(t, shardRules.Name).Status.Shards
		largest := slices.MaxFunc(placed, func(a, b rules.ShardStatus) int { return int(a.Units - b.Units) })
		result.largestShare = float64(largest.Units) / float64(size)
		for _, name := range names {
			kubeconfigs = append(kubeconfigs, cluster.StartProxy(t, shardRules.Name, name).Kubeconfig)
		}
	}
	harness.Build(t, "test/operator")
	changes, err := cluster.Dynamic.Resource(databases.GVR()).Watch(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	defer changes.Stop()

	// The time includes the operators' start, and ends when the slowest shard is done.
	began := time.Now()
	var operators []*harness.Program
	for _, kubeconfig := range kubeconfigs {
		operators = append(operators, databases.LaunchOperator(t, kubeconfig, "1.0.0",
			"--namespace="+namespace, "--qps=1000", fmt.Sprint("--workers=", scaleOutWorkers), fmt.Sprint("--reconcile-time=", reconcileTime)))
	}
	for done := sets.New[string](); done.Len() < size; {
		select {
		case change := <-changes.ResultChan():
			database, ok := change.Object.(*unstructured.Unstructured)
			if !ok {
				t.Fatalf("the watch of Databases has ended: %v", change.Object)
			}
			if harness.StatusOf(t, database).OperatorVersion != "" {
				done.Insert(database.GetName())
			}
		case <-time.After(harness.Timeout):
			t.Fatalf("the operators have stopped after %d Databases", done.Len())
		}
	}
	result.seconds = time.Since(began).Seconds()
	for _, operator := range operators {
		result.reconciles += float64(strings.Count(operator.Log(), "spent the reconcile time"))
	}
	return result
}
