package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// sortSamples puts the samples in the scratch namespace, and tells the roots from the operator's other inputs.
func (e *exercise) sortSamples() error {
	for _, given := range e.Samples {
		sample := given.DeepCopy()
		name := nameOf(sample)
		namespaced, err := e.cluster.IsObjectNamespaced(sample)
		switch {
		case meta.IsNoMatchError(err):
			return fmt.Errorf("the cluster does not serve %s %s, the kind of the sample %s: install the operator's CRDs first", sample.GetAPIVersion(), name.Kind, name.name)
		case err != nil:
			return err
		case !namespaced:
			return fmt.Errorf("the sample %s is cluster-scoped, and verify changes nothing outside its namespace: take it out of the samples, and apply it yourself if the operator needs it", name)
		case name.name == "":
			return fmt.Errorf("a sample of kind %s has no metadata.name: give it one", name.Kind)
		case sample.GetNamespace() != "" && sample.GetNamespace() != e.Namespace:
			// Its references would still name the other namespace, so it is not moved silently.
			return fmt.Errorf("the sample %s is in namespace %s: remove its metadata.namespace, or set it to %s", name, sample.GetNamespace(), e.Namespace)
		case e.judge.samples.Has(name):
			return fmt.Errorf("the samples have %s twice: remove one", name)
		}
		sample.SetNamespace(e.Namespace)
		sample.SetResourceVersion("") // A sample may have been saved with kubectl get.
		e.judge.samples.Insert(name)
		if e.policy.IsRoot(name.GroupKind) {
			e.roots = append(e.roots, sample)
		} else {
			e.inputs = append(e.inputs, sample)
		}
	}
	var rootKinds []string
	for _, root := range e.policy.Operator.Roots {
		rootKinds = append(rootKinds, schema.GroupKind(root.GroupKind).String())
		if _, err := e.cluster.RESTMapper().RESTMapping(schema.GroupKind(root.GroupKind)); meta.IsNoMatchError(err) && !root.Optional {
			return fmt.Errorf("the cluster does not serve the root kind %s: install the operator's CRDs first", schema.GroupKind(root.GroupKind))
		}
	}
	if len(e.roots) == 0 {
		return errors.New("the samples have no root, so nothing would move: add an object of a root kind, such as " + strings.Join(rootKinds[:min(len(rootKinds), 3)], " or "))
	}
	return nil
}

// checkPermissions names all that the user may not do, before anything is changed.
func (e *exercise) checkPermissions(ctx context.Context) error {
	var missing []string
	var failure error
	allowed := func(namespace string, resource schema.GroupResource, subresource, verb string) bool {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: verb, Group: resource.Group, Resource: resource.Resource, Subresource: subresource,
		}}}
		if failure == nil {
			failure = e.cluster.Create(ctx, review)
		}
		return review.Status.Allowed
	}
	need := func(namespace string, resource schema.GroupResource, subresource string, verbs ...string) {
		if verbs = slices.DeleteFunc(verbs, func(verb string) bool { return allowed(namespace, resource, subresource, verb) }); len(verbs) > 0 {
			missing = append(missing, strings.TrimSuffix(strings.Join(verbs, "/")+" "+resource.String()+"/"+subresource, "/"))
		}
	}
	own := func(resource string) schema.GroupResource {
		return rules.GroupVersion.WithResource(resource).GroupResource()
	}
	need("", own("shardrules"), "", "get", "list", "watch", "create", "patch", "delete")
	need("", own("shardrules"), "status", "update")
	need("", own("shardassignments"), "", "list", "watch", "create", "update", "delete")
	need("", own("shardrollouts"), "", "list", "watch")
	need("", schema.GroupResource{Resource: "namespaces"}, "", "get", "list", "watch")
	need("", coordinationv1.Resource("leases"), "", "list")
	outside := missing
	missing = nil
	if !allowed(e.Namespace, schema.GroupResource{Group: "*", Resource: "*"}, "", "*") {
		for _, resource := range e.scratch.resources {
			need(e.Namespace, resource.GroupResource(), "", "list", "watch")
		}
		for _, sample := range slices.Concat(e.inputs, e.roots) {
			need(e.Namespace, e.resourceOf(sample), "", "create", "patch", "delete")
		}
	}
	var lacks []string
	if len(outside) > 0 {
		lacks = append(lacks, "in the cluster: "+strings.Join(outside, ", "))
	}
	if len(missing) > 0 {
		lacks = append(lacks, "in namespace "+e.Namespace+": "+someOf(missing))
	}
	if failure != nil || len(lacks) == 0 {
		return failure
	}
	return fmt.Errorf("you lack permissions %s. Grant those, or use an administrator's credentials", strings.Join(lacks, "; and "))
}

func (e *exercise) resourceOf(sample *unstructured.Unstructured) schema.GroupResource {
	if i := slices.IndexFunc(e.scratch.resources, func(r kinds.Resource) bool { return r.Kind == nameOf(sample).GroupKind }); i >= 0 {
		return e.scratch.resources[i].GroupResource()
	}
	return schema.GroupResource{}
}

// findNeighbours looks at the cluster's Leases for a Shardgate controller, and for another instance of the operator.
// It returns the controller's namespace, if one runs.
func (e *exercise) findNeighbours(ctx context.Context) (systemNamespace string, err error) {
	var leases coordinationv1.LeaseList
	if err := e.cluster.List(ctx, &leases); err != nil {
		return "", err
	}
	for _, lease := range leases.Items {
		switch {
		case !isHeld(&lease):
		// The controller of another verify serves only its own rules.
		case lease.Name == sharding.ControllerLease && lease.Labels[verifyLabel] == "":
			systemNamespace = lease.Namespace
		case slices.ContainsFunc(e.policy.Operator.Leases, func(lock string) bool { return lease.Name == lock || strings.HasPrefix(lease.Name, lock+"-") }):
			e.note(fmt.Sprintf("another instance of the operator holds Lease %s. If it watches namespace %s, the verdict says nothing", client.ObjectKeyFromObject(&lease), e.Namespace))
		}
	}
	return systemNamespace, nil
}

// checkOneController fails if the cluster's controller has started beside this run's own. Both would serve the same rules.
func (e *exercise) checkOneController(ctx context.Context) error {
	if e.systemNamespace != e.Namespace {
		return nil
	}
	namespace, err := e.findNeighbours(ctx)
	if namespace != "" {
		return fmt.Errorf("a Shardgate controller has started in namespace %s meanwhile: run verify again, and it will use that one", namespace)
	}
	return err
}

// isHeld allows a minute for this machine's clock, and for a change of leader.
func isHeld(lease *coordinationv1.Lease) bool {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < duration+time.Minute
}
