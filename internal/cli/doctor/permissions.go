package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// need is one permission. An empty namespace stands for all.
type need = authorizationv1.ResourceAttributes

type account struct{ namespace, name string }

func accountOf(namespace string, template corev1.PodTemplateSpec) account {
	return account{namespace, cmp.Or(template.Spec.ServiceAccountName, "default")}
}

func needsOf(resource schema.GroupResource, namespace string, verbs ...string) []need {
	var needs []need
	for _, verb := range verbs {
		needs = append(needs, need{Namespace: namespace, Verb: verb, Group: resource.Group, Resource: resource.Resource})
	}
	return needs
}

func needsOfRule(rule rbacv1.PolicyRule, namespace string) []need {
	var needs []need
	for _, resource := range rule.Resources {
		needs = append(needs, needsOf(schema.GroupResource{Group: rule.APIGroups[0], Resource: resource}, namespace, rule.Verbs...)...)
	}
	return needs
}

func (e *examination) resourceOf(kind rules.GroupKind) (resource schema.GroupResource, installed bool) {
	mapping, err := e.client.RESTMapper().RESTMapping(schema.GroupKind(kind))
	if err != nil {
		return resource, false
	}
	return mapping.Resource.GroupResource(), true
}

// may asks the API server whether an account has a permission.
func (e *examination) may(ctx context.Context, a account, n need) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               serviceaccount.MakeUsername(a.namespace, a.name),
		Groups:             append(serviceaccount.MakeGroupNames(a.namespace), user.AllAuthenticated),
		ResourceAttributes: &n,
	}}
	err := e.client.Create(ctx, review)
	return review.Status.Allowed, err
}

// maxMissing keeps a finding readable when an account has no role at all.
const maxMissing = 12

func (e *examination) checkAccess(ctx context.Context, who string, a account, needs []need, remedy string) {
	var missing []string
	for _, n := range needs {
		allowed, err := e.may(ctx, a, n)
		if err != nil {
			e.unchecked("permissions", "the permissions of "+who, err)
			return
		}
		if allowed || slices.Contains(missing, describe(n)) {
			continue
		}
		if len(missing) == maxMissing {
			missing = append(missing, "and more")
			break
		}
		missing = append(missing, describe(n))
	}
	if len(missing) > 0 {
		e.add("permissions", Problem, remedy, "%s (service account %s/%s) may not %s", who, a.namespace, a.name, strings.Join(missing, ", "))
		return
	}
	e.add("permissions", OK, "", "%s has the permissions that it needs", who)
}

func describe(n need) string {
	text := n.Verb + " " + schema.GroupResource{Group: n.Group, Resource: n.Resource}.String()
	if n.Name != "" {
		text += "/" + n.Name
	}
	if n.Namespace != "" {
		text += " in " + n.Namespace
	}
	return text
}

// lookupNeeds returns what a proxy needs to get roots and owners in the namespaces where its shard has units.
func (e *examination) lookupNeeds(ctx context.Context, a account, config rules.Links, namespaces []string) ([]need, error) {
	var kinds []rules.GroupKind
	for _, root := range config.Roots {
		kinds = append(kinds, root.GroupKind)
	}
	var needs []need
	for _, kind := range slices.Concat(kinds, config.Owners, ownership.BuiltinOwners) {
		resource, installed := e.resourceOf(kind)
		if !installed {
			continue
		}
		everywhere, err := e.may(ctx, a, needsOf(resource, "", "get")[0])
		if err != nil {
			return nil, err
		}
		for _, namespace := range namespaces {
			if !everywhere {
				needs = append(needs, needsOf(resource, namespace, "get")...)
			}
		}
	}
	return needs, nil
}

// leaseNeeds returns what an operator needs to use its shard's copy of each lease that it may use under the original name.
func (e *examination) leaseNeeds(ctx context.Context, a account, config *rules.Configuration, shard string) ([]need, error) {
	if shard == config.KeepLeases {
		return nil, nil
	}
	namespaces := []string{a.namespace}
	for _, lease := range e.otherLeases {
		if covers(config, lease.Name) && !slices.Contains(namespaces, lease.Namespace) {
			namespaces = append(namespaces, lease.Namespace)
		}
	}
	var needs []need
	for _, namespace := range namespaces {
		for _, entry := range config.Leases {
			resource, lease := rules.ParseLease(entry)
			for _, n := range needsOf(resource, namespace, "get", "update") {
				n.Name = lease
				allowed, err := e.may(ctx, a, n)
				if err != nil {
					return nil, err
				}
				if n.Name = rules.ShardLease(lease, shard); allowed {
					needs = append(needs, n)
				}
			}
		}
	}
	return needs, nil
}
