package upgrade

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// Cluster is where the commands work. Its client must read from the API server, not from a cache.
type Cluster struct {
	client.Client
	// SystemNamespace has the Leases of the controller and the proxies.
	SystemNamespace string
	// Progress is told if a check has to wait.
	Progress io.Writer
}

// partLabel marks the objects that the commands create, apart from ShardRules and ShardRollouts.
// They overwrite and delete no role, ConfigMap, Secret, service account or workload that lacks it.
const partLabel = "shardgate.dev/part"

// The values of partLabel.
const (
	partGrants = "grants"
	partCopy   = "copy"
)

var (
	workloadKinds = []schema.GroupVersionKind{appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("StatefulSet")}
	rbacKinds     = []schema.GroupVersionKind{
		rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
		rbacv1.SchemeGroupVersion.WithKind("Role"), rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
	}
	podInputKinds = []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("ServiceAccount"), corev1.SchemeGroupVersion.WithKind("ConfigMap"), corev1.SchemeGroupVersion.WithKind("Secret"),
	}
)

func partLabels(rulesName, part string) client.MatchingLabels {
	return client.MatchingLabels{rules.RulesLabel: rulesName, partLabel: part}
}

// listKinds lists several kinds.
func (c Cluster) listKinds(ctx context.Context, kinds []schema.GroupVersionKind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind)
		if err := c.List(ctx, &list, options...); err != nil {
			return nil, err
		}
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
	return objects, nil
}

// stored returns the cluster's version of an object that a command wants to create, or nil if there is none.
func (c Cluster) stored(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(object.GroupVersionKind())
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), stored); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	for _, key := range []string{rules.RulesLabel, partLabel} {
		if stored.GetLabels()[key] != object.GetLabels()[key] {
			return nil, fmt.Errorf("%s exists, and this command did not create it: rename or delete it", nameOf(object))
		}
	}
	return stored, nil
}

// put creates objects. Those that exist are left as they are, except grants, which follow the operator's own roles.
func (c Cluster) put(objects []*unstructured.Unstructured) action {
	return func(ctx context.Context) error {
		for _, object := range objects {
			if err := c.putOne(ctx, object.DeepCopy()); err != nil {
				return fmt.Errorf("%s: %w", nameOf(object), err)
			}
		}
		return nil
	}
}

func (c Cluster) putOne(ctx context.Context, object *unstructured.Unstructured) error {
	stored, err := c.stored(ctx, object)
	switch {
	case err != nil:
		return err
	case stored == nil:
		return c.Create(ctx, object)
	case stored.GetDeletionTimestamp() != nil:
		return waitingFor("the deletion of an earlier %s", nameOf(object))
	case object.GetLabels()[partLabel] != partGrants:
		return nil
	}
	delete(object.Object, "metadata")
	maps.Copy(stored.Object, object.Object)
	return c.Update(ctx, stored)
}

// try has the API server judge the writes of put.
func (c Cluster) try(objects []*unstructured.Unstructured) action {
	return func(ctx context.Context) error {
		for _, object := range objects {
			// A binding's role is not there in a dry run.
			if err := c.dryRun().putOne(ctx, object.DeepCopy()); err != nil && (!apierrors.IsNotFound(err) || !strings.HasSuffix(object.GetKind(), "Binding")) {
				return err
			}
		}
		return nil
	}
}

func (c Cluster) dryRun() Cluster {
	c.Client = client.NewDryRunClient(c.Client)
	return c
}

// deleteExactly deletes this object, and not a later one of its name.
func (c Cluster) deleteExactly(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	err := c.Delete(ctx, object, append(options, client.Preconditions{UID: new(object.GetUID())})...)
	if apierrors.IsConflict(err) { // The UID differs, so it is gone.
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (c Cluster) deleteAll(objects []*unstructured.Unstructured) action {
	return func(ctx context.Context) error {
		for _, object := range objects {
			if err := c.deleteExactly(ctx, object); err != nil {
				return err
			}
		}
		return nil
	}
}

func nameOf(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

func namesOf(objects []*unstructured.Unstructured) []string {
	var names []string
	for _, object := range objects {
		names = append(names, nameOf(object))
	}
	return names
}
