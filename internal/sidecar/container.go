package sidecar

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"shardgate.dev/shardgate/rules"
)

// Proxy says which image a sidecar runs, and which shard it serves.
type Proxy struct {
	Rules, Shard, SystemNamespace, Image string
	// Restarts lets the proxy end the operator's process, which `handover: Restart` needs.
	Restarts bool
}

// Labels returns the labels by which commands and Prometheus find the Pods of the proxy's shard.
func (p Proxy) Labels() map[string]string {
	return map[string]string{rules.RulesLabel: p.Rules, rules.ShardLabel: p.Shard}
}

// Of returns the proxy of a Pod, if the Pod has one.
func Of(pod *corev1.PodSpec) (proxy Proxy, found bool) {
	for _, container := range pod.InitContainers {
		// An API server that knows no sidecars drops the restart policy.
		if container.Name != Name || container.RestartPolicy == nil {
			continue
		}
		flags := map[string]string{}
		for _, arg := range container.Args {
			name, value, _ := strings.Cut(arg, "=")
			flags[name] = value
		}
		proxy = Proxy{Rules: flags["--rules"], Shard: flags["--shard"], SystemNamespace: flags["--system-namespace"], Image: container.Image}
		_, proxy.Restarts = flags[restartFlag]
		return proxy, proxy.Rules != ""
	}
	return Proxy{}, false
}

// DefaultResources has limits as well as requests, because a ResourceQuota on limits refuses a Pod that lacks them.
func DefaultResources() *corev1.ResourceRequirements {
	return &corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("512Mi")},
	}
}

func proxyContainer(proxy Proxy, settings rules.OperatorPods, user *int64) *corev1.Container {
	adminPort := settings.Sidecar.AdminPort
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(adminPort)}},
			PeriodSeconds: period, TimeoutSeconds: 5, FailureThreshold: failures,
		}
	}
	container := &corev1.Container{
		Name:  Name,
		Image: proxy.Image,
		Args: []string{
			"proxy",
			"--rules=" + proxy.Rules,
			"--shard=" + proxy.Shard,
			"--system-namespace=" + proxy.SystemNamespace,
			"--write-kubeconfig=" + kubeconfig,
			fmt.Sprintf("--listen=%s:%d", loopback, settings.Sidecar.Port),
			fmt.Sprintf("--admin-listen=:%d", adminPort),
		},
		// This makes an init container a sidecar: it starts before the others and stops after them.
		RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
		Ports:         []corev1.ContainerPort{{Name: Name, ContainerPort: adminPort, Protocol: corev1.ProtocolTCP}},
		// The operator starts only when this probe has passed, so it always finds its kubeconfig. There is no
		// readiness probe, because trouble in the proxy must not take the operator's webhook out of service.
		StartupProbe:  probe("/readyz", 1, 600),
		LivenessProbe: probe("/healthz", 10, 6),
		Resources:     *settings.Sidecar.Resources,
		VolumeMounts:  []corev1.VolumeMount{{Name: Name, MountPath: stateDir}},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                user,
			RunAsNonRoot:             new(user == nil || *user != 0),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if !settings.KeepToken {
		container.Args = append(container.Args, "--write-service-account="+tokenDirInSidecar)
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: tokenVolume, MountPath: tokenDirInSidecar})
	}
	return container
}
