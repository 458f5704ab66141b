package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// maxNamespaces bounds the access reviews for an operator that has no cluster-wide role.
const maxNamespaces = 10

// checkWorkloads examines what `shardgate inject` has labelled, so it works when no proxy can start.
func (e *examination) checkWorkloads(ctx context.Context, r *rules.ShardRules) {
	var (
		deployments  appsv1.DeploymentList
		statefulSets appsv1.StatefulSetList
		assignments  rules.ShardAssignmentList
	)
	ofRules := client.MatchingLabels{rules.RulesLabel: r.Name}
	if err := errors.Join(e.client.List(ctx, &deployments, ofRules), e.client.List(ctx, &statefulSets, ofRules), e.client.List(ctx, &assignments, ofRules)); err != nil {
		e.unchecked("permissions", "the operators of "+r.Name, err)
		return
	}
	namespaces := map[string][]string{} // by shard
	for _, a := range assignments.Items {
		if known := namespaces[a.Spec.Shard]; len(known) < maxNamespaces && !slices.Contains(known, a.Spec.Root.Namespace) {
			namespaces[a.Spec.Shard] = append(known, a.Spec.Root.Namespace)
		}
	}
	for _, d := range deployments.Items {
		e.checkWorkload(ctx, r, "Deployment", &d, d.Spec.Template, namespaces)
	}
	for _, s := range statefulSets.Items {
		e.checkWorkload(ctx, r, "StatefulSet", &s, s.Spec.Template, namespaces)
	}
}

func (e *examination) checkWorkload(ctx context.Context, r *rules.ShardRules, kind string, object client.Object, template corev1.PodTemplateSpec, namespaces map[string][]string) {
	config, shard := r.Status.Configuration, object.GetLabels()[proxylease.ShardLabel]
	name := fmt.Sprintf("%s %s", kind, client.ObjectKeyFromObject(object))
	if !slices.Contains(config.Shards, shard) {
		e.add("proxies", Problem, "add the shard to spec.shards, or delete the workload", "%s serves shard %q, which ShardRules %s does not have", name, shard, r.Name)
		return
	}
	if !slices.ContainsFunc(template.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == sidecar.Name && c.RestartPolicy != nil }) {
		e.add("proxies", Problem, "run `shardgate inject` again; sidecars need Kubernetes 1.29 or later", "%s is labelled for shard %s, and has no proxy sidecar", name, shard)
	}

	a := accountOf(object.GetNamespace(), template)
	lookups, lookupErr := e.lookupNeeds(ctx, a, config.Links, namespaces[shard])
	leases, leaseErr := e.leaseNeeds(ctx, a, config, shard)
	if err := errors.Join(lookupErr, leaseErr); err != nil {
		e.unchecked("permissions", "the permissions of "+name, err)
		return
	}
	needs := slices.Concat(needsOfRule(grants.ReadAssignments, ""), needsOfRule(grants.HoldProxyLease, e.systemNamespace), leases, lookups)
	e.checkAccess(ctx, name, a, needs, "run `shardgate inject` on manifests that include the operator's RBAC, and apply all of its output; --also-read adds a root or owner resource")
}

// lookupNeeds lets a proxy get roots and owners where its shard has units.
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

// leaseNeeds lets an operator use the renamed copy of each lease that it may use under its own name.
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
