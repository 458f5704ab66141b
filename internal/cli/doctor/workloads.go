package doctor

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// maxNamespaces bounds the access reviews for an operator that has no cluster-wide role.
const maxNamespaces = 10

// workload is a Deployment or a StatefulSet.
type workload struct {
	client.Object
	kind     string
	template *corev1.PodTemplateSpec
}

func (w workload) String() string { return w.kind + " " + client.ObjectKeyFromObject(w).String() }

// searchesFor returns the list options that together find an operator's objects: those that `shardgate inject` or the
// webhook has labelled, and all in the namespaces of spec.pods. An object can be found more than once.
func searchesFor(r *rules.ShardRules) []client.ListOption {
	searches := []client.ListOption{client.MatchingLabels{rules.RulesLabel: r.Name}}
	for _, pods := range r.Spec.Pods {
		searches = append(searches, client.InNamespace(pods.Namespace))
	}
	return searches
}

func (e *examination) listWorkloads(ctx context.Context, r *rules.ShardRules) ([]workload, error) {
	var found []workload
	add := func(w workload) {
		if !slices.ContainsFunc(found, func(known workload) bool { return known.GetUID() == w.GetUID() }) {
			found = append(found, w)
		}
	}
	for _, search := range searchesFor(r) {
		var deployments appsv1.DeploymentList
		var statefulSets appsv1.StatefulSetList
		if err := errors.Join(e.client.List(ctx, &deployments, search), e.client.List(ctx, &statefulSets, search)); err != nil {
			return nil, err
		}
		for _, d := range deployments.Items {
			add(workload{&d, "Deployment", &d.Spec.Template})
		}
		for _, s := range statefulSets.Items {
			add(workload{&s, "StatefulSet", &s.Spec.Template})
		}
	}
	return found, nil
}

// checkWorkloads starts from the operator's workloads, so it also works when no Pod or proxy can start.
func (e *examination) checkWorkloads(ctx context.Context, r *rules.ShardRules) {
	var assignments rules.ShardAssignmentList
	workloads, err := e.listWorkloads(ctx, r)
	if err := errors.Join(err, e.client.List(ctx, &assignments, client.MatchingLabels{rules.RulesLabel: r.Name})); err != nil {
		e.unchecked("permissions", "the operators of "+r.Name, err)
		return
	}
	namespaces := map[string][]string{} // by shard
	for _, a := range assignments.Items {
		if known := namespaces[a.Spec.Shard]; len(known) < maxNamespaces && !slices.Contains(known, a.Spec.Root.Namespace) {
			namespaces[a.Spec.Shard] = append(known, a.Spec.Root.Namespace)
		}
	}

	e.checkSelectors(r, workloads)
	e.checkAdmissionNames(r, workloads)
	for _, w := range workloads {
		_, injected := sidecar.Of(&w.template.Spec)
		_, selected := r.Spec.PodSettings(r.Name, w.GetNamespace(), w.template)
		shard := w.GetLabels()[rules.ShardLabel]
		switch {
		case selected && !injected:
			shard = e.checkAdmission(ctx, r, w)
		case w.GetLabels()[rules.RulesLabel] != r.Name:
			continue
		case !slices.Contains(r.Status.Configuration.Shards, shard):
			e.add("proxies", Problem, "add the shard to spec.shards, or delete the workload", "%s serves shard %q, which ShardRules %s does not have", w, shard, r.Name)
			continue
		case !injected:
			e.add("proxies", Problem, remedyFor(r, "add its namespace to spec.pods, or delete it", "run `shardgate inject` again; sidecars need Kubernetes 1.29 or later"),
				"%s is labelled for shard %s, and has no proxy sidecar", w, shard)
		default:
			e.checkRenamed(ctx, w)
		}
		e.checkProxyAccess(ctx, r, w, shard, namespaces[shard])
	}
}

// checkProxyAccess checks the permissions of a workload's proxy. The shard is empty if it is not known.
func (e *examination) checkProxyAccess(ctx context.Context, r *rules.ShardRules, w workload, shard string, namespaces []string) {
	config, a := r.Status.Configuration, accountOf(w.GetNamespace(), *w.template)
	needs := slices.Concat(needsOfRule(grants.ReadAssignments, ""), needsOfRule(grants.HoldProxyLease, e.systemNamespace))
	if len(r.Spec.Pods) > 0 && r.Status.RoutesAdmission() || sidecar.RoutingOf(&w.template.Spec).Port != 0 {
		needs = append(needs, needsOfRule(grants.FindPeers, e.systemNamespace)...)
	}
	if shard != "" {
		lookups, lookupErr := e.lookupNeeds(ctx, a, config.Links, namespaces)
		leases, leaseErr := e.leaseNeeds(ctx, a, config, shard)
		if err := errors.Join(lookupErr, leaseErr); err != nil {
			e.unchecked("permissions", "the permissions of "+w.String(), err)
			return
		}
		needs = slices.Concat(needs, leases, lookups)
	}
	e.checkAccess(ctx, w.String(), a, needs, remedyFor(r, "bind a role that grants them to that service account",
		"run `shardgate inject` on manifests that include the operator's RBAC, and apply all of its output; --also-read adds a root or owner resource"))
}
