package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// checkLeftoverHooks finds the hooks of a ShardRules whose finalizers were removed by hand.
func (e *examination) checkLeftoverHooks(ctx context.Context) {
	var configuration admissionregistrationv1.MutatingWebhookConfiguration
	if err := e.client.Get(ctx, client.ObjectKey{Name: rules.WebhookConfiguration}, &configuration); client.IgnoreNotFound(err) != nil {
		e.unchecked("webhook", "the Pod webhook", err)
	}
	for _, hook := range configuration.Webhooks {
		name := sidecar.RulesOfHook(hook.Name)
		if !slices.ContainsFunc(e.allRules, func(r rules.ShardRules) bool { return r.Name == name }) {
			e.add("webhook", Problem, fmt.Sprintf("create the ShardRules again, and then run `shardgate remove %s` if that is what you want", name),
				"ShardRules %s has gone, so the webhook refuses its operator's Pods", name)
		}
	}
}

func (e *examination) checkInjecting(r *rules.ShardRules) {
	switch condition := meta.FindStatusCondition(r.Status.Conditions, rules.ConditionInjecting); {
	case condition == nil && len(r.Spec.Pods) > 0:
		e.add("webhook", Problem, "run the controller with the chart's webhook.enabled, or with --proxy-image",
			"ShardRules %s has spec.pods, and no controller has set up the webhook for it", r.Name)
	case condition != nil && condition.Status != metav1.ConditionTrue:
		e.add("webhook", Problem, "do what the message says", "ShardRules %s is not Injecting (%s): %s", r.Name, condition.Reason, condition.Message)
	}
}

// checkSelectors finds entries of spec.pods that select nothing, as when a new version has other labels.
func (e *examination) checkSelectors(r *rules.ShardRules, workloads []workload) {
	for _, pods := range r.Spec.Pods {
		selector, err := metav1.LabelSelectorAsSelector(&pods.Selector)
		if err == nil && !slices.ContainsFunc(workloads, func(w workload) bool {
			return w.GetNamespace() == pods.Namespace && selector.Matches(labels.Set(w.template.Labels))
		}) {
			e.add("webhook", Warning, "correct the selector in spec.pods. An operator that it does not select runs without a proxy",
				"no Deployment or StatefulSet in namespace %s has Pods with the labels %s", pods.Namespace, selector)
		}
	}
}

// checkAdmission creates a Pod of a workload in a dry run, and returns the shard that the webhook gives it, if any.
func (e *examination) checkAdmission(ctx context.Context, r *rules.ShardRules, w workload) (shard string) {
	template := w.template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.GenerateName = w.GetNamespace(), "", w.GetName()+"-"
	if set, isStatefulSet := w.Object.(*appsv1.StatefulSet); isStatefulSet {
		// The template mounts these volumes, and the StatefulSet's controller adds them.
		for _, claim := range set.Spec.VolumeClaimTemplates {
			pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: source})
		}
	}
	err := e.client.Create(ctx, pod, client.DryRunAll)
	proxy, injected := sidecar.Of(&pod.Spec)
	switch {
	case err == nil && injected:
		e.add("webhook", OK, "", "a new Pod of %s gets a proxy for shard %s", w, proxy.Shard)
		return proxy.Shard
	case err == nil:
		e.add("webhook", Problem, "check that the controller runs with its webhook, and read its log. Sidecars need Kubernetes 1.29 or later",
			"a new Pod of %s would get no proxy, and so write to every unit of %s", w, r.Name)
	case !strings.Contains(err.Error(), sidecar.HookSuffix):
		e.unchecked("webhook", "whether a new Pod of "+w.String()+" gets a proxy", err)
	case strings.Contains(err.Error(), "failed calling webhook"):
		e.add("webhook", Problem, "check that a controller is ready, and that no firewall or NetworkPolicy keeps the API server from its webhook port",
			"the API server cannot call the webhook, so %s cannot create Pods: %v", w, err)
	default:
		e.add("webhook", Problem, "do what the message says", "%s cannot create Pods: %v", w, err)
	}
	return ""
}

// checkPods looks at the operator's Pods as they run, which may differ from what their workload would create now.
func (e *examination) checkPods(ctx context.Context, r *rules.ShardRules) {
	for _, search := range searchesFor(r) {
		var pods corev1.PodList
		if err := e.client.List(ctx, &pods, search); err != nil {
			e.unchecked("proxies", "the Pods of "+r.Name, err)
			return
		}
		for _, pod := range pods.Items {
			if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				e.checkPod(r, &pod)
			}
		}
	}
}

func (e *examination) checkPod(r *rules.ShardRules, pod *corev1.Pod) {
	name := client.ObjectKeyFromObject(pod)
	proxy, injected := sidecar.Of(&pod.Spec)
	if _, selected := r.Spec.PodSettings(r.Name, pod.Namespace, &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}); selected && !injected {
		e.add("proxies", Problem, "delete the Pod, so that its workload creates one that passes the webhook", "Pod %s has no proxy, so it can write to every unit of %s", name, r.Name)
	}
	if proxy.Rules == r.Name && sidecar.KeepsToken(&pod.Spec) {
		e.add("proxies", Warning, "unless you know that all its clients follow KUBECONFIG, "+replaceTokenRemedy(r),
			"the operator in Pod %s keeps its own token, so a client of it that ignores KUBECONFIG can write to every unit", name)
	}
	started := slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == sidecar.Name && s.Started != nil && *s.Started })
	if mesh, annotation, late := sidecar.LateMesh(&pod.Spec); late && proxy.Rules == r.Name && !started {
		e.add("network", Problem, fmt.Sprintf(`give the Pod template the annotation %s: "true"`, annotation),
			"the proxy of Pod %s has not started. It needs container %s to carry its traffic, and that starts only after the proxy", name, mesh)
	}
}
