package inject

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// SidecarName names the proxy's container, its volume, and the port that serves its metrics.
const SidecarName = "shardgate"

const (
	stateDir   = "/var/run/shardgate"
	kubeconfig = stateDir + "/kubeconfig"

	// With --in-cluster the proxy fills one volume, which the operator has in place of its service account.
	accountVolume      = "shardgate-service-account"
	accountDirOfProxy  = "/var/run/shardgate-service-account"
	accountDirOfClient = "/var/run/secrets/kubernetes.io/serviceaccount"

	hostVariable = "KUBERNETES_SERVICE_HOST"
	portVariable = "KUBERNETES_SERVICE_PORT"

	defaultUser int64 = 65532
	// leastGrace outlasts a clean stop with writes in flight. A killed proxy delays its shard's handovers.
	leastGrace int64 = 45
)

// inClusterSettings are how a container finds the API server with no kubeconfig. The proxy inherits
// any that the operator has, and gives them back when it is removed.
var inClusterSettings = []struct{ list, key, value string }{
	{"env", "name", hostVariable},
	{"env", "name", portVariable},
	{"volumeMounts", "mountPath", accountDirOfClient},
}

func addSidecar(w workload, options Options, done *record) (notes []string, err error) {
	spec, err := w.spec()
	if err != nil {
		return nil, err
	}
	pod := spec.Template.Spec
	container, err := operatorContainer(spec.Template, options.Container)
	if err != nil {
		return nil, err
	}
	if err := checkRoom(pod, container, options); err != nil {
		return nil, err
	}
	done.Container, done.InCluster = container.Name, options.InCluster
	operator := w.pod().find("containers", "name", container.Name)

	// The proxy's files have mode 0600, so both containers must run as one user.
	user := userOf(pod, container)
	if user == nil && !options.KeepUser {
		user, done.SetUser = new(defaultUser), true
		operator.set(defaultUser, "securityContext", "runAsUser")
	}
	var sidecar node
	if sidecar, err = runtime.DefaultUnstructuredConverter.ToUnstructured(proxyContainer(options, user)); err != nil {
		return nil, err
	}
	inheritRoute(sidecar, operator, container)
	for _, setting := range inClusterSettings {
		sidecar.put(setting.list, setting.key, setting.value, operator.find(setting.list, setting.key, setting.value).clone())
	}
	w.pod()["initContainers"] = slices.Insert(w.pod().items("initContainers"), 0, any(map[string]any(sidecar)))

	mount(w.pod(), operator, SidecarName, stateDir)
	setVariable(operator, "KUBECONFIG", kubeconfig)
	if options.InCluster {
		mount(w.pod(), operator, accountVolume, accountDirOfClient)
		setVariable(operator, hostVariable, "127.0.0.1")
		setVariable(operator, portVariable, strconv.Itoa(int(options.Port)))
	}
	if grace := pod.TerminationGracePeriodSeconds; grace == nil || *grace < leastGrace {
		done.SetGrace, done.Grace = true, grace
		w.pod().set(leastGrace, "terminationGracePeriodSeconds")
	}
	if sendsLoopbackAway(container) {
		notes = append(notes, fmt.Sprintf("%s: container %s sets HTTPS_PROXY. Unless the operator is written in Go, "+
			"add 127.0.0.1 to NO_PROXY, so that it can reach its sidecar", w, container.Name))
	}
	return notes, nil
}

func removeSidecar(w workload, done record) error {
	operator, sidecar := w.pod().find("containers", "name", done.Container), w.pod().find("initContainers", "name", SidecarName)
	if operator == nil || sidecar == nil {
		return fmt.Errorf("container %s or %s has gone since the proxy was injected: start from the operator's own manifests", done.Container, SidecarName)
	}
	if done.InCluster {
		for _, setting := range inClusterSettings {
			operator.put(setting.list, setting.key, setting.value, sidecar.find(setting.list, setting.key, setting.value))
		}
	}
	operator.put("env", "name", "KUBECONFIG", nil)
	operator.put("volumeMounts", "mountPath", stateDir, nil)
	w.pod().put("initContainers", "name", SidecarName, nil)
	w.pod().put("volumes", "name", SidecarName, nil)
	w.pod().put("volumes", "name", accountVolume, nil)
	if done.SetUser {
		operator.set(nil, "securityContext", "runAsUser")
	}
	if done.SetGrace {
		w.pod().set(nil, "terminationGracePeriodSeconds")
	}
	if done.Grace != nil {
		w.pod().set(*done.Grace, "terminationGracePeriodSeconds")
	}
	return nil
}

