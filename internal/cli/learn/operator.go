package learn

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/grants"
)

// permissions are the rules of all the roles of the operator's service accounts.
type permissions []rbacv1.PolicyRule

// allow says whether a rule grants one of the verbs. A rule for every API group does not count, since it says
// nothing about what the operator uses.
func (p permissions) allow(group, resource string, verbs ...string) bool {
	return slices.ContainsFunc(p, func(rule rbacv1.PolicyRule) bool {
		return len(rule.ResourceNames) == 0 && slices.Contains(rule.APIGroups, group) && grantsAny(rule.Resources, resource) && grantsAny(rule.Verbs, verbs...)
	})
}

func grantsAny(granted []string, wanted ...string) bool {
	return slices.ContainsFunc(granted, func(item string) bool { return item == "*" || slices.Contains(wanted, item) })
}

func (p permissions) allowEveryGroup() bool {
	return slices.ContainsFunc(p, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, "*") && slices.Contains(rule.Resources, "*") && grantsAny(rule.Verbs, "update", "patch")
	})
}

// readOperator finds the operator's locks, and the kinds that its roles let it reconcile or create.
func (e *evidence) readOperator(ctx context.Context, workloads []Workload) error {
	granted, err := e.readPermissions(ctx, workloads)
	if err != nil {
		return err
	}
	if err := e.readKinds(ctx); err != nil {
		return err
	}
	for _, k := range e.installed {
		if k.granted = granted.reconciles(k); k.granted != "" {
			e.kinds = append(e.kinds, k)
		} else if granted.allow(k.Group, k.crd.Spec.Names.Plural, "create") {
			e.created = append(e.created, k)
		}
	}
	if len(e.kinds) == 0 { // Some operators report nothing.
		e.kinds = slices.DeleteFunc(slices.Clone(e.installed), func(k *kind) bool { return !granted.allow(k.Group, k.crd.Spec.Names.Plural, "watch") })
		e.created = slices.DeleteFunc(e.created, func(k *kind) bool { return slices.Contains(e.kinds, k) })
	}
	switch {
	case len(e.kinds) > 0:
		return e.readLocks(ctx, workloads, granted)
	case granted.allowEveryGroup():
		return fmt.Errorf("%s may write every kind, so its roles do not tell which it reconciles: bind it to the operator's own role, or describe it by hand", workloads[0].Name)
	}
	return fmt.Errorf("%s reconciles no custom resource: no role of its service account lets it watch an installed CRD. "+
		"Check that this is the operator's workload, and that its CRDs are installed", workloads[0].Name)
}

func (e *evidence) readPermissions(ctx context.Context, workloads []Workload) (granted permissions, _ error) {
	var rbac []*unstructured.Unstructured
	for _, kind := range []string{"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"} {
		gvk := rbacv1.SchemeGroupVersion.WithKind(kind)
		if err := e.each(ctx, gvk, &unstructured.UnstructuredList{}, func(item client.Object) { rbac = append(rbac, item.(*unstructured.Unstructured)) }); err != nil {
			return nil, missing("the cluster's "+kind+"s", err)
		}
	}
	for _, w := range workloads {
		account, err := grants.NewAccount(w.Namespace, w.Template.Spec.ServiceAccountName, rbac)
		if err != nil {
			return nil, err
		}
		granted = append(granted, account.Rules()...)
	}
	return granted, nil
}

// reconciles says how the roles show that the operator reconciles a kind, or returns "". Whoever reconciles a kind
// watches it, and reports in its status.
func (p permissions) reconciles(k *kind) string {
	resource := k.crd.Spec.Names.Plural
	switch hasSubresource := k.version.Subresources != nil && k.version.Subresources.Status != nil; {
	case !p.allow(k.Group, resource, "watch"):
		return ""
	case p.allow(k.Group, resource+"/status", "update", "patch"):
		return "The operator may watch them and write their status"
	case !hasSubresource && p.allow(k.Group, resource, "update", "patch"):
		return "The operator may watch and change them"
	}
	return ""
}

func (e *evidence) kindNames() string {
	var names []string
	for _, k := range e.kinds {
		names = append(names, k.Kind)
	}
	return strings.Join(names, " or ")
}
