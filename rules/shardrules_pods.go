package rules

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// ConditionInjecting is true when the webhook selects the Pods that the current generation names in spec.pods.
	ConditionInjecting = "Injecting"
	// ShardLabel names the shard of a Pod. If a new Pod has it, the webhook does not look at the Pod's image.
	ShardLabel = "shardgate.dev/shard"
	// WebhookConfiguration names the MutatingWebhookConfiguration that the controller keeps for all ShardRules.
	WebhookConfiguration = "shardgate"
	// ControllerName names the controller's Deployment, Service and service account in the system namespace.
	ControllerName = "shardgate-controller"
)

// OperatorPods selects the Pods of one of the operator's workloads, and says how the proxy is added to them.
type OperatorPods struct {
	// Namespace is the namespace of the Pods.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`
	// Selector selects the Pods by their labels. Use labels that stay the same from one version of the operator to
	// the next, such as the selector of its Deployment. A Pod that is not selected runs without a proxy.
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="an empty selector would select every Pod of the namespace: name the labels of the operator's Pods"
	Selector metav1.LabelSelector `json:"selector"`
	// Container names the operator's container. Default: the only container, or else the one that the annotation
	// kubectl.kubernetes.io/default-container names, or else the one called manager.
	// +kubebuilder:validation:MaxLength=63
	Container string `json:"container,omitempty"`
	// KeepToken leaves the service account's token in the operator's container, for an operator that also shows it to
	// other systems, such as Vault. Only KUBECONFIG then leads to the proxy, and a client that ignores it sees and
	// writes every unit. By default the container gets a token that only its proxy accepts.
	KeepToken bool `json:"keepToken,omitempty"`
	// KeepUser sets no runAsUser, for platforms that give all containers of a Pod the same user. The operator and the
	// proxy must run as one user, so by default both get user 65532 if the Pod names none.
	KeepUser bool `json:"keepUser,omitempty"`
	// Sidecar adjusts the proxy's container.
	// +optional
	Sidecar Sidecar `json:"sidecar,omitzero"`
	// Webhook describes this workload's webhook server. Its fields replace those of spec.webhook.
	// +optional
	Webhook WebhookServer `json:"webhook,omitzero"`
}

// Sidecar adjusts the proxy's container.
type Sidecar struct {
	// Port is where the proxy serves the operator, on loopback. Default: 443, so that a client that dials
	// kubernetes.default.svc reaches the proxy too, or 6444 if the Pod has keepToken or cannot spare port 443.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
	// AdminPort is where the proxy serves its metrics and probes. Default: 6445.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	AdminPort int32 `json:"adminPort,omitempty"`
	// Resources replaces the default, which requests 50m of CPU and 64Mi of memory, with limits of 1 CPU and 512Mi.
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
}

// Key identifies the entry among those of its namespace.
func (p OperatorPods) Key() string {
	return metav1.FormatLabelSelector(&p.Selector)
}

// ShardPodSelector selects the Pods that are labelled for any shard of a ShardRules. In the namespaces of spec.pods,
// the webhook takes these too.
func ShardPodSelector(rulesName string) *metav1.LabelSelector {
	return &metav1.LabelSelector{
		MatchLabels:      map[string]string{RulesLabel: rulesName},
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: ShardLabel, Operator: metav1.LabelSelectorOpExists}},
	}
}

// PodSettings returns the entry of spec.pods that applies to a Pod or a Pod template: the first that selects it.
// A Pod that only ShardPodSelector selects gets the first entry of its namespace whose container it has, or else
// the first of its namespace.
func (s *ShardRulesSpec) PodSettings(rulesName, namespace string, pod *corev1.PodTemplateSpec) (settings OperatorPods, found bool) {
	selects := func(selector *metav1.LabelSelector) bool {
		compiled, err := metav1.LabelSelectorAsSelector(selector)
		return err == nil && compiled.Matches(labels.Set(pod.Labels))
	}
	hasContainer := func(p OperatorPods) bool {
		return p.Container == "" || slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == p.Container })
	}
	labelled := selects(ShardPodSelector(rulesName))
	for _, applies := range []func(OperatorPods) bool{
		func(p OperatorPods) bool { return selects(&p.Selector) },
		func(p OperatorPods) bool { return labelled && hasContainer(p) },
		func(OperatorPods) bool { return labelled },
	} {
		if i := slices.IndexFunc(s.Pods, func(p OperatorPods) bool { return p.Namespace == namespace && applies(p) }); i >= 0 {
			settings = s.Pods[i]
			if labelled && !hasContainer(settings) {
				// The next version has renamed its container. The copy of the old one names its own as the default container.
				settings.Container = ""
			}
			return settings, true
		}
	}
	return OperatorPods{}, false
}

func (s *ShardRulesSpec) validatePods() error {
	for i, pods := range s.Pods {
		if err := pods.validate(); err != nil {
			return fmt.Errorf("spec.pods[%d]: %w", i, err)
		}
		if slices.ContainsFunc(s.Pods[:i], func(p OperatorPods) bool { return p.Namespace == pods.Namespace && p.Key() == pods.Key() }) {
			return fmt.Errorf("spec.pods[%d]: an earlier entry has the same namespace and selector: remove one", i)
		}
	}
	for _, shard := range s.Shards {
		if err := shard.Images.validate(); err != nil {
			return fmt.Errorf("shard %s: images: %w", shard.Name, err)
		}
	}
	return nil
}

func (p OperatorPods) validate() error {
	selector, err := metav1.LabelSelectorAsSelector(&p.Selector)
	switch {
	case err != nil:
		return fmt.Errorf("selector: %w", err)
	case selector.Empty():
		return errors.New("an empty selector would select every Pod of the namespace: name the labels of the operator's Pods")
	case len(validation.IsDNS1123Label(p.Namespace)) > 0:
		return fmt.Errorf("%q is not a namespace: name the one that the operator runs in", p.Namespace)
	case p.Container != "" && len(validation.IsDNS1123Label(p.Container)) > 0:
		return fmt.Errorf("%q is not a container name: name the operator's container", p.Container)
	}
	if err := p.Webhook.Validate(); err != nil {
		return fmt.Errorf("webhook: %w", err)
	}
	return p.Sidecar.Validate()
}

// Validate refuses settings that would give a Pod that cannot be created or cannot start.
func (s Sidecar) Validate() error {
	for _, port := range []int32{s.Port, s.AdminPort} {
		if port != 0 && len(validation.IsValidPortNum(int(port))) > 0 {
			return fmt.Errorf("%d is not a port: choose one from 1 to 65535", port)
		}
	}
	if s.Resources == nil {
		return nil
	}
	for name, request := range s.Resources.Requests {
		if limit, limited := s.Resources.Limits[name]; limited && request.Cmp(limit) > 0 {
			return fmt.Errorf("the sidecar requests %s of %s, which is above its limit of %s: raise the limit", &request, name, &limit)
		}
	}
	return nil
}
