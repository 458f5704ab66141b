package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// workload is a Deployment or a StatefulSet.
type workload struct {
	client.Object
	kind     string
	replicas int32
	selector *metav1.LabelSelector
	template *corev1.PodTemplateSpec
	// rolledOut says that its controller counts all its Pods as made from the template.
	rolledOut bool
	// entry is the entry of spec.pods that selects its Pods. It is set for the operator's own workloads.
	entry rules.OperatorPods
}

func fromDeployment(d *appsv1.Deployment) workload {
	replicas := ptr.Deref(d.Spec.Replicas, 1)
	return workload{
		Object: d, kind: "Deployment", replicas: replicas, selector: d.Spec.Selector, template: &d.Spec.Template,
		rolledOut: d.Status.ObservedGeneration >= d.Generation && d.Status.UpdatedReplicas == replicas && d.Status.Replicas == replicas,
	}
}

func fromStatefulSet(s *appsv1.StatefulSet) workload {
	replicas := ptr.Deref(s.Spec.Replicas, 1)
	return workload{
		Object: s, kind: "StatefulSet", replicas: replicas, selector: s.Spec.Selector, template: &s.Spec.Template,
		rolledOut: s.Status.ObservedGeneration >= s.Generation && s.Status.UpdatedReplicas == replicas && s.Status.Replicas == replicas,
	}
}

func (w workload) String() string { return w.kind + " " + w.GetNamespace() + "/" + w.GetName() }

func (w workload) isCopy() bool { return w.template.Labels[copyLabel] != "" }

func (w workload) serviceAccount() string {
	return cmp.Or(w.template.Spec.ServiceAccountName, "default")
}

// image returns the image of the operator's container.
func (w workload) image() (string, error) {
	container, err := sidecar.OperatorContainer(w.template, w.entry.Container)
	if err != nil {
		return "", fmt.Errorf("%s: %w", w, err)
	}
	return container.Image, nil
}

// owns says whether a Pod is one of the workload's. Its selector cannot tell, since that may match the Pods of a copy or a neighbour too.
func (w workload) owns(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || pod.Namespace != w.GetNamespace() {
		return false
	}
	if w.kind == "StatefulSet" {
		return owner.Kind == w.kind && owner.Name == w.GetName()
	}
	return owner.Kind == "ReplicaSet" && owner.Name == w.GetName()+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && compiled.Matches(labels.Set(set))
}

// workloads are the operator's own workloads, or their copies.
type workloads []workload

func (ws workloads) String() string {
	var names []string
	for _, w := range ws {
		names = append(names, w.String())
	}
	return strings.Join(names, " and ")
}

func (ws workloads) own(pod *corev1.Pod) bool {
	return slices.ContainsFunc(ws, func(w workload) bool { return w.owns(pod) })
}

func (ws workloads) namespaces() []string {
	var namespaces []string
	for _, w := range ws {
		namespaces = append(namespaces, w.GetNamespace())
	}
	return distinct(namespaces)
}

// imageGlobs returns globs for the images that the workloads have now.
func (ws workloads) imageGlobs() (rules.ImageGlobs, error) {
	var globs []string
	for _, w := range ws {
		image, err := w.image()
		if err != nil {
			return nil, err
		}
		globs = append(globs, rules.ImageGlob(image))
	}
	return distinct(globs), nil
}

func distinct(list []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

func (c Cluster) listWorkloads(ctx context.Context, options ...client.ListOption) (workloads, error) {
	var deployments appsv1.DeploymentList
	if err := c.List(ctx, &deployments, options...); err != nil {
		return nil, err
	}
	var statefulSets appsv1.StatefulSetList
	if err := c.List(ctx, &statefulSets, options...); err != nil {
		return nil, err
	}
	var all workloads
	for i := range deployments.Items {
		all = append(all, fromDeployment(&deployments.Items[i]))
	}
	for i := range statefulSets.Items {
		all = append(all, fromStatefulSet(&statefulSets.Items[i]))
	}
	return all, nil
}

// selectedWorkloads returns the workloads whose Pods an entry of spec.pods selects, without the copies.
func (c Cluster) selectedWorkloads(ctx context.Context, entry rules.OperatorPods) (workloads, error) {
	all, err := c.listWorkloads(ctx, client.InNamespace(entry.Namespace))
	all = slices.DeleteFunc(all, func(w workload) bool { return w.isCopy() || !selects(&entry.Selector, w.template.Labels) })
	for i := range all {
		all[i].entry = entry
	}
	return all, err
}

// originals returns the operator's own workloads. They are found anew by each command, since an upgrade may rename them.
func (c Cluster) originals(ctx context.Context, r *recordedRules) (workloads, error) {
	var all workloads
	for _, entry := range r.Spec.Pods {
		selected, err := c.selectedWorkloads(ctx, entry)
		if err != nil {
			return nil, err
		}
		if len(selected) == 0 {
			return nil, fmt.Errorf("no Deployment or StatefulSet in namespace %s has Pods with the labels %s: install the operator again "+
				"or, if its labels have changed, correct spec.pods of ShardRules %s at once, since it then runs with no proxy", entry.Namespace, entry.Key(), r.Name)
		}
		all = append(all, selected...)
	}
	return all, nil
}

// checkScaledUp refuses a workload that runs no Pod, since the commands wait for its Pods.
func (ws workloads) checkScaledUp() error {
	for _, w := range ws {
		if w.replicas == 0 {
			return fmt.Errorf("%s has no replicas: scale it up first", w)
		}
	}
	return nil
}

// awaitRolledOut waits until every Pod of the operator's own workloads is made from its present template.
// Their shard must have no units, because this also deletes the Pods that a StatefulSet would not replace by itself.
func (c Cluster) awaitRolledOut(r *recordedRules) action {
	return func(ctx context.Context) error {
		originals, err := c.originals(ctx, r)
		if err != nil {
			return err
		}
		for _, w := range originals {
			pods, err := c.podsOf(ctx, w)
			if err != nil {
				return err
			}
			for _, pod := range pods {
				if pod.DeletionTimestamp == nil && w.leavesOutdated(pod) {
					if err := c.deleteExactly(ctx, pod); err != nil {
						return err
					}
				}
			}
			if !w.rolledOut || len(pods) != int(w.replicas) || slices.ContainsFunc(pods, isTerminating) {
				return waitingFor("%s to replace its Pods (%s)", w, describePods(pods))
			}
		}
		return nil
	}
}

// leavesOutdated says whether a StatefulSet keeps a Pod of an earlier template until someone deletes it. It does so with
// the strategy OnDelete, and after the rollback of a version that never became ready.
func (w workload) leavesOutdated(pod *corev1.Pod) bool {
	set, isSet := w.Object.(*appsv1.StatefulSet)
	if !isSet || set.Status.ObservedGeneration < set.Generation || pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision {
		return false
	}
	rolling := set.Spec.UpdateStrategy.RollingUpdate
	return set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType || !isReady(pod) && rolling != nil && ptr.Deref(rolling.Partition, 0) == 0
}
