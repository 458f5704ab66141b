package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// account is an operator's service account, as far as the input shows it.
type account struct {
	namespace, name string
	bindings        []binding
}

// binding is a role that an account has in one namespace or, if that is empty, in all.
type binding struct {
	namespace string
	rules     []rbacv1.PolicyRule
	// opaque is true when the role's rules are not in the input, as with cluster-admin.
	opaque bool
}

// The authentication roles that Kubernetes ships say nothing about where an operator works.
var authenticationRoles = []string{"system:auth-delegator", "extension-apiserver-authentication-reader"}

func findAccount(stream *stream, w workload, defaultNamespace string) (*account, error) {
	spec, err := w.spec()
	if err != nil {
		return nil, err
	}
	pod := spec.Template.Spec
	a := &account{namespace: cmp.Or(w.GetNamespace(), defaultNamespace), name: cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, "default")}

	// A ClusterRoleBinding is a RoleBinding with no namespace, and a ClusterRole has all the fields of a Role.
	bindings, err := decodeAll[rbacv1.RoleBinding](stream.objects(rbacv1.GroupName, "RoleBinding", "ClusterRoleBinding"))
	if err != nil {
		return nil, err
	}
	roles, err := decodeAll[rbacv1.ClusterRole](stream.objects(rbacv1.GroupName, "Role", "ClusterRole"))
	if err != nil {
		return nil, err
	}
	if a.namespace == "" {
		if a.namespace, err = namespaceOfSubject(bindings, a.name); err != nil {
			return nil, err
		}
	}

	for _, b := range bindings {
		namespace := cmp.Or(b.Namespace, a.namespace)
		if slices.Contains(authenticationRoles, b.RoleRef.Name) || !slices.ContainsFunc(b.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && s.Name == a.name && cmp.Or(s.Namespace, namespace) == a.namespace
		}) {
			continue
		}
		found := binding{namespace: namespace, opaque: true}
		if b.Kind == "ClusterRoleBinding" {
			found.namespace = ""
		}
		for _, role := range roles {
			if role.Kind == b.RoleRef.Kind && role.Name == b.RoleRef.Name && (role.Kind == "ClusterRole" || cmp.Or(role.Namespace, a.namespace) == namespace) {
				found.rules, found.opaque = role.Rules, role.AggregationRule != nil
			}
		}
		a.bindings = append(a.bindings, found)
	}
	return a, nil
}

// namespaceOfSubject serves Helm charts, which often leave the namespace off everything but subjects.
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

func decodeAll[T any](objects []*unstructured.Unstructured) ([]T, error) {
	typed := make([]T, len(objects))
	for i, object := range objects {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed[i]); err != nil {
			return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return typed, nil
}
