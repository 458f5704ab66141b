package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/placement"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// webhookService is a port of a Service that the API server calls for admission.
type webhookService struct {
	client.ObjectKey
	port int32
}

// checkRouting checks that admission calls reach the version that owns the object. It starts from the webhook
// configurations, and so finds the servers that the Pod webhook has not recognised.
func (e *examination) checkRouting(ctx context.Context, r *rules.ShardRules) {
	services, err := e.listWebhookServices(ctx)
	for _, service := range services {
		err = errors.Join(err, e.checkWebhookService(ctx, r, service))
	}
	if err != nil {
		e.unchecked("admission", "the admission webhooks of "+r.Name, err)
	}
	if r.Status.RoutesAdmission() {
		e.checkEveryShardRoutes(r)
		e.checkPlacement(ctx, r)
	}
}

func (e *examination) listWebhookServices(ctx context.Context) (services []webhookService, err error) {
	var mutating admissionregistrationv1.MutatingWebhookConfigurationList
	var validating admissionregistrationv1.ValidatingWebhookConfigurationList
	if err := errors.Join(e.client.List(ctx, &mutating), e.client.List(ctx, &validating)); err != nil {
		return nil, err
	}
	add := func(reference *admissionregistrationv1.ServiceReference) {
		if reference == nil {
			return
		}
		service := webhookService{client.ObjectKey{Namespace: reference.Namespace, Name: reference.Name}, ptr.Deref(reference.Port, 443)}
		if !slices.Contains(services, service) {
			services = append(services, service)
		}
	}
	for _, configuration := range mutating.Items {
		for _, hook := range configuration.Webhooks {
			add(hook.ClientConfig.Service)
		}
	}
	for _, configuration := range validating.Items {
		for _, hook := range configuration.Webhooks {
			add(hook.ClientConfig.Service)
		}
	}
	return services, nil
}

// checkWebhookService follows a Service to the operator's Pods. It reports nothing for one that leads to none of them.
func (e *examination) checkWebhookService(ctx context.Context, r *rules.ShardRules, called webhookService) error {
	var service corev1.Service
	if err := e.client.Get(ctx, called.ObjectKey, &service); err != nil {
		return client.IgnoreNotFound(err)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == called.port })
	if i < 0 || len(service.Spec.Selector) == 0 {
		return nil
	}
	var pods corev1.PodList
	if err := e.client.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)); err != nil {
		return err
	}
	names, bypassed := sets.New[string](), false
	for _, pod := range pods.Items {
		var ports []corev1.ContainerPort
		for _, container := range pod.Spec.Containers {
			ports = append(ports, container.Ports...)
		}
		target := sidecar.ResolvePort(service.Spec.Ports[i].TargetPort, ports)
		proxy, _ := sidecar.Of(&pod.Spec)
		switch routing := sidecar.RoutingOf(&pod.Spec); {
		case proxy.Rules != r.Name || target == 0 || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		case routing.Port == target:
			names.Insert(routing.Name)
		default:
			bypassed = true
			e.reportBypass(r, called, &pod, target)
		}
	}
	switch {
	case len(names) > 1:
		e.add("admission", Problem, remedyFor(r, "restart the Pods that are older than the last change to spec.pods", "give the workload the same name in every version's manifests"),
			"the proxies behind Service %s have different names for the webhook server (%s), so they cannot pass calls to each other", called.ObjectKey, strings.Join(sets.List(names), " and "))
	case len(names) == 1 && !bypassed:
		e.add("admission", OK, "", "calls to Service %s are judged in the object's shard", called.ObjectKey)
	}
	return nil
}

// reportBypass reports a Pod whose operator gets admission calls directly. That is how an operator works with routing
// turned off, so it is a problem only if other proxies route.
func (e *examination) reportBypass(r *rules.ShardRules, called webhookService, pod *corev1.Pod, port int32) {
	level := Warning
	if r.Status.RoutesAdmission() {
		level = Problem
	}
	e.add("admission", level, bypassRemedy(r, pod, port), "the webhooks of Service %s are not routed: it leads to port %d of Pod %s, past the proxy. %s",
		called.ObjectKey, port, pod.Name, sidecar.UnroutedMeans)
}

