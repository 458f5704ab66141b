// Package grants works out the permissions that Shardgate needs for one operator, from the roles that the operator
// has. It does no I/O: `shardgate inject` passes it manifests, and `shardgate adopt` live objects. Start at ForProxy.
package grants

import (
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

const everywhere = metav1.NamespaceAll

var readVerbs = []string{"get", "list", "watch"}

// Every proxy needs these two rules, whatever its operator.
var (
	// ReadAssignments is needed cluster-wide.
	ReadAssignments = rbacv1.PolicyRule{APIGroups: []string{rules.GroupVersion.Group}, Resources: []string{"shardassignments", "shardrules"}, Verbs: readVerbs}
	// HoldProxyLease is needed in the system namespace.
	HoldProxyLease = rbacv1.PolicyRule{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: []string{"create", "delete", "get", "update"}}
)

// FindPeers is needed in the system namespace by a proxy that routes admission calls.
var FindPeers = rbacv1.PolicyRule{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: []string{"list", "watch"}}

// Grants holds rules by the namespace that they apply in. The empty namespace stands for the whole cluster.
type Grants map[string][]rbacv1.PolicyRule

// Options are what ForProxy cannot learn from the operator's roles.
type Options struct {
	SystemNamespace string
	// Shards are the shards whose copies of the leader locks the account must be able to hold.
	Shards []string
	// AlsoRead are resources that the proxy must look up and the operator's own roles do not mention.
	AlsoRead []schema.GroupResource
	// RoutesAdmission says that the proxy may have to find the other proxies.
	RoutesAdmission bool
}

// ForProxy returns what a proxy needs on top of its operator's own roles. The chain has the accounts of all
// workloads that share the ShardRules, this one included. Their objects link to each other's roots, so each
// proxy may get the custom resources of the whole chain.
func ForProxy(a *Account, chain []*Account, options Options) Grants {
	g := Grants{}
	g.add(everywhere, ReadAssignments)
	g.add(options.SystemNamespace, HoldProxyLease)
	if options.RoutesAdmission {
		g.add(options.SystemNamespace, FindPeers)
	}

	owners := slices.Clone(options.AlsoRead)
	for _, kind := range ownership.BuiltinOwners {
		resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: kind.Group, Kind: kind.Kind})
		owners = append(owners, resource.GroupResource())
	}
	var roots []schema.GroupResource
	for _, operator := range chain {
		roots = append(roots, operator.customResources()...)
	}
	for _, namespace := range a.namespaces() {
		g.add(namespace, byGroup(owners, readVerbs)...)
		g.add(namespace, byGroup(roots, []string{"get"})...)
	}

	for _, b := range a.bindings {
		for _, resource := range lockResources {
			for _, shard := range options.Shards {
				g.add(b.namespace, renamedLocks(b, resource, shard)...)
			}
		}
	}
	return g
}

// ForController lets the controller read an operator's resources in every namespace.
func ForController(resources []schema.GroupResource) Grants {
	return Grants{everywhere: byGroup(resources, readVerbs)}
}

func (g Grants) add(namespace string, rules ...rbacv1.PolicyRule) {
	if len(rules) > 0 {
		g[namespace] = append(g[namespace], rules...)
	}
}

func byGroup(resources []schema.GroupResource, verbs []string) []rbacv1.PolicyRule {
	names := map[string][]string{}
	for _, r := range resources {
		names[r.Group] = append(names[r.Group], r.Resource)
	}
	var list []rbacv1.PolicyRule
	for _, group := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[group])
		list = append(list, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: slices.Compact(names[group]), Verbs: verbs})
	}
	return list
}

// Objects returns, for each namespace, a role with the name and its binding to a service account.
func (g Grants) Objects(name, accountNamespace, accountName string, labels map[string]string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, namespace := range slices.Sorted(maps.Keys(g)) {
		kind := "Role"
		if namespace == everywhere {
			kind = "ClusterRole"
		}
		version := rbacv1.SchemeGroupVersion.String()
		metadata := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
		for _, typed := range []runtime.Object{
			&rbacv1.Role{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: metadata, Rules: g[namespace]},
			&rbacv1.RoleBinding{
				TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, ObjectMeta: metadata,
				RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name},
				Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: accountNamespace, Name: accountName}},
			},
		} {
			fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
			if err != nil {
				return nil, err
			}
			objects = append(objects, &unstructured.Unstructured{Object: fields})
		}
	}
	return objects, nil
}
