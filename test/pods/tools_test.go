package pods_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/harness"
)

// tool is what installs and upgrades the operator. None of them knows of Shardgate. Helm is the real program, and
// the others are models of what Flux, Argo CD and OLM do to the objects that they manage.
type tool interface {
	// deploy returns without waiting for Pods.
	deploy(t *testing.T, r release)
}

type helm struct{ *operator }

func (h helm) deploy(t *testing.T, r release) {
	t.Helper()
	h.run(t, append([]string{"helm", "upgrade", "--install"}, h.helmArgs(t, r)...)...)
}

// instanceLabel is the label by which Argo CD, in its label mode, recognises the objects of an application.
const instanceLabel = "app.kubernetes.io/instance"

// gitOps applies the operator's manifests every two seconds, and deletes whatever else has their label.
type gitOps struct {
	*operator
	write func(context.Context, *unstructured.Unstructured) error

	mu        sync.Mutex // guards manifests, and is held for the whole of a sync
	manifests []*unstructured.Unstructured
}

func startGitOps(t *testing.T, o *operator) *gitOps {
	g := &gitOps{operator: o}
	g.write = g.apply
	repeat(t, 2*time.Second, g.sync)
	return g
}

func (g *gitOps) deploy(t *testing.T, r release) {
	t.Helper()
	g.commit(t, g.render(t, r))
}

func (g *gitOps) render(t *testing.T, r release) []*unstructured.Unstructured {
	t.Helper()
	rendered, err := g.try(t.Context(), append([]string{"helm", "template"}, g.helmArgs(t, r)...)...)
	harness.Check(t, err)
	documents, err := manifest.Read("the operator's chart", strings.NewReader(rendered))
	harness.Check(t, err)
	var objects []*unstructured.Unstructured
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	return objects
}

func (g *gitOps) commit(t *testing.T, manifests []*unstructured.Unstructured) {
	t.Helper()
	g.mu.Lock()
	g.manifests = manifests
	g.mu.Unlock()
	harness.Check(t, g.sync(t.Context()))
}

func (g *gitOps) sync(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	kinds := map[schema.GroupVersionKind]bool{}
	for _, object := range g.manifests {
		kinds[object.GroupVersionKind()] = true
		if err := g.write(ctx, object.DeepCopy()); err != nil {
			return err
		}
	}
	for kind := range kinds {
		if err := g.prune(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

func (g *gitOps) apply(ctx context.Context, object *unstructured.Unstructured) error {
	return g.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("gitops"), client.ForceOwnership)
}

// prune fails the test too, because every release has the same objects: anything else with the label is Shardgate's.
func (g *gitOps) prune(ctx context.Context, kind schema.GroupVersionKind) error {
	var labelled unstructured.UnstructuredList
	labelled.SetGroupVersionKind(kind)
	if err := g.Client.List(ctx, &labelled, client.MatchingLabels{instanceLabel: g.name}); err != nil {
		return err
	}
	for _, live := range labelled.Items {
		if slices.ContainsFunc(g.manifests, func(wanted *unstructured.Unstructured) bool {
			return wanted.GroupVersionKind() == kind && client.ObjectKeyFromObject(wanted) == client.ObjectKeyFromObject(&live)
		}) {
			continue
		}
		if err := g.Client.Delete(ctx, &live); err != nil {
			return err
		}
		return fmt.Errorf("%s %s has the operator's label, and was pruned", kind.Kind, live.GetName())
	}
	return nil
}

// owner is gitOps with two habits of OLM. It overwrites a Deployment's whole spec, so that no field that someone else
// has set survives. And each release has an owner object, as OLM has a ClusterServiceVersion, which it deletes after
// an upgrade, so that whatever still refers to that object is garbage collected.
type owner struct {
	*gitOps
	current *corev1.ConfigMap
}

func startOwner(t *testing.T, o *operator) *owner {
	w := &owner{gitOps: &gitOps{operator: o}}
	w.write = w.overwrite
	repeat(t, 2*time.Second, w.sync)
	return w
}

func (w *owner) deploy(t *testing.T, r release) {
	t.Helper()
	next := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.name, GenerateName: ownerPrefix}}
	w.Create(t, next)
	manifests := w.render(t, r)
	for _, object := range manifests {
		if object.GetNamespace() != "" {
			object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: next.Name, UID: next.UID}})
		}
	}
	w.commit(t, manifests)
	if w.current != nil {
		harness.Check(t, w.Client.Delete(t.Context(), w.current))
	}
	w.current = next
}

const ownerPrefix = "owner-of-release-"

func (w *owner) overwrite(ctx context.Context, object *unstructured.Unstructured) error {
	if object.GetKind() != "Deployment" {
		return w.apply(ctx, object)
	}
	// The Deployment controller writes many times in a row during a rollout.
	return retry.RetryOnConflict(wait.Backoff{Steps: 50, Duration: 100 * time.Millisecond}, func() error {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(object.GroupVersionKind())
		if err := w.Client.Get(ctx, client.ObjectKeyFromObject(object), live); apierrors.IsNotFound(err) {
			return w.Client.Create(ctx, object)
		} else if err != nil {
			return err
		}
		live.Object["spec"] = object.Object["spec"]
		live.SetLabels(object.GetLabels())
		live.SetOwnerReferences(object.GetOwnerReferences())
		return w.Client.Update(ctx, live)
	})
}
