package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// history is the API server's record of a fleet. If a watch breaks, the test fails: a gap would hide a violation.
type history struct {
	t *testing.T

	mu sync.Mutex // guards the fields below
	// versions has, for each Database, the versions that have reconciled it, in order.
	versions map[string][]string
	// order has name@version for each of those changes.
	order []string
	// drained has the name of the root of each handover, in the order in which they began.
	drained []string
	// draining has the roots that are, and mostDraining the most that were at once.
	draining     map[string]bool
	mostDraining int
}

func watchHistory(t *testing.T, c *harness.Cluster, kind harness.Databases, rulesName string) *history {
	h := &history{t: t, versions: map[string][]string{}, draining: map[string]bool{}}
	h.follow(c.Dynamic.Resource(kind.GVR()), "", func(database *unstructured.Unstructured) {
		name := database.GetName()
		version, _, _ := unstructured.NestedString(database.Object, "status", "operatorVersion")
		if seen := h.versions[name]; version != "" && (len(seen) == 0 || seen[len(seen)-1] != version) {
			h.versions[name] = append(seen, version)
			h.order = append(h.order, name+"@"+version)
		}
	})
	h.follow(c.Dynamic.Resource(rules.GroupVersion.WithResource("shardassignments")), rules.RulesLabel+"="+rulesName, func(assignment *unstructured.Unstructured) {
		name, _, _ := unstructured.NestedString(assignment.Object, "spec", "root", "name")
		if draining, _, _ := unstructured.NestedBool(assignment.Object, "spec", "draining"); !draining {
			delete(h.draining, name)
		} else if !h.draining[name] {
			h.draining[name], h.drained = true, append(h.drained, name)
		}
		h.mostDraining = max(h.mostDraining, len(h.draining))
	})
	return h
}

func (h *history) follow(resource dynamic.ResourceInterface, selector string, observe func(*unstructured.Unstructured)) {
	ctx := h.t.Context()
	list, err := resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
	harness.Check(h.t, err)
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return resource.Watch(ctx, options)
		},
	})
	harness.Check(h.t, err)
	var running sync.WaitGroup
	h.t.Cleanup(running.Wait)
	running.Go(func() {
		for event := range watcher.ResultChan() {
			object, ok := event.Object.(*unstructured.Unstructured)
			if !ok || event.Type == watch.Error {
				h.t.Errorf("the history's watch failed: %v", event.Object)
				return
			}
			h.mu.Lock()
			observe(object)
			h.mu.Unlock()
		}
		if ctx.Err() == nil {
			h.t.Error("the history's watch ended early")
		}
	})
}

// expect waits until each of the Databases has been run by exactly these versions.
func (h *history) expect(versions []string, names ...string) {
	h.t.Helper()
	harness.Eventually(h.t, fmt.Sprintf("%v have been run by %v", names, versions), func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if slices.ContainsFunc(names, func(name string) bool { return !slices.Equal(h.versions[name], versions) }) {
			return fmt.Errorf("the history is %v", h.versions)
		}
		return nil
	})
}

// reached returns the Databases that a version has run, in the order in which it first did.
func (h *history) reached(version string) (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, change := range h.order {
		if name, found := strings.CutSuffix(change, "@"+version); found {
			names = append(names, name)
		}
	}
	return names
}

// handovers waits for n of them to have begun, and returns all.
func (h *history) handovers(n int) (names []string) {
	h.t.Helper()
	harness.Eventually(h.t, fmt.Sprintf("%d handovers have begun", n), func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if names = slices.Clone(h.drained); len(names) < n {
			return fmt.Errorf("there are only %v", names)
		}
		return nil
	})
	return names
}

func (h *history) expectHandoversAtOnce(limit int) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.mostDraining == 0 || h.mostDraining > limit {
		h.t.Errorf("%d units were handed over at once, want 1 to %d", h.mostDraining, limit)
	}
}

func (h *history) forgetHandoversAtOnce() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mostDraining = 0
}
