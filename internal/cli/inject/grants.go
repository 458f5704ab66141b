package inject

import (
	"maps"
	"slices"
	"strings"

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

var follow = []string{"get", "list", "watch"}

// What a proxy needs, whatever its operator.
var (
	// LedgerAccess is needed cluster-wide.
	LedgerAccess = rbacv1.PolicyRule{APIGroups: []string{rules.GroupVersion.Group}, Resources: []string{"shardassignments", "shardrules"}, Verbs: follow}
	// MemberAccess is needed in the system namespace.
	MemberAccess = rbacv1.PolicyRule{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: []string{"create", "delete", "get", "update"}}
)

// grants holds rules by the namespace that they apply in.
type grants map[string][]rbacv1.PolicyRule

// proxyGrants returns what the proxy needs on top of its operator's own roles. Chained operators'
// objects link to each other's roots, so it may get the custom resources of every operator in the chain.
func proxyGrants(a *account, chain []*account, options Options) grants {
	g := grants{}
	g.add(everywhere, LedgerAccess)
	g.add(options.SystemNamespace, MemberAccess)

	owners := slices.Clone(options.AlsoRead)
	for _, kind := range ownership.BuiltinOwners {
		resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: kind.Group, Kind: kind.Kind})
		owners = append(owners, resource.GroupResource())
	}
	var roots []schema.GroupResource
	for _, operator := range chain {
		roots = append(roots, operator.customResources()...)
	}
	for _, namespace := range a.reach() {
		g.add(namespace, byGroup(owners, follow)...)
		g.add(namespace, byGroup(roots, []string{"get"})...)
	}

	for _, b := range a.bindings {
		for _, resource := range lockResources {
			if renamed := renamedLocks(b, resource, options.Shard); len(renamed) > 0 {
				g.add(b.namespace, renamed...)
			}
		}
	}
	return g
}

var (
	leaseResource = coordinationv1.Resource("leases")
	lockResources = []schema.GroupResource{leaseResource, {Resource: "configmaps"}, {Resource: "endpoints"}}
)

// renamedLocks repeats, for a shard's copies, the rules that name leader locks. A ConfigMap or Endpoints
// that the role names but may not change is no lock.
func renamedLocks(b binding, resource schema.GroupResource, shard string) []rbacv1.PolicyRule {
	var locks []string
	named := slices.DeleteFunc(slices.Clone(b.rules), func(rule rbacv1.PolicyRule) bool {
		return !includes(rule.APIGroups, resource.Group) || !includes(rule.Resources, resource.Resource)
	})
	for _, rule := range named {
		if resource == leaseResource || slices.ContainsFunc([]string{"update", "patch", "delete"}, func(verb string) bool { return includes(rule.Verbs, verb) }) {
			locks = append(locks, rule.ResourceNames...)
		}
	}
	var renamed []rbacv1.PolicyRule
	for _, rule := range named {
		var copies []string
		for _, name := range rule.ResourceNames {
			if slices.Contains(locks, name) {
				copies = append(copies, rules.ShardLease(name, shard))
			}
		}
		if len(copies) > 0 {
			renamed = append(renamed, rbacv1.PolicyRule{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, ResourceNames: copies, Verbs: rule.Verbs})
		}
	}
	return renamed
}

func (g grants) add(namespace string, rules ...rbacv1.PolicyRule) {
	g[namespace] = append(g[namespace], rules...)
}

// reach returns the namespaces that the operator works in: those where it can watch what operators
// manage. Access to Nodes, or to a lease in kube-system, does not count.
func (a *account) reach() []string {
	var namespaces []string
	for _, b := range a.bindings {
		if b.opaque || slices.ContainsFunc(watched(b), isManaged) {
			namespaces = append(namespaces, b.namespace)
		}
	}
	if len(a.bindings) == 0 || slices.Contains(namespaces, everywhere) {
		return []string{everywhere}
	}
	if len(namespaces) == 0 {
		return []string{a.namespace}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

func (a *account) customResources() []schema.GroupResource {
	var custom []schema.GroupResource
	for _, b := range a.bindings {
		custom = append(custom, slices.DeleteFunc(watched(b), func(r schema.GroupResource) bool { return !isCustom(r) })...)
	}
	return custom
}

func watched(b binding) []schema.GroupResource {
	var resources []schema.GroupResource
	for _, rule := range b.rules {
		if len(rule.ResourceNames) > 0 || !includes(rule.Verbs, "watch") {
			continue
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				if !strings.Contains(resource, "/") {
					resources = append(resources, schema.GroupResource{Group: group, Resource: resource})
				}
			}
		}
	}
	return resources
}

func isCustom(r schema.GroupResource) bool {
	return strings.Contains(r.Group, ".") && !strings.HasSuffix(r.Group, ".k8s.io")
}

func isManaged(r schema.GroupResource) bool {
	return isCustom(r) || slices.Contains([]string{"*", "apps", "batch"}, r.Group) ||
		r.Group == "" && slices.Contains([]string{"*", "pods", "secrets", "services"}, r.Resource)
}

func includes(list []string, item string) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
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

// objects returns a role and its binding for each namespace.
func (g grants) objects(name string, a *account, options Options) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, namespace := range slices.Sorted(maps.Keys(g)) {
		kind := "Role"
		if namespace == everywhere {
			kind = "ClusterRole"
		}
		version := rbacv1.SchemeGroupVersion.String()
		metadata := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels(options)}
		for _, typed := range []runtime.Object{
			&rbacv1.Role{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: metadata, Rules: g[namespace]},
			&rbacv1.RoleBinding{
				TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, ObjectMeta: metadata,
				RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name},
				Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.namespace, Name: a.name}},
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