func mount(pod, operator node, volume, path string) {
	// In memory, since it holds a key and a token.
	pod.put("volumes", "name", volume, node{"name": volume, "emptyDir": map[string]any{"medium": string(corev1.StorageMediumMemory)}})
	operator.put("volumeMounts", "mountPath", path, node{"name": volume, "mountPath": path, "readOnly": true})
}

func setVariable(container node, name, value string) {
	container.put("env", "name", name, node{"name": name, "value": value})
}

func userOf(pod corev1.PodSpec, container corev1.Container) *int64 {
	if own := container.SecurityContext; own != nil && own.RunAsUser != nil {
		return own.RunAsUser
	}
	if pod.SecurityContext != nil {
		return pod.SecurityContext.RunAsUser
	}
	return nil
}

// checkRoom refuses a Pod in which the operator would bypass the proxy, or the proxy could not start.
func checkRoom(pod corev1.PodSpec, operator corev1.Container, options Options) error {
	if slices.ContainsFunc(operator.Env, func(v corev1.EnvVar) bool { return v.Name == "KUBECONFIG" }) {
		return fmt.Errorf("container %s sets KUBECONFIG itself: remove that, since the proxy supplies the kubeconfig", operator.Name)
	}
	for _, arg := range slices.Concat(operator.Command, operator.Args) {
		if flag, _, _ := strings.Cut(arg, "="); flag == "--kubeconfig" || flag == "-kubeconfig" {
			return fmt.Errorf("container %s passes %s, which would bypass the proxy: remove it", operator.Name, flag)
		}
	}
	for _, volume := range pod.Volumes {
		if volume.Name == SidecarName || volume.Name == accountVolume {
			return fmt.Errorf("it already has a volume called %s: rename that", volume.Name)
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		if container.Name == SidecarName {
			return fmt.Errorf("it already has a container called %s: remove or rename that", SidecarName)
		}
		for _, port := range container.Ports {
			if port.ContainerPort == options.Port || port.ContainerPort == options.AdminPort {
				return fmt.Errorf("container %s uses port %d: choose another with --port or --admin-port", container.Name, port.ContainerPort)
			}
		}
	}
	return nil
}

func proxyContainer(options Options, user *int64) *corev1.Container {
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(options.AdminPort)}},
			PeriodSeconds: period, TimeoutSeconds: 5, FailureThreshold: failures,
		}
	}
	container := &corev1.Container{
		Name:  SidecarName,
		Image: options.Image,
		Args: []string{
			"proxy",
			"--rules=" + options.Rules,
			"--shard=" + options.Shard,
			"--system-namespace=" + options.SystemNamespace,
			"--write-kubeconfig=" + kubeconfig,
			fmt.Sprintf("--listen=127.0.0.1:%d", options.Port),
			fmt.Sprintf("--admin-listen=:%d", options.AdminPort),
		},
		// This makes an init container a sidecar: it starts before the others and stops after them.
		RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
		Ports:         []corev1.ContainerPort{{Name: SidecarName, ContainerPort: options.AdminPort, Protocol: corev1.ProtocolTCP}},
		// The operator waits for this probe, and so finds its kubeconfig. There is no readiness probe,
		// because trouble in the proxy must not take the operator's webhook out of service.
		StartupProbe:  probe("/readyz", 1, 600),
		LivenessProbe: probe("/healthz", 10, 6),
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		VolumeMounts: []corev1.VolumeMount{{Name: SidecarName, MountPath: stateDir}},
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
	if options.InCluster {
		container.Args = append(container.Args, "--write-service-account="+accountDirOfProxy)
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: accountVolume, MountPath: accountDirOfProxy})
	}
	return container
}
