package grants

import (
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/rules"
)

var (
	leaseResource = coordinationv1.Resource("leases")
	lockResources = []schema.GroupResource{leaseResource, {Resource: "configmaps"}, {Resource: "endpoints"}}
)

// renamedLocks finds the rules that grant leader locks by name, and repeats them for a shard's copies of those locks.
// A ConfigMap or Endpoints counts as a lock only if the role may change it.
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
