package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

var unitSize = flag.Int("unit", 500, "roots in the large unit")

// The label that tells the roots of the large unit from the separate ones, and its values.
const formLabel, joined, separate = "bench.example.com/form", "joined", "separate"

// measureLargeUnit has a fleet of one unit that root 0 leads, and as many separate roots. Each root has a Pod.
func measureLargeUnit(t harness.T) {
	size := *unitSize
	f := newCluster(t, 2*size)
	inParallel(t, f.size, func(i int) error {
		root := f.rootOfForm(i, i < size)
		if err := f.Client.Create(t.Context(), root); err != nil {
			return err
		}
		return f.Client.Create(t.Context(), podOf(root))
	})
	f.assign(t)
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "spec.lead", Kind: f.kind.Kind}}
	})
	proxies := f.startShards(t)
	f.putFirst(t, labelRule(formLabel, separate, shards[0]))
	f.WaitReady(t, f.rules)

	var joins, leaves, tried, refused []float64
	for round := range *rounds {
		guest, stop := f.rootOfForm(f.size+round, true), f.keepPatching(t, proxies[0], size)
		// The Pod is there first, so the root has to settle before it is shown.
		pod := podOf(guest)
		pod.OwnerReferences, pod.Labels[f.kind.ChildLabel()] = nil, guest.GetName()
		f.Create(t, pod)
		joins = append(joins, f.assignmentWrites(t, size+1, func() { f.Create(t, guest) }))
		leaves = append(leaves, f.assignmentWrites(t, size, func() { harness.Check(t, f.Client.Delete(t.Context(), guest)) }))
		all, failed := stop()
		tried, refused = append(tried, all), append(refused, failed)
	}
	target(fmt.Sprintf("A root joins a unit of %d: assignments written", size), 2, joins)
	target("A root leaves it: assignments written", 2, leaves)
	target(fmt.Sprintf("Writes to its other roots that are refused meanwhile, of %s", spread(tried)), 0, refused)

	seconds := map[string][]float64{}
	for round := range *rounds {
		for _, form := range []string{joined, separate} {
			began := time.Now()
			f.putFirst(t, labelRule(formLabel, form, shards[(round+1)%2]))
			f.WaitReady(t, f.rules)
			seconds[form] = append(seconds[form], time.Since(began).Seconds())
		}
	}
	table(fmt.Sprintf("Moving %d roots, from the edit until every root is shown", size), "", "seconds")
	row("as one unit", spread(seconds[joined]))
	row("as separate units", spread(seconds[separate]))
	target(fmt.Sprintf("Moving that unit, against %d separate ones", size), 1, ratios(seconds[joined], seconds[separate]))
}

func (f *fleet) rootOfForm(i int, inUnit bool) *unstructured.Unstructured {
	root := f.root(i, 2300)
	labels := root.GetLabels()
	if labels[formLabel] = separate; inUnit {
		labels[formLabel] = joined
		lead := map[string]string{"namespace": namespaceOf(0), "name": nameOf(0)}
		_ = unstructured.SetNestedStringMap(root.Object, lead, "spec", "lead") // It fails only on a spec that is no map.
	}
	root.SetLabels(labels)
	return root
}

// assignmentWrites counts the writes of assignments from a change until the large unit is at rest with the given size.
func (f *fleet) assignmentWrites(t harness.T, size int, change func()) float64 {
	generations := func() (sum int64) {
		var list rules.ShardAssignmentList
		harness.Check(t, f.Client.List(t.Context(), &list))
		for _, assignment := range list.Items {
			sum += assignment.Generation
		}
		return sum
	}
	before, lead := generations(), f.root(0, 0)
	harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(lead), lead))
	change()
	harness.Eventually(t, "the unit has its new size", func() error {
		if unit := f.WaitShard(t, f.rules, lead, shards[0]).Spec.Unit; int(max(unit.Size, -unit.Size)) != size {
			return fmt.Errorf("it has %+v", unit)
		}
		return nil
	})
	time.Sleep(2 * settle) // The writer goes on while a new root settles, and any late write of an assignment is counted.
	f.WaitReady(t, f.rules)
	return float64(generations() - before)
}

// keepPatching writes the first count roots in turn through a proxy, until the returned function is called.
func (f *fleet) keepPatching(t harness.T, proxy *harness.Proxy, count int) (stop func() (tried, refused float64)) {
	writing, cancel := context.WithCancel(t.Context())
	var writer errgroup.Group
	var tried, refused int
	writer.Go(func() error {
		for ; writing.Err() == nil; tried++ {
			patch := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"spec":{"write":%q}}`, harness.UniqueName("n")))
			if err := proxy.Client.Patch(t.Context(), f.root(tried%count, 0), patch); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
				refused++
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return func() (float64, float64) {
		cancel()
		harness.Check(t, writer.Wait())
		return float64(tried), float64(refused)
	}
}
