package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/rules"
)

// ErrNoWebhook says that nothing in a Pod or its description suggests a webhook server.
var ErrNoWebhook = errors.New("it shows no sign of a webhook server")

// UnroutedMeans completes a message about a webhook that is not routed.
const UnroutedMeans = "During an upgrade either version may then judge any object, and one that cannot see the object's children may accept what it should refuse"

const (
	// usualWebhookPort is controller-runtime's default.
	usualWebhookPort = 9443
	// firstUnprivilegedPort is the lowest that the proxy, which has no capabilities, is sure to get.
	firstUnprivilegedPort = 1024
)

var (
	mentionsWebhook = regexp.MustCompile(`(?i)webhook|admission`).MatchString
	// describesOtherServer matches the settings that hold a port or a path, but not of the webhook's own listener.
	describesOtherServer = regexp.MustCompile(`(?i)service|svc|url|advertise|target|metric|health|probe|client`).MatchString
)

// webhookServer is an operator's webhook server that the proxy can stand in front of.
type webhookServer struct {
	// port is the one that the Service targets.
	port int32
	// portSetting is where the operator is told its port. It is not used if the port is redirected.
	portSetting setting
	redirected  bool
	cert, key   mountedFile
}

// CheckWebhook returns nil if the proxy can route the admission calls of a Pod, and otherwise ErrNoWebhook or the
// reason with its remedy. settings.Webhook must be the whole description, from ShardRulesSpec.WebhookServerOf.
func CheckWebhook(template *corev1.PodTemplateSpec, settings rules.OperatorPods) error {
	operator, err := OperatorContainer(template, settings.Container)
	if err == nil {
		_, err = findWebhook(&template.Spec, operator, settings.Webhook)
	}
	return err
}

// findWebhook guesses as little as it can, because a wrong guess breaks a webhook that worked.
func findWebhook(pod *corev1.PodSpec, operator corev1.Container, described rules.WebhookServer) (server webhookServer, err error) {
	if described.Routing == rules.RoutingDisabled {
		return server, errors.New("its routing is Disabled: set webhook.routing to Auto")
	}
	if described.Port == 0 && !slices.ContainsFunc(pod.Containers, suggestsWebhook) {
		return server, ErrNoWebhook
	}
	if server.port = cmp.Or(described.Port, findWebhookPort(operator)); server.port == 0 {
		return server, fmt.Errorf("container %s does not show which port its webhook has: set webhook.port", operator.Name)
	}
	if server.cert, server.key, err = findCertificate(pod, operator, described); err != nil {
		return server, err
	}
	if server.redirected = described.Routing == rules.RoutingRedirect; server.redirected {
		return server, checkRedirect(pod, operator, server.port)
	}
	if server.port < firstUnprivilegedPort {
		return server, fmt.Errorf("the proxy may not listen on port %d: %s", server.port, redirectRemedy)
	}
	server.portSetting, err = findPortSetting(operator, server.port, described.PortFlag)
	return server, err
}

// suggestsWebhook errs towards yes. If a version that has a webhook were announced as having none,
// its objects would pass unjudged.
func suggestsWebhook(container corev1.Container) bool {
	return slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool {
		return mentionsWebhook(p.Name) || p.ContainerPort == usualWebhookPort
	}) ||
		slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return mentionsWebhook(m.Name) || mentionsWebhook(m.MountPath) }) ||
		slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return mentionsWebhook(v.Name) && !turnsOff(v.Name+"="+v.Value) }) ||
		slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(arg string) bool { return mentionsWebhook(arg) && !turnsOff(arg) })
}

var turnsOff = regexp.MustCompile(`(?i)^-*(enable[\w-]*=false|webhook[_-]port=(0|-1))$`).MatchString

// findWebhookPort returns 0 unless the container leaves no doubt.
func findWebhookPort(operator corev1.Container) int32 {
	var named, set, usual []int32
	for _, port := range operator.Ports {
		if mentionsWebhook(port.Name) && !describesOtherServer(port.Name) {
			named = append(named, port.ContainerPort)
		} else if port.ContainerPort == usualWebhookPort && !describesOtherServer(port.Name) {
			usual = append(usual, port.ContainerPort)
		}
	}
	for _, s := range settingsOf(operator) {
		if port := s.port(); port != 0 && mentionsWebhook(s.name) && namesListener(s.name) {
			set = append(set, port)
		}
	}
	for _, ports := range [][]int32{named, set, usual} {
		if ports = slices.Compact(ports); len(ports) == 1 {
			return ports[0]
		} else if len(ports) > 1 {
			return 0
		}
	}
	return 0
}
