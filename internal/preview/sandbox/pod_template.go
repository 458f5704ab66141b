package sandbox

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"shardgate.dev/shardgate/internal/preview/sandbox/inside"
	"shardgate.dev/shardgate/internal/sidecar"
)

const (
	podLabel          = "shardgate.dev/preview"
	relayContainer    = "shardgate-relay"
	gateContainer     = "shardgate-gate"
	credentialsVolume = "shardgate-preview"
	// sparePort serves the API if the operator listens on the port of the kubernetes Service itself.
	sparePort = 18444
	// keepFinishedJob leaves the command line time to read how the operator ended.
	keepFinishedJob = 20
)

// podPlan is what a run creates.
type podPlan struct {
	job    *batchv1.Job
	copies copies
	// port is where the operator expects the API.
	port int
}

func (r podRun) labels() map[string]string { return map[string]string{podLabel: r.name} }

func sandboxCommand(verb string) []string { return []string{"/shardgate", "sandbox", verb} }

// plan builds a Pod from only those fields of the template that the operator needs in order to run. It has none of
// the template's labels, so that no Service, NetworkPolicy or webhook takes it for the real operator.
func (r podRun) plan() (*podPlan, error) {
	original := r.Template.Spec.DeepCopy()
	operator, err := r.operatorOf(original)
	if err != nil {
		return nil, err
	}
	port := inside.ServicePort
	if slices.ContainsFunc(operator.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == inside.ServicePort }) {
		port = sparePort
	}
	operator = r.confine(operator, port)
	// This ends the Pod, and with it the Job, when the command line has gone away.
	operator.LivenessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(inside.GatePort)}},
		PeriodSeconds: 2, TimeoutSeconds: 5, FailureThreshold: 3,
	}
	pod := corev1.PodSpec{
		InitContainers: []corev1.Container{r.shardgateContainer(relayContainer, "idle"), r.shardgateContainer(gateContainer, "gate")},
		Containers:     []corev1.Container{operator},
		Volumes:        []corev1.Volume{{Name: credentialsVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}},

		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)), AutomountServiceAccountToken: new(false),
		HostAliases:     []corev1.HostAlias{{IP: inside.Loopback, Hostnames: inside.ServiceNames}},
		SecurityContext: allowServicePort(original.SecurityContext),

		ServiceAccountName: original.ServiceAccountName, ImagePullSecrets: original.ImagePullSecrets, EnableServiceLinks: original.EnableServiceLinks,
		NodeSelector: original.NodeSelector, Tolerations: original.Tolerations, RuntimeClassName: original.RuntimeClassName, HostUsers: original.HostUsers,
	}
	pod.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	for _, container := range original.InitContainers {
		if container.RestartPolicy == nil && !strings.HasPrefix(container.Name, sidecar.Name) {
			pod.InitContainers = append(pod.InitContainers, r.confine(container, port))
		}
	}
	for _, volume := range original.Volumes {
		if mounts(&pod, volume.Name) {
			pod.Volumes = append(pod.Volumes, harmless(volume))
		}
	}
	if original.Affinity != nil {
		pod.Affinity = &corev1.Affinity{NodeAffinity: original.Affinity.NodeAffinity}
	}
	if !r.AllowNetwork {
		pod.DNSPolicy, pod.DNSConfig = corev1.DNSNone, &corev1.PodDNSConfig{Nameservers: []string{inside.Loopback}}
	}
	made := r.useCopies(&pod)
	return &podPlan{job: r.jobFor(pod), copies: made, port: port}, nil
}

func (r podRun) jobFor(pod corev1.PodSpec) *batchv1.Job {
	// A service mesh would carry traffic that the operator must not have.
	metadata := metav1.ObjectMeta{Labels: r.labels(), Annotations: map[string]string{"linkerd.io/inject": "disabled"}}
	metadata.Labels["sidecar.istio.io/inject"] = "false"
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: r.name, Namespace: r.Namespace, Labels: r.labels()},
		Spec: batchv1.JobSpec{
			BackoffLimit: new(int32(0)), TTLSecondsAfterFinished: new(int32(keepFinishedJob)),
			Template: corev1.PodTemplateSpec{ObjectMeta: metadata, Spec: pod},
		},
	}
	if r.Timeout > 0 {
		job.Spec.ActiveDeadlineSeconds = new(int64((startPatience + r.Timeout).Seconds()))
	}
	return job
}

func (r podRun) operatorOf(pod *corev1.PodSpec) (corev1.Container, error) {
	var names []string
	for _, container := range pod.Containers {
		if container.Name == r.Container || r.Container == "" && len(pod.Containers) == 1 {
			return container, nil
		}
		names = append(names, container.Name)
	}
	return corev1.Container{}, fmt.Errorf("the operator's container must be named as one of: %s", strings.Join(names, ", "))
}

