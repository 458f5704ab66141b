package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/inject"
)

// checkRenamed names the NetworkPolicies and Services that select an operator, but not the copy that
// `shardgate inject --rename` made of it.
func (e *examination) checkRenamed(ctx context.Context, w workload) {
	original := inject.LabelsBeforeRename(w, w.template.Labels)
	if maps.Equal(original, w.template.Labels) {
		return
	}
	missesCopy := func(selector *metav1.LabelSelector) bool {
		compiled, err := metav1.LabelSelectorAsSelector(selector)
		return err == nil && compiled.Matches(labels.Set(original)) && !compiled.Matches(labels.Set(w.template.Labels))
	}
	var policies networkingv1.NetworkPolicyList
	var services corev1.ServiceList
	if err := errors.Join(e.client.List(ctx, &policies), e.client.List(ctx, &services, client.InNamespace(w.GetNamespace()))); err != nil {
		e.unchecked("network", "what selects "+w.String(), err)
		return
	}
	copyLabels := labels.Set(w.template.Labels).String()
	for _, policy := range policies.Items {
		if slices.ContainsFunc(selectorsIn(&policy, w.GetNamespace()), missesCopy) {
			e.add("network", Warning, "make it select the copy too, whose Pods have the labels "+copyLabels,
				"NetworkPolicy %s selects the original of %s but not that copy, which may be cut off", client.ObjectKeyFromObject(&policy), w)
		}
	}
	for _, service := range services.Items {
		if missesCopy(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}) {
			e.add("network", Warning, "leave it if it serves the operator's webhook. Otherwise add a Service for the labels "+copyLabels,
				"Service %s selects the original of %s but not that copy", client.ObjectKeyFromObject(&service), w)
		}
	}
}

// selectorsIn returns the Pod selectors of a policy that may apply to Pods in a namespace.
func selectorsIn(policy *networkingv1.NetworkPolicy, namespace string) []*metav1.LabelSelector {
	var selectors []*metav1.LabelSelector
	if policy.Namespace == namespace {
		selectors = append(selectors, &policy.Spec.PodSelector)
	}
	var peers []networkingv1.NetworkPolicyPeer
	for _, rule := range policy.Spec.Ingress {
		peers = append(peers, rule.From...)
	}
	for _, rule := range policy.Spec.Egress {
		peers = append(peers, rule.To...)
	}
	for _, peer := range peers {
		if policy.Namespace == namespace || peer.NamespaceSelector != nil {
			selectors = append(selectors, peer.PodSelector)
		}
	}
	return selectors
}
