package doctor

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/install"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

const installRemedy = "install the Helm chart, or run `shardgate install`"

// checkCRDs returns false if one is missing.
func (e *examination) checkCRDs(ctx context.Context) bool {
	objects, err := install.Objects(e.systemNamespace)
	if err != nil {
		e.unchecked("crds", "the CRDs", err)
		return true
	}
	for _, want := range objects[1:] { // The first is the namespace.
		stored := &unstructured.Unstructured{}
		stored.SetGroupVersionKind(want.GroupVersionKind())
		switch err := e.client.Get(ctx, client.ObjectKeyFromObject(want), stored); {
		case apierrors.IsNotFound(err):
			e.add("crds", Problem, installRemedy, "CRD %s is not installed", want.GetName())
		case err != nil:
			e.unchecked("crds", "CRD "+want.GetName(), err)
		case stored.GetDeletionTimestamp() != nil:
			e.add("crds", Problem, "delete the objects of that kind that remain, then "+installRemedy, "CRD %s is being deleted", want.GetName())
		case !equality.Semantic.DeepEqual(versions(want), versions(stored)):
			e.add("crds", Warning, "upgrade the chart or run `shardgate install`, whichever installed it; or use the shardgate binary of the cluster's release",
				"CRD %s is from another release than this binary", want.GetName())
		}
	}
	if len(e.Findings) == 0 {
		e.add("crds", OK, "", "the CRDs are installed and match this binary")
	}
	return e.Healthy()
}

func versions(crd *unstructured.Unstructured) []any {
	list, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	return list
}

func (e *examination) checkController(ctx context.Context, chosen []rules.ShardRules) {
	leads := slices.IndexFunc(e.systemLeases, func(l coordinationv1.Lease) bool { return l.Name == sharding.ControllerLease && holder(&l) != "" })
	if leads < 0 {
		e.add("controller", Problem,
			fmt.Sprintf("install the controller, read `kubectl -n %s logs deploy/%s`, or correct --system-namespace", e.systemNamespace, rules.ControllerName),
			"no controller holds Lease %s/%s, so new roots get no shard and nothing moves", e.systemNamespace, sharding.ControllerLease)
	} else {
		e.add("controller", OK, "", "%s leads", holder(&e.systemLeases[leads]))
	}

	var deployment appsv1.Deployment
	if err := e.client.Get(ctx, client.ObjectKey{Namespace: e.systemNamespace, Name: rules.ControllerName}, &deployment); err != nil {
		if !apierrors.IsNotFound(err) { // The controller may run outside the cluster.
			e.unchecked("permissions", "the controller's permissions", err)
		}
		return
	}
	needs := needsOf(schema.GroupResource{Resource: "namespaces"}, "", "list", "watch")
	for _, shardRules := range chosen {
		operator, err := shardRules.Spec.EffectiveOperator()
		if err != nil {
			continue // Its status says why.
		}
		for _, root := range operator.Roots {
			if resource, installed := e.resourceOf(root.GroupKind); installed {
				needs = append(needs, needsOf(resource, "", "get", "list", "watch")...)
			}
		}
	}
	e.checkAccess(ctx, "the controller", accountOf(e.systemNamespace, deployment.Spec.Template), needs,
		"add the preset to the chart's `presets` value or the resources to `readResources`, or bind a role that grants them")
}
