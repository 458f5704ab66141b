package podwebhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"shardgate.dev/shardgate/internal/jsonobject"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// admitter answers the admission calls for new Pods.
type admitter struct {
	// reader has no cache, so that all replicas answer from the same ShardRules as soon as it is stored.
	reader  client.Reader
	options Options
}

type rulesNameKey struct{}

func newHandler(reader client.Reader, options Options) http.Handler {
	return &admission.Webhook{
		Handler: admitter{reader, options},
		WithContextFunc: func(ctx context.Context, r *http.Request) context.Context {
			return context.WithValue(ctx, rulesNameKey{}, r.PathValue("rules"))
		},
	}
}

// Handle implements admission.Handler.
func (a admitter) Handle(ctx context.Context, request admission.Request) admission.Response {
	rulesName, _ := ctx.Value(rulesNameKey{}).(string)
	var pod map[string]any
	if err := utiljson.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if err := a.inject(ctx, rulesName, request.Namespace, pod); err != nil {
		a.options.Log.Debug("refused a Pod", "rules", rulesName, "namespace", request.Namespace, "reason", err)
		return admission.Denied(err.Error())
	}
	injected, err := json.Marshal(pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(request.Object.Raw, injected)
}

// inject changes the Pod in place. An error is the reason to refuse it.
func (a admitter) inject(ctx context.Context, rulesName, namespace string, object jsonobject.Object) error {
	pod, err := sidecar.Decode(object)
	if err != nil {
		return err
	}
	// The API server calls again after other webhooks have changed the Pod, and `shardgate inject` may have been here first.
	if proxy, injected := sidecar.Of(&pod.Spec); injected {
		if proxy.Rules != rulesName {
			return fmt.Errorf("this Pod has a proxy for ShardRules %s, and ShardRules %s selects it too: narrow spec.pods in one of them", proxy.Rules, rulesName)
		}
		return nil
	}

	var shardRules rules.ShardRules
	if err := a.reader.Get(ctx, client.ObjectKey{Name: rulesName}, &shardRules); apierrors.IsNotFound(err) {
		return fmt.Errorf("ShardRules %[1]s has gone, and without a proxy this Pod would write to every unit: "+
			"create the ShardRules again, and then run `shardgate remove %[1]s` if that is what you want", rulesName)
	} else if err != nil {
		return fmt.Errorf("reading ShardRules %s: %w", rulesName, err)
	}
	if releasesPods(&shardRules) {
		return nil
	}
	spec, err := usableSpec(&shardRules)
	if err != nil {
		return err
	}
	settings, err := settingsFor(spec, rulesName, namespace, pod)
	if err != nil {
		return err
	}
	proxy := sidecar.Proxy{Rules: rulesName, SystemNamespace: a.options.SystemNamespace, Image: a.options.ProxyImage}
	if proxy.Shard, err = shardFor(spec, rulesName, settings, pod); err != nil {
		return err
	}
	if policy, err := spec.Compile(); err == nil { // The handover may come from a preset.
		proxy.Restarts = policy.Operator.Handover == rules.HandoverRestart
	}
	if _, err := sidecar.Add(object, proxy, settings, sidecar.AdmissionName(settings)); err != nil {
		return fmt.Errorf("cannot add the proxy to this Pod: %w", err)
	}
	for key, value := range proxy.Labels() {
		object.Set(value, "metadata", "labels", key)
	}
	return nil
}

// usableSpec returns the spec or, while that is invalid or waits for approval, the one in force.
func usableSpec(r *rules.ShardRules) (*rules.ShardRulesSpec, error) {
	_, err := r.Spec.Compile()
	switch {
	case len(r.Spec.Pods) == 0:
		return nil, errPodsRemoved(r.Name)
	case (err != nil || r.Status.PendingEdit != nil) && r.Status.LastGoodSpec != nil && len(r.Status.LastGoodSpec.Pods) > 0:
		return r.Status.LastGoodSpec, nil
	case err == nil:
		return &r.Spec, nil
	}
	return nil, fmt.Errorf("ShardRules %s is invalid: %w", r.Name, err)
}

func settingsFor(spec *rules.ShardRulesSpec, rulesName, namespace string, pod *corev1.PodTemplateSpec) (rules.OperatorPods, error) {
	settings, found := spec.PodSettings(rulesName, namespace, pod)
	if !found {
		// The API server has not seen the new configuration yet, or the spec is invalid.
		return settings, fmt.Errorf("spec.pods of ShardRules %s has changed and no longer selects this Pod: try again, or see its condition %s", rulesName, rules.ConditionInjecting)
	}
	var err error
	settings.Webhook, err = spec.WebhookServerOf(settings)
	return settings, err
}

func shardFor(spec *rules.ShardRulesSpec, rulesName string, settings rules.OperatorPods, pod *corev1.PodTemplateSpec) (string, error) {
	if name, labelled := pod.Labels[rules.ShardLabel]; labelled {
		if !slices.ContainsFunc(spec.Shards, func(s rules.Shard) bool { return s.Name == name }) {
			return "", fmt.Errorf("this Pod has the label %s=%s, and ShardRules %s has no such shard: add it to spec.shards, or delete the Pod's workload", rules.ShardLabel, name, rulesName)
		}
		return name, nil
	}
	operator, err := sidecar.OperatorContainer(pod, settings.Container)
	if err != nil {
		return "", fmt.Errorf("cannot add the proxy to this Pod: %w", err)
	}
	name, found := spec.ShardOfImage(operator.Image)
	if !found {
		return "", fmt.Errorf("no shard of ShardRules %[1]s has the image %[2]s: run `shardgate upgrade begin %[1]s` before you upgrade the operator. "+
			"If you have upgraded it already, roll that back first", rulesName, operator.Image)
	}
	return name, nil
}
