package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// testInterruptions takes a Deployment through every command. Each is interrupted after each of its writes, and run again.
func testInterruptions(t *testing.T, cluster *harness.Cluster, elects bool) {
	o := newOperator(t, cluster, elects)
	o.start()
	original := o.inventory()
	begin := func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) {
		return c.Begin(ctx, o.name, upgrade.BeginOptions{})
	}
	cancel := func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) {
		return c.Cancel(ctx, o.name, false)
	}
	rollOut := func() {
		o.interrupt(func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) {
			return c.Start(ctx, o.name, rules.ShardRolloutSpec{Steps: []rules.Step{{Percent: 100}}, MaxInFlight: 2, MinHealthy: &metav1.Duration{}}, nil)
		})
		o.run("rollout", "status", o.name, "--wait")
	}

	o.interrupt(func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) {
		return c.Adopt(ctx, upgrade.AdoptOptions{
			Namespace: o.name, Workloads: []upgrade.WorkloadName{{Kind: "Deployment", Name: "operator"}}, Name: o.name, Spec: &o.description().Spec,
		})
	})
	o.waitVersion("1.0.0")
	adopted := o.inventory()
	if key := "Deployment " + o.name + "/operator"; adopted[key] != original[key] {
		t.Errorf("adopt has changed the workload from %s to %s", original[key], adopted[key])
	}

	t.Log("An upgrade that is cancelled after its rollout has completed")
	o.interrupt(begin)
	o.setVersion("2.0.0")
	o.waitVersion("1.0.0")
	rollOut()
	o.waitVersion("2.0.0")
	o.expectShards("v1-0-0 []", "next [*/operator:2.0.0]")
	o.interrupt(cancel)
	o.waitVersion("1.0.0")
	o.expectShards("v1-0-0 []", "next [*]")
	o.setVersion("1.0.0")
	expectGone := o.plantBreaker("next")
	o.interrupt(cancel)
	expectGone()
	o.waitVersion("1.0.0")
	o.expectShards("v1-0-0 [*/operator:1.0.0]")
	o.expectObjects(adopted)

	t.Log("A change of configuration alone")
	o.interrupt(begin)
	o.setSettings("new")
	rollOut()
	expectGone = o.plantBreaker("v1-0-0")
	o.interrupt(func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) { return c.Finish(ctx, o.name) })
	expectGone()
	o.waitVersion("1.0.0")
	o.expectShards("next [*/operator:1.0.0]")
	o.expectObjects(adopted)

	expectGone = o.plantBreaker("next")
	o.interrupt(func(ctx context.Context, c upgrade.Cluster) (*upgrade.Plan, error) {
		return c.Remove(ctx, o.name, false)
	})
	expectGone()
	o.waitVersion("1.0.0")
	o.expectObjects(original)
	o.expectNoTrace()
}

// interrupt runs a command until it gets to its end. Each run is stopped right after the first write that no earlier run has made.
func (o *operator) interrupt(command func(context.Context, upgrade.Cluster) (*upgrade.Plan, error)) {
	o.t.Helper()
	direct, err := client.NewWithWatch(o.Config, client.Options{Scheme: o.Client.Scheme(), Mapper: o.Client.RESTMapper()})
	harness.Check(o.t, err)
	made := map[string]bool{}
	var progress strings.Builder
	runOnce := func() error {
		ctx, cancel := context.WithTimeout(o.t.Context(), commandLimit)
		defer cancel()
		var running bool // Until then, the writes are dry runs.
		plan, err := command(ctx, upgrade.Cluster{SystemNamespace: harness.SystemNamespace, Progress: &progress, Client: afterEachWrite(direct, func(write string) {
			if running && !made[write] {
				made[write] = true
				progress.WriteString("interrupted after " + write + "\n")
				cancel()
			}
		})})
		if err != nil {
			return err
		}
		if err := plan.Verify(ctx); err != nil {
			return err
		}
		running = true
		return plan.Run(ctx, &progress)
	}
	ended := make(chan error, 1)
	go func() {
		err := runOnce()
		for errors.Is(err, context.Canceled) && o.t.Context().Err() == nil {
			err = runOnce()
		}
		ended <- err
	}()
	harness.EventuallyWithin(o.t, 2*commandLimit, "the command has ended", func() error {
		if o.syncPods(); len(ended) == 0 {
			return errors.New("it runs")
		}
		return nil
	})
	if err := <-ended; err != nil || len(made) < 2 {
		o.t.Fatalf("after %d interruptions the command ended with %v:\n%s", len(made), err, &progress)
	}
}

// afterEachWrite returns a client that describes each write by its effect, so that a repeated one looks the same.
func afterEachWrite(direct client.WithWatch, report func(string)) client.Client {
	after := func(verb string, object client.Object, err error) error {
		name := object.GetName()
		if pod, isPod := object.(*corev1.Pod); isPod {
			if verb == "create" { // Pods are created only as dry runs.
				return err
			}
			name = "of " + pod.GenerateName + " in " + pod.Labels[rules.ShardLabel]
		}
		if err == nil {
			report(fmt.Sprintf("%s %T %s %s/%s, generation %d, %s", verb, object, object.GetObjectKind().GroupVersionKind().Kind,
				object.GetNamespace(), name, object.GetGeneration(), object.GetAnnotations()["shardgate.dev/upgrade"]))
		}
		return err
	}
	return interceptor.NewClient(direct, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
			return after("create", object, c.Create(ctx, object, options...))
		},
		Update: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.UpdateOption) error {
			return after("update", object, c.Update(ctx, object, options...))
		},
		Patch: func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			return after("patch", object, c.Patch(ctx, object, patch, options...))
		},
		Delete: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.DeleteOption) error {
			return after("delete", object, c.Delete(ctx, object, options...))
		},
	})
}

// expectObjects fails unless the same objects exist as in an earlier inventory.
func (o *operator) expectObjects(earlier map[string]string) {
	o.t.Helper()
	if diff := cmp.Diff(slices.Sorted(maps.Keys(earlier)), slices.Sorted(maps.Keys(o.inventory()))); diff != "" {
		o.t.Errorf("the objects differ (-want +got):\n%s", diff)
	}
}

// expectNoTrace fails if a Pod has a proxy, or if an assignment, a proxy Lease or a renamed leader lease is left.
func (o *operator) expectNoTrace() {
	o.t.Helper()
	for _, pod := range o.running {
		if pod.shard != "" {
			o.t.Errorf("Pod %s still has a proxy", pod.name)
		}
	}
	var assignments rules.ShardAssignmentList
	harness.Check(o.t, o.Client.List(o.t.Context(), &assignments, client.MatchingLabels{rules.RulesLabel: o.name}))
	if len(assignments.Items) > 0 {
		o.t.Errorf("%d assignments are left", len(assignments.Items))
	}
	var leases coordinationv1.LeaseList
	harness.Check(o.t, o.Client.List(o.t.Context(), &leases))
	for _, lease := range leases.Items {
		if lease.Labels[rules.RulesLabel] == o.name || strings.HasPrefix(lease.Name, o.kind.Lease()+"-") {
			o.t.Errorf("Lease %s/%s is left", lease.Namespace, lease.Name)
		}
	}
}
