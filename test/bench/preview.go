package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/preview/sandbox"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

// unlimited lets the sample operator go as fast as the API server does.
var unlimited = []string{"--qps=10000", "--workers=4"}

// databases is a fleet that the sample operator has built.
type databases struct {
	*harness.Cluster
	harness.Databases
	namespace string
	size      int
	// version is the one that reconciled the fleet last.
	version int
}

// measurePreview previews a fleet of a tenth of the roots, and compares it with upgrading that fleet directly.
func measurePreview(t harness.T) {
	cluster := harness.NewCluster(t, controlplane.Options{})
	d := &databases{Cluster: cluster, Databases: cluster.NewDatabases(t), namespace: cluster.Namespace(t, "shop")}
	size := *roots / 10

	d.grow(t, size/10)
	table("Memory of a preview", "units", "units that restart", "live heap, MB")
	d.measureMemory(t, size/10)
	d.grow(t, size)
	for _, restarts := range []int{0, size / 10, size} {
		d.measureMemory(t, restarts)
	}

	table(fmt.Sprintf("Time to preview %d units that all restart, s", size), "operator", "directly", "preview", "with the running version too")
	for _, operator := range []struct {
		name  string
		flags []string
	}{{"50 requests a second, 1 worker", nil}, {"no rate limit, 4 workers", unlimited}} {
		options := preview.Options{Next: d.sample(t, d.version+1, operator.flags...)}
		alone := d.preview(t, options, size)
		options.Running = new(d.sample(t, d.version, operator.flags...))
		both := d.preview(t, options, size)
		directly := d.upgrade(t, operator.flags...)
		row(operator.name, figure(directly), against(alone, directly), against(both, directly))
	}
}

func (d *databases) grow(t harness.T, size int) {
	fmt.Fprintf(os.Stderr, "building %d databases\n", size)
	inParallel(t, size-d.size, func(i int) error { return d.Client.Create(t.Context(), d.New(d.namespace, nameOf(d.size+i))) })
	d.size = size
	d.upgrade(t, unlimited...)
}

func versionName(version int) string { return fmt.Sprintf("%d.0.0", version) }

// upgrade runs the next version with no proxy, and returns the seconds from its start until it has reconciled the fleet.
func (d *databases) upgrade(t harness.T, flags ...string) (seconds float64) {
	d.version++
	within(t, func(t harness.T) {
		watcher, err := d.Dynamic.Resource(d.GVR()).Watch(t.Context(), metav1.ListOptions{})
		harness.Check(t, err)
		defer watcher.Stop()
		harness.Build(t, "test/operator")
		began, reconciled := time.Now(), sets.New[string]()
		operator := d.LaunchOperator(t, d.Kubeconfig, versionName(d.version), flags...)
		for len(reconciled) < d.size {
			database, is := (<-watcher.ResultChan()).Object.(*unstructured.Unstructured)
			if !is {
				t.Fatalf("the watch ended with %d databases reconciled", len(reconciled))
			}
			if harness.StatusOf(t, database).OperatorVersion == versionName(d.version) {
				reconciled.Insert(database.GetName())
			}
		}
		seconds = time.Since(began).Seconds()
		operator.Stop(t)
	})
	return seconds
}

func (d *databases) sample(t harness.T, version int, flags ...string) preview.Version {
	command := append([]string{harness.Build(t, "test/operator"), "--group=" + d.Group, "--version=" + versionName(version), "--lease=" + d.Lease()}, flags...)
	return preview.Version{Sandbox: sandbox.Local{Command: command, Namespace: "default", Shardgate: harness.Build(t, "cmd/shardgate")}}
}

// preview returns the seconds that a whole preview takes. They include the wait to see that the operator is at rest.
func (d *databases) preview(t harness.T, options preview.Options, restarts int) float64 {
	options.Config, options.Rules = d.Config, d.Rules()
	began := time.Now()
	found, err := preview.Run(t.Context(), options)
	harness.Check(t, err)
	if found.Count(result.Restarts) != restarts || found.Count(result.Unchanged) != d.size-restarts {
		t.Fatalf("%d units restart and %d are unchanged, of %d", found.Count(result.Restarts), found.Count(result.Unchanged), d.size)
	}
	return time.Since(began).Seconds()
}

func (d *databases) measureMemory(t harness.T, restarts int) {
	var names []string
	for i := range restarts {
		names = append(names, nameOf(i))
	}
	version := d.sample(t, d.version, append(unlimited, "--restart="+strings.Join(names, ","))...)
	weighed, before := &weighedSandbox{Sandbox: version.Sandbox}, liveHeapMB()
	d.preview(t, preview.Options{Next: preview.Version{Sandbox: weighed}}, restarts)
	row(fmt.Sprint(d.size), fmt.Sprint(restarts), figure(weighed.heapMB-before))
}

// weighedSandbox measures the heap once its operator has ended, when the overlay holds all that was written.
type weighedSandbox struct {
	preview.Sandbox
	heapMB float64
}

func (w *weighedSandbox) Run(ctx context.Context, api http.Handler) error {
	err := w.Sandbox.Run(ctx, api)
	w.heapMB = liveHeapMB()
	return err
}

func liveHeapMB() float64 {
	// The second collection empties the pools of buffers.
	runtime.GC()
	runtime.GC()
	var statistics runtime.MemStats
	runtime.ReadMemStats(&statistics)
	return float64(statistics.HeapAlloc) / megabyte
}