// confine points one of the operator's containers at the sandbox's API, and takes away its own token.
func (r podRun) confine(container corev1.Container, port int) corev1.Container {
	container.LivenessProbe, container.ReadinessProbe, container.StartupProbe = nil, nil, nil
	container.Ports, container.Lifecycle, container.VolumeDevices, container.Resources.Claims = nil, nil, nil, nil
	container.RestartPolicy, container.RestartPolicyRules = nil, nil
	container.VolumeMounts = slices.DeleteFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
		// /var/run is a link to /run in most images, and some charts mount the files one by one.
		return strings.HasPrefix(strings.TrimPrefix(path.Clean(mount.MountPath), "/var")+"/", strings.TrimPrefix(inside.ServiceAccountDir, "/var")+"/")
	})
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: credentialsVolume, MountPath: inside.ServiceAccountDir, ReadOnly: true})
	for i, variable := range container.Env {
		if value, found := r.metadataValue(variable.ValueFrom); found {
			container.Env[i] = corev1.EnvVar{Name: variable.Name, Value: strings.ReplaceAll(value, "$", "$$")}
		}
	}
	for _, variable := range inside.Environment(inside.ServiceAccountDir, port) {
		container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == variable[0] })
		container.Env = slices.Insert(container.Env, 0, corev1.EnvVar{Name: variable[0], Value: variable[1]})
	}
	return container
}

// metadataValue resolves a variable that reads one of the template's labels or annotations, which the Pod does not have.
func (r podRun) metadataValue(source *corev1.EnvVarSource) (value string, found bool) {
	if source == nil || source.FieldRef == nil {
		return "", false
	}
	field, key, _ := strings.Cut(strings.TrimSuffix(source.FieldRef.FieldPath, "']"), "['")
	values, found := map[string]map[string]string{"metadata.labels": r.Template.Labels, "metadata.annotations": r.Template.Annotations}[field]
	return values[key], found
}

func (r podRun) shardgateContainer(name, verb string) corev1.Container {
	return corev1.Container{
		Name: name, Image: r.RelayImage, Command: sandboxCommand(verb), Resources: *sidecar.DefaultResources(),
		VolumeMounts: []corev1.VolumeMount{{Name: credentialsVolume, MountPath: inside.ServiceAccountDir}},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(!runsAsRoot(r.Template.Spec.SecurityContext)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func runsAsRoot(pod *corev1.PodSecurityContext) bool {
	return pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0
}

// allowServicePort lets the relay listen on port 443 with no capabilities. Every Pod Security level allows that.
func allowServicePort(security *corev1.PodSecurityContext) *corev1.PodSecurityContext {
	const lowPorts = "net.ipv4.ip_unprivileged_port_start"
	if security == nil {
		security = &corev1.PodSecurityContext{}
	}
	if !slices.ContainsFunc(security.Sysctls, func(s corev1.Sysctl) bool { return s.Name == lowPorts }) {
		security.Sysctls = append(security.Sysctls, corev1.Sysctl{Name: lowPorts, Value: strconv.Itoa(inside.ServicePort)})
	}
	return security
}

func mounts(pod *corev1.PodSpec, volume string) bool {
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(container corev1.Container) bool {
		return slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume })
	})
}

// harmless keeps a volume that is read-only or private to the Pod, less any token. Any other becomes an empty folder,
// because the operator could write to it.
func harmless(volume corev1.Volume) corev1.Volume {
	switch {
	case volume.Projected != nil:
		volume.Projected.Sources = slices.DeleteFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
			return source.ServiceAccountToken != nil || source.PodCertificate != nil
		})
	case volume.ConfigMap == nil && volume.Secret == nil && volume.DownwardAPI == nil && volume.EmptyDir == nil && volume.Image == nil:
		volume.VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	}
	return volume
}

// checkAdmitted refuses a Pod to which a webhook has added a container. That could be a proxy, even Shardgate's own,
// through which the operator's writes would be real.
func checkAdmitted(admitted, planned *corev1.PodSpec) error {
	wanted := slices.Concat(planned.InitContainers, planned.Containers)
	for _, container := range slices.Concat(admitted.InitContainers, admitted.Containers) {
		if !slices.ContainsFunc(wanted, func(c corev1.Container) bool { return c.Name == container.Name }) {
			return fmt.Errorf("the operator was not started, because a webhook added the container %s to the preview's Pod. Have it leave out Pods with the label %s", container.Name, podLabel)
		}
	}
	return nil
}
