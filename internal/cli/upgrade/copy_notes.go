package upgrade

import (
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// noteDifferences tells the user where a copy is not frozen, or not the same as the original.
func (k *copier) noteDifferences(ctx context.Context, w, frozen workload) error {
	var shared []string
	for _, name := range values(referencesOf(&w.template.Spec).secrets) {
		if !slices.Contains(k.FreezeSecrets, name) {
			shared = append(shared, name)
		}
	}
	if len(shared) > 0 {
		k.plan.note("the copy shares Secret %s with the original. If the upgrade changes, renames or drops one, pass --freeze-secret", strings.Join(shared, ", "))
	}
	for _, volume := range w.template.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			k.plan.note("the copy shares volume claim %s with the original, so both versions must be able to mount and use it at once", claim.ClaimName)
		}
	}
	if set, isSet := w.Object.(*appsv1.StatefulSet); isSet && len(set.Spec.VolumeClaimTemplates) > 0 {
		k.plan.note("the copy of %s starts with empty volumes, which are deleted with it", w)
	}
	if image, err := w.image(); err == nil && !strings.Contains(image, "@") && (tagOf(image) == "" || tagOf(image) == "latest") {
		k.plan.note("the image %s names no version, so the copy may pull a newer one. Pin the operator to a version first", image)
	}
	if err := errors.Join(k.noteFrozenCertificate(w), k.noteNamedConfigMaps(ctx, w)); err != nil {
		return err
	}
	return k.noteSelectors(ctx, w, frozen)
}

// noteNamedConfigMaps finds the ConfigMaps that the operator probably reads through the API, because a flag or a variable names them.
func (k *copier) noteNamedConfigMaps(ctx context.Context, w workload) error {
	var words []string
	for _, container := range w.template.Spec.Containers {
		for _, arg := range slices.Concat(container.Command, container.Args) {
			words = append(words, arg[strings.LastIndex(arg, "=")+1:])
		}
		for _, variable := range container.Env {
			words = append(words, variable.Value)
		}
	}
	var configMaps metav1.PartialObjectMetadataList
	configMaps.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	if err := k.List(ctx, &configMaps, client.InNamespace(w.GetNamespace())); err != nil {
		return err
	}
	frozen, err := k.snapshotFor(ctx, w)
	if err != nil {
		return err
	}
	for _, configMap := range configMaps.Items {
		if slices.Contains(words, configMap.Name) && !frozen.Selects(configMap.Name, configMap.Labels) {
			k.plan.note("%s names ConfigMap %s in a flag or a variable. If the operator reads it through the API, a change to it reaches the copy too, unless you first list it in spec.configMaps of the ShardRules", w, configMap.Name)
		}
	}
	return nil
}

// noteSelectors finds the Services and NetworkPolicies that select the original's Pods, and do not select the copy's
// or will stop doing so.
func (k *copier) noteSelectors(ctx context.Context, w, frozen workload) error {
	pods, err := k.podsOf(ctx, w)
	if err != nil {
		return err
	}
	check := func(kind, name string, selector *metav1.LabelSelector) {
		switch {
		case !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return selects(selector, pod.Labels) }):
		case !selects(selector, frozen.template.Labels):
			k.plan.note("%s %s selects the Pods of %s by %s, which those of the copy do not match", kind, name, w, metav1.FormatLabelSelector(selector))
		case len(without(selector.MatchLabels, namesVersion)) < len(selector.MatchLabels):
			k.plan.note("%s %s selects the Pods of %s by their version, so it may stop selecting the copy's when you upgrade", kind, name, w)
		}
	}
	var services corev1.ServiceList
	if err := k.List(ctx, &services, client.InNamespace(w.GetNamespace())); err != nil {
		return err
	}
	for _, service := range services.Items {
		check("Service", service.Name, &metav1.LabelSelector{MatchLabels: service.Spec.Selector})
	}
	var policies networkingv1.NetworkPolicyList
	if err := k.List(ctx, &policies, client.InNamespace(w.GetNamespace())); err != nil {
		return err
	}
	for _, policy := range policies.Items {
		check("NetworkPolicy", policy.Name, &policy.Spec.PodSelector)
	}
	return nil
}
