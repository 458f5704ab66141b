package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

const (
	// policyPatience is how long a network plugin gets to act on a NetworkPolicy. After it the preview is refused.
	policyPatience = 20 * time.Second
	// failedProbes is how many connections in a row must fail, so that one lost packet is not taken for a policy.
	failedProbes = 3
)

// isolate gives the Pod a NetworkPolicy that allows nothing, and shows that the cluster enforces it. A failed
// connection alone would prove nothing, so the same connection must first succeed under a policy that allows it.
func (r podRun) isolate(ctx context.Context, pod *corev1.Pod, end *tunnel.End) error {
	policies := r.client.NetworkingV1().NetworkPolicies(r.Namespace)
	others, err := policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return notIsolated(err)
	}
	if name := allowingEgress(others.Items, pod.Labels); name != "" {
		return notIsolated(fmt.Errorf("NetworkPolicy %s/%s lets the preview's Pod out, and policies add up. Leave Pods with the label %s out of its podSelector", r.Namespace, name, podLabel))
	}
	if _, err := policies.Create(ctx, &networkingv1.NetworkPolicy{
		ObjectMeta: r.dependentOf(r.name, pod, corev1.SchemeGroupVersion.WithKind("Pod")),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: r.labels()},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
			Egress:      []networkingv1.NetworkPolicyEgressRule{{}},
		},
	}, metav1.CreateOptions{}); err != nil {
		return notIsolated(err)
	}
	if err := awaitProbes(ctx, end, true, 1, "the Pod cannot reach the API server even when its NetworkPolicy allows that, so the policy cannot be tested"); err != nil {
		return err
	}
	if _, err := policies.Patch(ctx, r.name, types.MergePatchType, []byte(`{"spec": {"egress": null}}`), metav1.PatchOptions{}); err != nil {
		return notIsolated(err)
	}
	return awaitProbes(ctx, end, false, failedProbes, "this cluster does not enforce NetworkPolicies: the Pod still reaches the API server under one that allows nothing")
}

// awaitProbes waits until count probes in a row have the wanted result.
func awaitProbes(ctx context.Context, end *tunnel.End, connected bool, count int, otherwise string) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, policyPatience, true, func(context.Context) (bool, error) {
		for range count {
			if reply, err := end.Ask(tunnel.Request{Probe: true}); err != nil || reply.Connected != connected {
				return false, err
			}
		}
		return true, nil
	})
	if wait.Interrupted(err) {
		return notIsolated(errors.New(otherwise))
	}
	return err
}

// allowingEgress names a policy that allows some traffic out of a Pod with these labels.
func allowingEgress(policies []networkingv1.NetworkPolicy, podLabels labels.Set) string {
	for _, policy := range policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if (err != nil || selector.Matches(podLabels)) && len(policy.Spec.Egress) > 0 && slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			return policy.Name
		}
	}
	return ""
}
