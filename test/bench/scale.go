package main

import (
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	// rootSpecBytes makes a root of 3 KB.
	rootSpecBytes = 2600
	// These are done in each round. The round's sample is their median.
	movesPerRound, newRootsPerRound, changesPerRound = 3, 25, 300
)

// scaleMeasure is the title of a row.
type scaleMeasure string

const (
	assignTime         scaleMeasure = "controller: time to assign all, s (one sample)"
	controllerStart    scaleMeasure = "controller: time to start again, s"
	controllerPrivate  scaleMeasure = "controller: private memory, MB"
	controllerResident scaleMeasure = "controller: resident memory, MB"
	controllerPeak     scaleMeasure = "controller: highest resident memory, MB"
	changeCPU          scaleMeasure = "controller: CPU for one changed root, ms"
	proxyStart         scaleMeasure = "proxy: time to start and sync an operator, s"
	proxyPrivate       scaleMeasure = "proxy: private memory, MB"
	ruleMove           scaleMeasure = "one move by a rule, from the edit to the first accepted write, ms"
	ruleMoveNet        scaleMeasure = "one move by a rule, less `settle`, ms"
	pinMove            scaleMeasure = "one move by a pin, ms"
	pinMoveNet         scaleMeasure = "one move by a pin, less `settle`, ms"
	newRootTime        scaleMeasure = "one new root, from its create to its operator's watch, ms"
)

// scaleRows has the most that each measure may grow for ten times the roots, or 0 if it has no target.
var scaleRows = []struct {
	measure scaleMeasure
	most    float64
}{
	{assignTime, 11}, {controllerStart, 11}, {controllerPrivate, 11}, {controllerResident, 0}, {controllerPeak, 0}, {changeCPU, 0},
	{proxyStart, 11}, {proxyPrivate, 11}, {ruleMove, 1.5}, {ruleMoveNet, 0}, {pinMove, 1.5}, {pinMoveNet, 0}, {newRootTime, 1.5},
}

// scaleSamples has one sample of each measure for each round.
type scaleSamples map[scaleMeasure][]float64

func (s scaleSamples) add(measure scaleMeasure, sample float64) {
	s[measure] = append(s[measure], sample)
}

// growingFleet is one cluster that goes through all the sizes. Roots move from its third shard to its fourth.
type growingFleet struct {
	*fleet
	// added counts the new roots that the rounds have created, and moved those that they have moved.
	added, moved int
	oneByOne     rules.Rule
}

// measureScale compares a fleet with one of roots ten times as large, and with one of ten times as many.
func measureScale(t harness.T) {
	f := &growingFleet{fleet: newCluster(t, 0), oneByOne: rules.Rule{Name: "one-by-one", Shard: shards[3]}}
	f.Install(t)
	f.createRules(t)
	few, many := *roots, 10**roots
	small := f.measureSize(t, few)
	f.storeRoots(t, 10*rootSpecBytes+3600)
	heavy := scaleSamples{}
	for range *rounds {
		within(t, func(t harness.T) { f.controllerRound(t, heavy, func() {}) })
	}
	large := f.measureSize(t, many)

	describe := func(samples []float64) string {
		switch len(samples) {
		case 0:
			return ""
		case 1:
			return figure(samples[0])
		}
		return spread(samples)
	}
	table("Scale, with one child for each root", "median (least to most)", fmt.Sprintf("%d roots of 3 KB", few), fmt.Sprintf("%d of 30 KB", few), fmt.Sprintf("%d of 3 KB", many), "last to first")
	for _, r := range scaleRows {
		growth := ratios(large[r.measure], small[r.measure])
		row(string(r.measure), describe(small[r.measure]), describe(heavy[r.measure]), describe(large[r.measure]), describe(growth))
		if r.most > 0 {
			target(fmt.Sprintf("%d roots against %d: %s", many, few, r.measure), r.most, growth)
		}
	}
	target(fmt.Sprintf("%d roots of 3 KB: %s", few, controllerPrivate), 60, small[controllerPrivate])
	target(fmt.Sprintf("%d roots of 3 KB: %s", few, controllerResident), 60, small[controllerResident])
	// A tenth is allowed for where in its cycle the garbage collector happens to be.
	target("roots of 30 KB against 3 KB: "+string(controllerPrivate), 1.1, ratios(heavy[controllerPrivate], small[controllerPrivate]))
	for size, samples := range map[int]scaleSamples{few: small, many: large} {
		plot(memoryByRoots, "controller", float64(size), median(samples[controllerPrivate]))
		plot(memoryByRoots, "proxy", float64(size), median(samples[proxyPrivate]))
		plot(startByRoots, "controller", float64(size), median(samples[controllerStart]))
		plot(startByRoots, "proxy and its operator", float64(size), median(samples[proxyStart]))
	}
}

