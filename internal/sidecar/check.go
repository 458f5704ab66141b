package sidecar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// OperatorContainer returns the container with the name. With no name it returns the obvious one, if there is one.
func OperatorContainer(template *corev1.PodTemplateSpec, name string) (corev1.Container, error) {
	containers := template.Spec.Containers
	if name == "" && len(containers) == 1 {
		return containers[0], nil
	}
	// Projects made with Kubebuilder call it manager.
	name = cmp.Or(name, template.Annotations["kubectl.kubernetes.io/default-container"], "manager")
	var known []string
	for _, container := range containers {
		if container.Name == name {
			return container, nil
		}
		known = append(known, container.Name)
	}
	return corev1.Container{}, fmt.Errorf("its containers are %s: name the operator's with --container, or in spec.pods", strings.Join(known, ", "))
}

// checkKubeconfig refuses an operator that would use a kubeconfig of its own, and so bypass the proxy.
func (in *injection) checkKubeconfig() error {
	operator := in.originalOperator
	if slices.ContainsFunc(operator.Env, func(v corev1.EnvVar) bool { return v.Name == "KUBECONFIG" }) {
		return fmt.Errorf("container %s sets KUBECONFIG itself: remove that, since the proxy supplies the kubeconfig", operator.Name)
	}
	for _, arg := range slices.Concat(operator.Command, operator.Args) {
		if flag, _, _ := strings.Cut(arg, "="); flag == "--kubeconfig" || flag == "-kubeconfig" {
			return fmt.Errorf("container %s passes %s, which would bypass the proxy: remove it", operator.Name, flag)
		}
	}
	return nil
}

func (in *injection) checkNames() error {
	for _, volume := range in.original.Volumes {
		if volume.Name == Name || volume.Name == tokenVolume {
			return fmt.Errorf("it already has a volume called %s: rename that", volume.Name)
		}
	}
	if slices.ContainsFunc(allContainers(in.original), func(c corev1.Container) bool { return c.Name == Name }) {
		return fmt.Errorf("it already has a container called %s: remove or rename that", Name)
	}
	return nil
}

func (in *injection) checkPorts() error {
	const remedy = "choose another with --port or --admin-port, or in the sidecar field of spec.pods"
	ports := in.settings.Sidecar
	if ports.Port == ports.AdminPort {
		return fmt.Errorf("the proxy would use port %d twice: %s", ports.Port, remedy)
	}
	for _, container := range allContainers(in.original) {
		for _, port := range container.Ports {
			if port.ContainerPort == ports.Port || port.ContainerPort == ports.AdminPort {
				return fmt.Errorf("container %s uses port %d: %s", container.Name, port.ContainerPort, remedy)
			}
		}
	}
	return nil
}

func allContainers(pod *corev1.PodSpec) []corev1.Container {
	return slices.Concat(pod.InitContainers, pod.Containers)
}
