package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// WorkloadName names a Deployment or a StatefulSet.
type WorkloadName struct{ Kind, Name string }

// ParseWorkload reads KIND/NAME, with the kind in any of kubectl's spellings.
func ParseWorkload(text string) (WorkloadName, error) {
	kind, name, _ := strings.Cut(text, "/")
	if name != "" {
		switch strings.TrimSuffix(strings.ToLower(kind), ".apps") {
		case "deployment", "deployments", "deploy":
			return WorkloadName{"Deployment", name}, nil
		case "statefulset", "statefulsets", "sts":
			return WorkloadName{"StatefulSet", name}, nil
		}
	}
	return WorkloadName{}, fmt.Errorf("%q is not a workload: write deployment/NAME or statefulset/NAME", text)
}

// namedWorkloads returns the workloads to adopt, each with an entry for spec.pods.
func (c Cluster) namedWorkloads(ctx context.Context, options AdoptOptions) (workloads, error) {
	all, err := c.listWorkloads(ctx, client.InNamespace(options.Namespace))
	if err != nil {
		return nil, err
	}
	var daemonSets appsv1.DaemonSetList
	if err := c.List(ctx, &daemonSets, client.InNamespace(options.Namespace)); err != nil {
		return nil, err
	}
	for _, set := range daemonSets.Items { // They can only be neighbours.
		all = append(all, workload{Object: &set, kind: "DaemonSet", template: &set.Spec.Template})
	}
	var named workloads
	for _, name := range options.Workloads {
		isNamed := func(w workload) bool { return w.kind == name.Kind && w.GetName() == name.Name }
		i := slices.IndexFunc(all, isNamed)
		if i < 0 {
			return nil, fmt.Errorf("there is no %s %s in namespace %s: check -n, and find the operator with `kubectl get deployments,statefulsets -A`", name.Kind, name.Name, options.Namespace)
		}
		if slices.ContainsFunc(named, isNamed) {
			continue
		}
		w := all[i]
		if w.isCopy() {
			return nil, fmt.Errorf("%s is the copy that `shardgate upgrade begin` made of an adopted workload: there is nothing to adopt", w)
		}
		if _, injected := sidecar.Of(&w.template.Spec); injected {
			return nil, fmt.Errorf("%s already has a proxy from `shardgate inject`: stop all its shards and apply its own manifests first", w)
		}
		if w.entry, err = entryFor(w, all, options); err != nil {
			return nil, fmt.Errorf("%s: %w", w, err)
		}
		named = append(named, w)
	}
	for _, container := range options.Containers {
		if !slices.ContainsFunc(named, func(w workload) bool { return w.entry.Container == container }) {
			return nil, fmt.Errorf("--container %s is not the operator's container in %s: name one container of each workload", container, named)
		}
	}
	return named, named.checkScaledUp()
}

// entryFor returns the entry of spec.pods that selects the Pods of one workload, and those of no neighbour.
func entryFor(w workload, neighbours workloads, options AdoptOptions) (rules.OperatorPods, error) {
	entry := rules.OperatorPods{Namespace: w.GetNamespace(), KeepToken: options.KeepToken, KeepUser: options.KeepUser, Webhook: rules.WebhookServer{Routing: options.WebhookRouting}}
	if i := slices.IndexFunc(options.Containers, func(name string) bool { return hasContainer(&w.template.Spec, name) }); i >= 0 {
		entry.Container = options.Containers[i]
	} else if len(options.Containers) > 0 && len(options.Workloads) == 1 {
		entry.Container = options.Containers[0] // The error then lists the containers.
	}
	container, err := sidecar.OperatorContainer(w.template, entry.Container)
	if err != nil {
		return entry, err
	}
	entry.Container = container.Name
	if options.Spec != nil {
		for _, written := range options.Spec.Pods {
			if w.selectedBy([]rules.OperatorPods{written}) {
				return written, sidecar.Check(w.template, written)
			}
		}
	}

	if entry.Selector, err = selectorFor(w, neighbours); err != nil {
		return entry, err
	}
	return entry, sidecar.Check(w.template, entry)
}

// lastingLabels name a part of an application, and so are unlikely to change in an upgrade.
var lastingLabels = []string{"app.kubernetes.io/component", "app.kubernetes.io/name", "app.kubernetes.io/instance", "control-plane", "component", "app", "name"}

// selectorFor starts from the workload's selector, which cannot change. A Pod that the result missed would have no
// proxy, so it adds only such labels as are needed to leave the neighbours out.
func selectorFor(w workload, neighbours workloads) (metav1.LabelSelector, error) {
	selector := metav1.LabelSelector{MatchLabels: without(w.selector.MatchLabels, namesVersion), MatchExpressions: slices.Clone(w.selector.MatchExpressions)}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return selector, errors.New("its selector changes with its version: write spec.pods in a --rules-file, with labels that do not")
	}
	for _, other := range neighbours {
		if other.GetUID() == w.GetUID() || other.isCopy() || !selects(&selector, other.template.Labels) {
			continue
		}
		i := slices.IndexFunc(lastingLabels, func(key string) bool {
			return w.template.Labels[key] != "" && w.template.Labels[key] != other.template.Labels[key]
		})
		if i < 0 {
			return selector, fmt.Errorf("no lasting label tells its Pods from those of %s: add one, or write spec.pods in a --rules-file", other)
		}
		metav1.AddLabelToSelector(&selector, lastingLabels[i], w.template.Labels[lastingLabels[i]])
	}
	// A chart's hooks often have the operator's labels and another image, and would be refused.
	selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: batchv1.JobNameLabel, Operator: metav1.LabelSelectorOpDoesNotExist})
	return selector, nil
}

// noteSelectors warns of each label in spec.pods that an upgrade is free to change.
func (p *Plan) noteSelectors(originals workloads) {
	for _, w := range originals {
		for _, key := range slices.Sorted(maps.Keys(w.entry.Selector.MatchLabels)) {
			if _, fixed := w.selector.MatchLabels[key]; !fixed {
				p.note("the Pods of %s are also selected by the label %s, which is not in its own selector. If an upgrade changes that label, they get no proxy", w, key)
			}
		}
	}
}

// namesVersion says whether a label's value is likely to change in an upgrade. A Pod that the selector then missed would have no proxy.
func namesVersion(label string) bool {
	return label == "helm.sh/chart" || label == "chart" || strings.HasSuffix(label, "version")
}