func bypassRemedy(r *rules.ShardRules, pod *corev1.Pod, port int32) string {
	const restart = ", in the ShardRules. Then delete the Pod"
	template := &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	settings, selected := r.Spec.PodSettings(r.Name, pod.Namespace, template)
	if !selected {
		return fmt.Sprintf("run `shardgate inject` on every version with --webhook-routing Auto --webhook-port %d", port)
	}
	settings.Webhook, _ = r.Spec.WebhookServerOf(settings) // checkRules reports a spec that is invalid.
	switch err := sidecar.CheckWebhook(template, settings); {
	case errors.Is(err, sidecar.ErrNoWebhook):
		return fmt.Sprintf("if this version has no webhook server, finish the upgrade, since calls that reach it fail. If it has one, set webhook.port to %d%s", port, restart)
	case sidecar.RoutingOf(&pod.Spec).Port != 0:
		return fmt.Sprintf("set webhook.port to %d%s", port, restart)
	case err != nil:
		return err.Error() + restart
	}
	return "delete the Pod, so that its workload creates one with the present settings"
}

// checkEveryShardRoutes is for a ShardRules of which some shard routes. It also covers Pods that no Service leads to.
func (e *examination) checkEveryShardRoutes(r *rules.ShardRules) {
	remedy := remedyFor(r, "describe its webhook server in spec.webhook, and delete its Pods", "run `shardgate inject` on its operator with --webhook-routing Auto")
	for _, shard := range r.Status.Shards {
		switch {
		case shard.LiveProxies == 0 || shard.Admission == rules.AdmissionRouted || shard.Admission == rules.AdmissionNoWebhook:
		case shard.Admission == rules.AdmissionPartlyRouted:
			e.add("admission", Warning, remedy, "only some proxies of shard %s of %s route admission calls", shard.Name, r.Name)
		case shard.Units == 0:
			e.add("admission", Warning, remedy, "shard %s of %s does not route admission calls and another does, so calls would fail for units that move to it", shard.Name, r.Name)
		default:
			e.add("admission", Problem, remedy, "shard %s of %s does not route admission calls and another does, so calls for its %d units can fail", shard.Name, r.Name, shard.Units)
		}
	}
}

// checkAdmissionNames finds two workloads of one shard that share an entry of spec.pods. Their proxies take each other
// for replicas, so one workload is asked about the other's webhooks, and lets them pass.
func (e *examination) checkAdmissionNames(r *rules.ShardRules, workloads []workload) {
	type server struct{ name, shard string }
	seen := map[server]workload{}
	for _, w := range workloads {
		settings, selected := r.Spec.PodSettings(r.Name, w.GetNamespace(), w.template)
		operator, err := sidecar.OperatorContainer(w.template, settings.Container)
		// A frozen copy has the label, and rightly shares its original's entry.
		if !r.Status.RoutesAdmission() || !selected || err != nil || w.template.Labels[rules.ShardLabel] != "" {
			continue
		}
		shard, _ := r.Spec.ShardOfImage(operator.Image)
		key := server{sidecar.AdmissionName(settings), shard}
		if other, found := seen[key]; found {
			e.add("admission", Problem, "give each an entry of its own, and delete their Pods",
				"one entry of spec.pods selects both %s and %s, so a call to the webhooks of one can reach the other and pass unjudged", other, w)
		}
		seen[key] = w
	}
}

// checkPlacement also reads the controller's arguments, because the Lease outlives a controller that had the flag.
func (e *examination) checkPlacement(ctx context.Context, r *rules.ShardRules) {
	answers := slices.ContainsFunc(e.systemLeases, func(l coordinationv1.Lease) bool { return l.Name == placement.LeaseName })
	var deployment appsv1.Deployment
	// checkController has reported any error but that the controller runs outside the cluster.
	if e.client.Get(ctx, client.ObjectKey{Namespace: e.systemNamespace, Name: rules.ControllerName}, &deployment) == nil {
		answers = answers && slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "--placement-listen") })
		})
	}
	if !answers {
		e.add("admission", Problem, "upgrade the chart or run `shardgate install --image`, whichever installed the controller, or start it with --placement-listen",
			"the controller does not tell proxies which shard a new root will get, so admission calls fail when a root of %s is created", r.Name)
	}
}
