package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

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
	entry := rules.OperatorPods{Namespace: w.GetNamespace(), KeepToken: options.KeepToken, KeepUser: options.KeepUser}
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

	// The workload's selector cannot change, so it is the safest. All its labels are the second choice.
	var clash workload
	for _, labels := range []map[string]string{w.selector.MatchLabels, w.template.Labels} {
		entry.Selector = metav1.LabelSelector{MatchLabels: without(labels, namesVersion), MatchExpressions: w.selector.MatchExpressions}
		i := slices.IndexFunc(neighbours, func(other workload) bool {
			return other.GetUID() != w.GetUID() && !other.isCopy() && selects(&entry.Selector, other.template.Labels)
		})
		if i >= 0 {
			clash = neighbours[i]
		} else if len(entry.Selector.MatchLabels)+len(entry.Selector.MatchExpressions) > 0 {
			return entry, sidecar.Check(w.template, entry)
		}
	}
	if clash.Object == nil {
		return entry, fmt.Errorf("all the labels of its Pods change with its version: add one that does not, such as app=%s", w.GetName())
	}
	return entry, fmt.Errorf("no lasting label tells its Pods from those of %s: add one, or write spec.pods in a --rules-file", clash)
}

// namesVersion says whether a label's value is likely to change in an upgrade. A Pod that the selector then missed would have no proxy.
func namesVersion(label string) bool {
	return label == "helm.sh/chart" || label == "chart" || strings.HasSuffix(label, "version")
}
