package upgrade

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/rules"
)

// access is what decides the permissions of an operator and its proxies.
type access struct {
	// rbac has all the cluster's roles and bindings, but for those that the commands have created.
	rbac []*unstructured.Unstructured
	// linked are the resources of the roots and the owners.
	linked []schema.GroupResource
}

func (c Cluster) readAccess(ctx context.Context, spec *rules.ShardRulesSpec) (*access, error) {
	rbac, err := c.listKinds(ctx, rbacKinds)
	if err != nil {
		return nil, err
	}
	operator, err := spec.EffectiveOperator()
	if err != nil {
		return nil, err
	}
	a := &access{rbac: slices.DeleteFunc(rbac, func(object *unstructured.Unstructured) bool { return object.GetLabels()[partLabel] != "" })}
	kinds := slices.Clone(operator.Owners)
	for _, root := range operator.Roots {
		kinds = append(kinds, root.GroupKind)
	}
	for _, kind := range kinds {
		// A kind that is not installed yet is granted under its likely name, until the next command corrects that.
		resource, _ := meta.UnsafeGuessKindToResource(schema.GroupKind(kind).WithVersion(""))
		if mapping, err := c.RESTMapper().RESTMapping(schema.GroupKind(kind)); err == nil {
			resource = mapping.Resource
		} else if !meta.IsNoMatchError(err) {
			return nil, err
		}
		a.linked = append(a.linked, resource.GroupResource())
	}
	return a, nil
}

// proxyGrants returns what the proxy in a workload's Pods needs, in any of the rules' shards.
func (c Cluster) proxyGrants(a *access, r *recordedRules, w workload, all workloads) (grants.Grants, error) {
	var own *grants.Account
	var chain []*grants.Account
	for _, member := range all {
		account, err := grants.NewAccount(member.GetNamespace(), member.serviceAccount(), a.rbac)
		if err != nil {
			return nil, err
		}
		if chain = append(chain, account); member.GetUID() == w.GetUID() {
			own = account
		}
	}
	// The next version may bring the first webhook, and its proxy starts before any command has seen it.
	options := grants.Options{SystemNamespace: c.SystemNamespace, AlsoRead: a.linked, RoutesAdmission: true}
	for _, shard := range r.Spec.Shards {
		options.Shards = append(options.Shards, shard.Name)
	}
	return grants.ForProxy(own, chain, options), nil
}

// grantObjects returns the roles and bindings of the controller, and of the proxies in the operator's own workloads.
// Each command writes them anew, since an upgrade may change the operator's service account, its reach or its kinds.
func (c Cluster) grantObjects(ctx context.Context, r *recordedRules, originals workloads) ([]*unstructured.Unstructured, error) {
	a, err := c.readAccess(ctx, &r.Spec)
	if err != nil {
		return nil, err
	}
	read := slices.Clone(a.linked)
	if versioning := r.Spec.Versioning; versioning != nil && versioning.Unmarked != nil {
		for _, resource := range versioning.Unmarked.WithChildren {
			read = append(read, schema.ParseGroupResource(resource))
		}
	}
	labels := partLabels(r.Name, partGrants)
	objects, err := grants.ForController(read).Objects("shardgate:controller:"+r.Name, c.SystemNamespace, rules.ControllerName, labels)
	if err != nil {
		return nil, err
	}
	for _, w := range originals {
		needed, err := c.proxyGrants(a, r, w, originals)
		if err != nil {
			return nil, err
		}
		roles, err := needed.Objects("shardgate:proxy:"+w.GetNamespace()+":"+w.GetName(), w.GetNamespace(), w.serviceAccount(), labels)
		if err != nil {
			return nil, err
		}
		objects = append(objects, roles...)
	}
	return objects, nil
}

// addOwnRules adds the rules of every role that is bound to a service account by name.
// Those bound to a group of service accounts apply to the copy's account as they are.
func (a *access) addOwnRules(to grants.Grants, namespace, name string) error {
	for _, object := range a.rbac {
		if kind := object.GetKind(); kind != "RoleBinding" && kind != "ClusterRoleBinding" {
			continue
		}
		var binding rbacv1.RoleBinding // A ClusterRoleBinding has the same fields, and no namespace.
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding); err != nil {
			return err
		}
		if !slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.UserKind && s.Name == serviceaccount.MakeUsername(namespace, name) ||
				s.Kind == rbacv1.ServiceAccountKind && s.Name == name && (s.Namespace == namespace || s.Namespace == "" && binding.Namespace == namespace)
		}) {
			continue
		}
		policyRules, err := a.rulesOf(&binding)
		if err != nil {
			return err
		}
		if len(policyRules) > 0 {
			to[binding.Namespace] = append(to[binding.Namespace], policyRules...)
		}
	}
	return nil
}

// rulesOf returns the rules that a binding grants.
func (a *access) rulesOf(binding *rbacv1.RoleBinding) ([]rbacv1.PolicyRule, error) {
	i := slices.IndexFunc(a.rbac, func(object *unstructured.Unstructured) bool {
		return object.GetKind() == binding.RoleRef.Kind && object.GetName() == binding.RoleRef.Name &&
			(object.GetKind() == "ClusterRole" || object.GetNamespace() == binding.Namespace)
	})
	if i < 0 {
		return nil, nil
	}
	var role rbacv1.ClusterRole
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(a.rbac[i].Object, &role)
	// A Role may not name URLs, and a ClusterRole that is bound in a namespace does not grant them.
	return slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return binding.Namespace != "" && len(rule.NonResourceURLs) > 0 }), err
}
