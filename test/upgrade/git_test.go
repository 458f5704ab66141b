package upgrade

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// repository applies manifests on the server's side and prunes the rest, as Flux does.
type repository struct {
	*operator
	applied []*unstructured.Unstructured
}

func (r *repository) commit(objects []*unstructured.Unstructured) {
	r.t.Helper()
	for _, object := range objects {
		harness.Check(r.t, r.Client.Apply(r.t.Context(), client.ApplyConfigurationFromUnstructured(object.DeepCopy()), client.FieldOwner("git"), client.ForceOwnership))
	}
	for _, old := range r.applied {
		if !slices.ContainsFunc(objects, func(object *unstructured.Unstructured) bool {
			return object.GetKind() == old.GetKind() && client.ObjectKeyFromObject(object) == client.ObjectKeyFromObject(old)
		}) {
			harness.Check(r.t, r.Client.Delete(r.t.Context(), old))
		}
	}
	r.applied = objects
}

// commitThenRun commits what a command prints, and runs the command. A sync must then have nothing to undo.
func (r *repository) commitThenRun(args ...string) {
	r.t.Helper()
	objects, _ := r.printed(args...)
	r.commit(objects)
	r.run(args...)
	before := r.inventory()
	r.commit(objects)
	if diff := cmp.Diff(before, r.inventory()); diff != "" {
		r.t.Errorf("a sync after %q has changed:\n%s", args, diff)
	}
}

func testManifestsFirst(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, true)
	o.start()
	git := &repository{operator: o}
	git.commitThenRun(o.adoptArgs()...)
	git.commitThenRun("upgrade", "begin", o.name)
	o.setVersion("2.0.0")
	start := []string{"rollout", "start", o.name, "--steps=100%", "--min-healthy=0s", "--max-in-flight=2", "--wait"}
	o.refuses(1, "not safe to apply yet", append(start, "--print")...)
	o.waitVersion("1.0.0")
	harness.Eventually(t, "the new version has replaced the old in its shard", func() error {
		if o.syncPods(); len(o.pods()) != 2 {
			return errors.New("there are more Pods than its own and the copy's")
		}
		return nil
	})
	(&repository{operator: o}).commitThenRun(start...)
	git.commitThenRun("upgrade", "finish", o.name)
	o.expectShards("next [*/operator:2.0.0]")
	o.waitVersion("2.0.0")

	git.commitThenRun("upgrade", "begin", o.name)
	o.expectShards("next []", "next-2 [*]")
	git.commitThenRun("upgrade", "cancel", o.name)
	o.expectShards("next [*/operator:2.0.0]")
	o.waitVersion("2.0.0")
	if objects, _ := o.printed("remove", o.name); len(objects) > 0 {
		t.Errorf("remove leaves %d objects in Git", len(objects))
	}
}
