package grants

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Account is an operator's service account, with the roles that it is known to have.
type Account struct {
	Namespace, Name string
	bindings        []binding
}

// binding is a role that an account has in one namespace or, if that is empty, in all.
type binding struct {
	namespace string
	rules     []rbacv1.PolicyRule
	// opaque is true when the role may have rules that were not passed in, as cluster-admin or an aggregated role does.
	opaque bool
}

// The authentication roles that Kubernetes ships say nothing about where an operator works.
var authenticationRoles = []string{"system:auth-delegator", "extension-apiserver-authentication-reader"}

// NewAccount finds the roles of a service account among the objects, which may be of any kind.
// If the namespace is empty, it is taken from the bindings.
func NewAccount(namespace, name string, objects []*unstructured.Unstructured) (*Account, error) {
	a := &Account{Namespace: namespace, Name: cmp.Or(name, "default")}

	// A ClusterRoleBinding is a RoleBinding with no namespace, and a ClusterRole has all the fields of a Role.
	bindings, err := decodeAll[rbacv1.RoleBinding](objects, "RoleBinding", "ClusterRoleBinding")
	if err != nil {
		return nil, err
	}
	roles, err := decodeAll[rbacv1.ClusterRole](objects, "Role", "ClusterRole")
	if err != nil {
		return nil, err
	}
	if a.Namespace == "" {
		if a.Namespace, err = namespaceOfSubject(bindings, a.Name); err != nil {
			return nil, err
		}
	}

	for _, b := range bindings {
		namespace := cmp.Or(b.Namespace, a.Namespace)
		if slices.Contains(authenticationRoles, b.RoleRef.Name) || !slices.ContainsFunc(b.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && s.Name == a.Name && cmp.Or(s.Namespace, namespace) == a.Namespace
		}) {
			continue
		}
		found := binding{namespace: namespace, opaque: true}
		if b.Kind == "ClusterRoleBinding" {
			found.namespace = ""
		}
		for _, role := range roles {
			if role.Kind == b.RoleRef.Kind && role.Name == b.RoleRef.Name && (role.Kind == "ClusterRole" || cmp.Or(role.Namespace, a.Namespace) == namespace) {
				found.rules, found.opaque = role.Rules, role.AggregationRule != nil
			}
		}
		a.bindings = append(a.bindings, found)
	}
	return a, nil
}

// HasRoles reports whether any role was found for the account.
func (a *Account) HasRoles() bool { return len(a.bindings) > 0 }

// Rules returns the rules of all the account's roles, wherever they apply.
func (a *Account) Rules() (all []rbacv1.PolicyRule) {
	for _, b := range a.bindings {
		all = append(all, b.rules...)
	}
	return all
}

// namespaceOfSubject finds an account's namespace in the bindings. Helm charts often write it nowhere else.
func namespaceOfSubject(bindings []rbacv1.RoleBinding, name string) (string, error) {
	var namespaces []string
	for _, b := range bindings {
		for _, subject := range b.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind && subject.Name == name && subject.Namespace != "" {
				namespaces = append(namespaces, subject.Namespace)
			}
		}
	}
	if namespaces = slices.Compact(namespaces); len(namespaces) != 1 {
		return "", errors.New("it names no namespace, and the proxy's role bindings need one: pass --namespace")
	}
	return namespaces[0], nil
}

func decodeAll[T any](objects []*unstructured.Unstructured, kinds ...string) ([]T, error) {
	var all []T
	for _, object := range objects {
		if object.GroupVersionKind().Group != rbacv1.GroupName || !slices.Contains(kinds, object.GetKind()) {
			continue
		}
		var typed T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
			return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		all = append(all, typed)
	}
	return all, nil
}

// namespaces returns where the operator works, which is where it can watch the kinds that operators typically manage.
// Access to Nodes, or to a lease in kube-system, does not count.
func (a *Account) namespaces() []string {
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
		return []string{a.Namespace}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

func (a *Account) customResources() []schema.GroupResource {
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
