package podwebhook

import (
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/internal/upgraderecord"
	"shardgate.dev/shardgate/rules"
)

// hook is one entry of the MutatingWebhookConfiguration.
type hook = admissionregistrationv1.MutatingWebhook

// releasesPods reports whether the operator's Pods may start without a proxy. It is not enough that spec.pods is empty.
// That also happens by accident, as when an older file is applied, and another shard's operator may be running.
func releasesPods(r *rules.ShardRules) bool {
	if len(r.Spec.Pods) > 0 {
		return false
	}
	if r.DeletionTimestamp != nil {
		return true
	}
	// The configuration still lists a shard that has been removed from the spec, until that shard is empty.
	if published := r.Status.Configuration; len(r.Spec.Shards) > 1 || published != nil && len(published.Shards) > 1 {
		return false
	}
	if _, err := r.Spec.Compile(); err != nil {
		return false
	}
	// A Pod with no proxy takes the leader lease under its own name. Unless the shard keeps that name too, the Pod would
	// lead beside the shard's Pods. `shardgate remove` has stopped those before it clears spec.pods.
	record, _ := upgraderecord.Read(r) // A damaged record releases nothing.
	return r.Spec.Shards[0].KeepLeases || record.Unfinished == upgraderecord.Remove
}

func errPodsRemoved(rulesName string) error {
	return fmt.Errorf("spec.pods has been removed from ShardRules %[1]s, and the operator's Pods are refused because one with no proxy could work beside another: "+
		"put it back, or run `shardgate remove %[1]s`", rulesName)
}

// hooksFor returns the hooks that select the Pods of a spec. Their client configuration is not filled in.
func hooksFor(rulesName string, spec *rules.ShardRulesSpec, systemNamespace string) []hook {
	var hooks []hook
	add := func(namespace string, selector *metav1.LabelSelector) {
		if namespace == systemNamespace {
			// If the webhook selected the controller's own Pods, it could never come back once they are all gone.
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: "app.kubernetes.io/name", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"shardgate"}})
		}
		hooks = append(hooks, newHook(sidecar.HookName(rulesName, len(hooks)), namespace, selector))
	}
	var namespaces []string
	for _, pods := range spec.Pods {
		add(pods.Namespace, pods.Selector.DeepCopy())
		namespaces = append(namespaces, pods.Namespace)
	}
	// The copy of an old version keeps its proxy even if spec.pods is changed to fit the new version.
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		add(namespace, rules.ShardPodSelector(rulesName))
	}
	return hooks
}

// newHook sets every field that the API server would default, so that a stored hook compares equal.
func newHook(name, namespace string, selector *metav1.LabelSelector) hook {
	return hook{
		Name: name,
		Rules: []admissionregistrationv1.RuleWithOperations{{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
			Rule: admissionregistrationv1.Rule{
				APIGroups: []string{corev1.GroupName}, APIVersions: []string{"v1"}, Resources: []string{"pods"}, Scope: new(admissionregistrationv1.NamespacedScope),
			},
		}},
		NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		ObjectSelector:          selector,
		FailurePolicy:           new(admissionregistrationv1.Fail),
		ReinvocationPolicy:      new(admissionregistrationv1.IfNeededReinvocationPolicy),
		MatchPolicy:             new(admissionregistrationv1.Equivalent),
		SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(10)),
		AdmissionReviewVersions: []string{"v1"},
	}
}

func (o Options) clientConfig(rulesName string, bundle []byte) admissionregistrationv1.WebhookClientConfig {
	path := pathPrefix + rulesName
	if o.URL != "" {
		return admissionregistrationv1.WebhookClientConfig{CABundle: bundle, URL: new(o.URL + path)}
	}
	service := &admissionregistrationv1.ServiceReference{Namespace: o.SystemNamespace, Name: rules.ControllerName, Path: &path, Port: new(int32(443))}
	return admissionregistrationv1.WebhookClientConfig{CABundle: bundle, Service: service}
}
