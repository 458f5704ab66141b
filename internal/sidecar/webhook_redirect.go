package sidecar

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// redirectName names the init container that redirects the webhook's port to the proxy.
	redirectName = "shardgate-redirect"

	redirectRemedy = "set webhook.routing to Redirect, which adds an init container with NET_ADMIN"
)

func checkRedirect(pod *corev1.PodSpec, operator corev1.Container, port int32) error {
	switch {
	case pod.HostNetwork:
		return fmt.Errorf("redirecting port %d would change the node's network, since the Pod has hostNetwork: turn that off", port)
	case len(probesOn(operator, port)) > 0:
		return fmt.Errorf("redirecting port %d would send a probe of container %s to the proxy: probe another port", port, operator.Name)
	}
	return nil
}

// redirectWebhook adds the init container. It runs after the proxy has started, and before the operator does.
func (in *injection) redirectWebhook(image string, from, to int32) error {
	container, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.Container{
		Name:      redirectName,
		Image:     image,
		Args:      []string{"redirect", fmt.Sprintf("--from=%d", from), fmt.Sprintf("--to=%d", to)},
		Resources: *in.settings.Sidecar.Resources,
		SecurityContext: &corev1.SecurityContext{
			// A container's capabilities take effect only for root.
			RunAsUser:                new(int64(0)),
			RunAsNonRoot:             new(false),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_ADMIN"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	})
	if err == nil {
		in.addInitContainer(container)
	}
	return err
}
