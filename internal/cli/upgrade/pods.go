package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// listPods leaves out the Pods whose containers have ended for good.
func (c Cluster) listPods(ctx context.Context, options ...client.ListOption) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := c.List(ctx, &list, options...); err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if phase := list.Items[i].Status.Phase; phase != corev1.PodSucceeded && phase != corev1.PodFailed {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods, nil
}

func (c Cluster) podsOf(ctx context.Context, w workload) ([]*corev1.Pod, error) {
	pods, err := c.listPods(ctx, client.InNamespace(w.GetNamespace()), client.MatchingLabels(w.selector.MatchLabels))
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !w.owns(pod) }), err
}

// podsIn returns the Pods that a workload has in a shard, or with no proxy if the shard is "".
func (c Cluster) podsIn(ctx context.Context, w workload, shard string) ([]*corev1.Pod, error) {
	pods, err := c.podsOf(ctx, w)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return shardOf(pod) != shard }), err
}

// anyPodIn says whether any of the workloads has a Pod in a shard, or with no proxy if the shard is "".
func (c Cluster) anyPodIn(ctx context.Context, ws workloads, shard string) (bool, error) {
	for _, w := range ws {
		if pods, err := c.podsIn(ctx, w, shard); err != nil || len(pods) > 0 {
			return len(pods) > 0, err
		}
	}
	return false, nil
}

// shardOf returns the shard of a Pod's proxy, or "" if it has none.
func shardOf(pod *corev1.Pod) string {
	proxy, _ := sidecar.Of(&pod.Spec)
	return proxy.Shard
}

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// isRunning says whether all of a Pod's containers run. It does not ask for readiness, which some operators report only when they lead.
func isRunning(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return !isTerminating(pod) && len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
}

func describePods(pods []*corev1.Pod) string {
	if len(pods) == 0 {
		return "it has no such Pod yet; if that lasts, see its events"
	}
	var states []string
	for _, pod := range pods {
		states = append(states, "Pod "+pod.Name+" is "+describePod(pod))
	}
	return strings.Join(states, ", ")
}

func describePod(pod *corev1.Pod) string {
	switch {
	case isTerminating(pod):
		return "terminating"
	case isRunning(pod):
		return "running"
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return "unschedulable: " + condition.Message
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" && waiting.Reason != "ContainerCreating" {
			return fmt.Sprintf("in %s with container %s", waiting.Reason, status.Name)
		}
	}
	return "starting"
}

// awaitPlacement waits until the API server would put a new Pod of each workload in a shard. It asks with a dry run,
// because the API server takes a moment to start calling a webhook that has just been configured.
func (c Cluster) awaitPlacement(rulesName string, ws workloads, shard string) action {
	return func(ctx context.Context) error {
		r, err := c.readRules(ctx, rulesName)
		if err != nil {
			return err
		}
		switch injecting := meta.FindStatusCondition(r.Status.Conditions, rules.ConditionInjecting); {
		case injecting == nil:
			return waitingFor("the controller to select the operator's Pods (if that lasts, it runs without its webhook: see `shardgate doctor`)")
		case injecting.Status != "True":
			return waitingFor("the controller to select the operator's Pods (%s)", injecting.Message)
		}
		for _, w := range ws {
			pod := w.samplePod()
			switch err := c.Create(ctx, pod, client.DryRunAll); {
			case apierrors.IsInvalid(err):
				return err
			case err != nil:
				return waitingFor("the API server to accept a Pod of %s (%v)", w, err)
			case shardOf(pod) != shard:
				return waitingFor("the webhook to put new Pods of %s in shard %s", w, shard)
			}
		}
		return nil
	}
}

// samplePod returns a Pod such as the workload's controller would create.
func (w workload) samplePod() *corev1.Pod {
	template := w.template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.GenerateName = w.GetNamespace(), "", "shardgate-dry-run-"
	if set, isSet := w.Object.(*appsv1.StatefulSet); isSet {
		for _, claim := range set.Spec.VolumeClaimTemplates {
			pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
			}})
		}
	}
	return pod
}

// stopPods deletes Pods, and waits until there are none.
func (c Cluster) stopPods(ctx context.Context, pods []*corev1.Pod) error {
	for _, pod := range pods {
		if isTerminating(pod) {
			continue
		}
		if err := c.deleteExactly(ctx, pod); err != nil {
			return err
		}
	}
	if len(pods) > 0 {
		return waitingFor("Pod %s to stop", pods[0].Name)
	}
	return nil
}

// leaveShard deletes the Pods that the workloads have in a shard, or with no proxy if the shard is "".
// Their controllers create them anew, in the shard that the webhook picks.
func (c Cluster) leaveShard(ws workloads, shard string) action {
	return func(ctx context.Context) error {
		var all []*corev1.Pod
		for _, w := range ws {
			pods, err := c.podsIn(ctx, w, shard)
			if err != nil {
				return err
			}
			all = append(all, pods...)
		}
		return c.stopPods(ctx, all)
	}
}

// changeShard is leaveShard that also waits for each workload's first Pod in the new shard. A Pod that was admitted
// just before the rules changed may be stored only later, and until there is a replacement one may still turn up.
func (c Cluster) changeShard(ws workloads, from, to string) action {
	return func(ctx context.Context) error {
		var missing error
		for _, w := range ws {
			pods, err := c.podsIn(ctx, w, to)
			if err != nil {
				return err
			}
			if len(pods) == 0 && w.replicas > 0 {
				missing = waitingFor("%s to create a Pod in shard %s (if that lasts, see its events)", w, to)
			}
		}
		if err := c.leaveShard(ws, from)(ctx); err != nil {
			return err
		}
		return missing
	}
}