// measureSize grows the fleet, has all of it assigned, and then starts the controller and a proxy again for each round.
func (f *growingFleet) measureSize(t harness.T, size int) scaleSamples {
	fmt.Fprintf(os.Stderr, "storing %d roots and as many children\n", size)
	f.size = size
	f.dropFromEtcd(t, rules.GroupVersion.WithResource("shardassignments"))
	f.storeRoots(t, rootSpecBytes)
	f.storeInEtcd(t, corev1.SchemeGroupVersion.WithResource("configmaps"), size, func(i int) client.Object {
		child := f.configMapOf(i, fmt.Sprintf("child-%d", i), 100)
		child.APIVersion, child.Kind = "v1", "ConfigMap"
		return child
	})
	samples := scaleSamples{}
	within(t, func(t harness.T) { samples.add(assignTime, f.startController(t)) })
	within(t, func(t harness.T) {
		f.startOperator(t, f.startProxy(t, shards[2]).Kubeconfig, "configmaps")
		for round := range *rounds {
			fmt.Fprintf(os.Stderr, "round %d with %d roots\n", round+1, size)
			within(t, func(t harness.T) { f.controllerRound(t, samples, func() { f.proxyRound(t, samples) }) })
		}
	})
	return samples
}

// storeRoots gives each root a label of its own, as most tools do.
func (f *growingFleet) storeRoots(t harness.T, bytes int) {
	f.storeInEtcd(t, f.kind.GVR(), f.size, func(i int) client.Object {
		root := f.root(i, bytes)
		labels := root.GetLabels()
		labels["app.kubernetes.io/instance"] = root.GetName()
		root.SetLabels(labels)
		root.SetGeneration(1)
		return root
	})
}

// startController returns the seconds until the controller has judged and assigned every root.
func (f *growingFleet) startController(t harness.T) float64 {
	began := time.Now()
	controller := f.StartController(t)
	t.Cleanup(func() { controller.Stop(t) }) // It releases its Lease, so the next one need not wait.
	f.controller = controller
	f.awaitUnits(t, f.size+f.added)
	return time.Since(began).Seconds()
}

// controllerRound reads the controller's memory last, when it has been at work.
func (f *growingFleet) controllerRound(t harness.T, samples scaleSamples, work func()) {
	samples.add(controllerStart, f.startController(t))
	work()
	pid, change := f.controller.PID(), harness.UniqueName("change")
	before := cpuSeconds(t, pid)
	for i := range changesPerRound {
		f.Patch(t, f.root(i%f.size, 0), fmt.Sprintf(`{"metadata":{"labels":{"change":"%s-%d"}}}`, change, i))
	}
	samples.add(changeCPU, (cpuSeconds(t, pid)-before)*1000/changesPerRound)
	samples.add(controllerPrivate, privateMB(t, pid))
	samples.add(controllerResident, residentMB(t, pid))
	samples.add(controllerPeak, procField(t, pid, "status", "VmHWM")*1024/megabyte)
}

func (f *growingFleet) proxyRound(t harness.T, samples scaleSamples) {
	began := time.Now()
	gaining := f.startProxy(t, shards[3])
	f.startOperator(t, gaining.Kubeconfig, "configmaps")
	samples.add(proxyStart, time.Since(began).Seconds())
	samples.add(proxyPrivate, privateMB(t, gaining.PID()))

	var byRule, byPin []float64
	for range movesPerRound {
		byRule = append(byRule, f.move(t, gaining, func(root *unstructured.Unstructured) {
			f.oneByOne.Match.Names = append(f.oneByOne.Match.Names, root.GetName())
			f.putFirst(t, f.oneByOne)
		}))
		byPin = append(byPin, f.move(t, gaining, func(root *unstructured.Unstructured) {
			f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
				spec.Pins = append(spec.Pins, rules.Pin{Kind: root.GetKind(), Namespace: root.GetNamespace(), Name: root.GetName(), Shard: shards[3]})
			})
		}))
	}
	samples.add(ruleMove, median(byRule))
	samples.add(ruleMoveNet, median(byRule)-float64(settle.Milliseconds()))
	samples.add(pinMove, median(byPin))
	samples.add(pinMoveNet, median(byPin)-float64(settle.Milliseconds()))
	samples.add(newRootTime, median(f.addRoots(t, gaining)))
}

// move times the move of the next root that has not moved yet.
func (f *growingFleet) move(t harness.T, gaining *harness.Proxy, edit func(root *unstructured.Unstructured)) float64 {
	root := f.root(f.moved*len(shards)+2, 0)
	f.moved++
	return timeMove(t, gaining, root, func() { edit(root) })
}

// addRoots returns the milliseconds from the create of each new root to its event in a watch through the proxy.
func (f *growingFleet) addRoots(t harness.T, proxy *harness.Proxy) (samples []float64) {
	batch := harness.UniqueName("new")
	watch, err := proxy.Dynamic.Resource(f.kind.GVR()).Namespace(namespaceOf(0)).Watch(t.Context(), metav1.ListOptions{LabelSelector: batchLabel + "=" + batch})
	harness.Check(t, err)
	defer watch.Stop()
	for n := range newRootsPerRound {
		root := f.root(0, rootSpecBytes)
		root.SetName(fmt.Sprintf("%s-%d", batch, n))
		root.SetLabels(map[string]string{shardLabel: shards[3], batchLabel: batch})
		began := time.Now()
		f.Create(t, root)
		f.added++
		select {
		case event := <-watch.ResultChan():
			if arrived, ok := event.Object.(client.Object); !ok || arrived.GetName() != root.GetName() {
				t.Fatalf("instead of %s, the watch brought %v", root.GetName(), event)
			}
		case <-time.After(harness.Timeout):
			t.Fatalf("%s has not reached its shard", root.GetName())
		}
		samples = append(samples, milliseconds(began))
	}
	return samples
}
