// Package sidecar adds the proxy to an operator's Pod, and takes it out again. The Pod webhook calls it for Pods, and
// `shardgate inject` for the Pod templates in manifests. Start at Add, which lists the steps.
package sidecar

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/jsonobject"
	"shardgate.dev/shardgate/internal/snapshot"
	"shardgate.dev/shardgate/rules"
)

const (
	// Name names the proxy's container, its volume, and the port that serves its metrics.
	Name = "shardgate"
	// DefaultUser is the user of both containers if the Pod names none.
	DefaultUser int64 = 65532
	// DefaultPort is where the proxy serves the operator, unless it can take the port of the kubernetes Service.
	DefaultPort = 6444
	// DefaultAdminPort is where the proxy serves its metrics and probes.
	DefaultAdminPort = 6445

	stateDir   = "/var/run/shardgate"
	kubeconfig = stateDir + "/kubeconfig"

	// minGraceSeconds is longer than a clean stop takes with writes in flight. A proxy that is killed instead
	// delays its shard's handovers.
	minGraceSeconds int64 = 45
)

// Changes holds what Remove needs to know and cannot see in the Pod. It is stored in injected manifests.
type Changes struct {
	// Container is the operator's container.
	Container string `json:"container"`
	// InCluster says that the operator's token and in-cluster settings were replaced by the proxy's.
	InCluster bool `json:"inCluster,omitempty"`
	// SetUser says that the operator had no runAsUser.
	SetUser bool `json:"setUser,omitempty"`
	// SetGrace says that terminationGracePeriodSeconds was raised, from Grace or from its default.
	SetGrace bool   `json:"setGrace,omitempty"`
	Grace    *int64 `json:"grace,omitempty"`
	// SetSysctl says that the Pod was allowed to listen on a port below 1024.
	SetSysctl bool `json:"setSysctl,omitempty"`
	// SetAliases says that the names of the kubernetes Service were pointed at the proxy.
	SetAliases bool `json:"setAliases,omitempty"`
	// SetSharedProcesses says that shareProcessNamespace was turned on, from SharedProcesses or from its default.
	SetSharedProcesses bool  `json:"setSharedProcesses,omitempty"`
	SharedProcesses    *bool `json:"sharedProcesses,omitempty"`
	// SetGroup says that the operator had no runAsGroup.
	SetGroup bool `json:"setGroup,omitempty"`
	// MovedPort is set if the operator's webhook server has given its port to the proxy.
	MovedPort *MovedPort `json:"movedPort,omitempty"`
}

// injection is the state of one call of Add.
type injection struct {
	// settings has its defaults filled in.
	settings rules.OperatorPods
	// original and originalOperator are the Pod and the operator's container before any change. Steps read these.
	original         *corev1.PodSpec
	originalOperator corev1.Container
	// pod, operator and sidecar are the Pod's spec and the two containers. Steps change these.
	pod, operator, sidecar jsonobject.Object
	changes                Changes
}

// Add adds the proxy to a Pod or a Pod template. It ignores the namespace and the selector of the settings.
// Unless admissionName is empty, the proxy routes admission calls under that name, if CheckWebhook allows it.
func Add(object jsonobject.Object, proxy Proxy, settings rules.OperatorPods, admissionName string) (Changes, error) {
	template, err := Decode(object)
	if err != nil {
		return Changes{}, err
	}
	in, err := newInjection(template, settings)
	if err != nil {
		return Changes{}, err
	}
	in.pod = object.At("spec")
	in.operator = in.pod.Find("containers", "name", in.changes.Container)
	user := in.shareUser()
	if in.sidecar, err = runtime.DefaultUnstructuredConverter.ToUnstructured(proxyContainer(proxy, in.settings, user)); err != nil {
		return Changes{}, err
	}

	in.inheritRoute()
	in.inheritToken()
	in.mountSnapshot(template.Annotations[snapshot.Annotation])
	in.mount(Name, stateDir)
	in.setVariable("KUBECONFIG", kubeconfig)
	if !settings.KeepToken {
		in.replaceToken()
	}
	in.takeServicePort()
	in.raiseGrace()
	if proxy.Restarts {
		in.allowRestarts(user)
	}
	if admissionName != "" {
		err = in.routeAdmission(admissionName, proxy.Image)
	}
	in.addInitContainer(in.sidecar)
	return in.changes, err
}

// Remove undoes Add.
func Remove(object jsonobject.Object, changes Changes) error {
	pod := object.At("spec")
	operator, sidecar := pod.Find("containers", "name", changes.Container), pod.Find("initContainers", "name", Name)
	if operator == nil || sidecar == nil {
		return fmt.Errorf("container %s or %s has gone since the proxy was injected: start from the operator's own manifests", changes.Container, Name)
	}
	if changes.InCluster {
		restoreToken(pod, operator, sidecar)
	}
	releaseServicePort(pod, changes)
	restoreProcessNamespace(pod, changes)
	if changes.MovedPort != nil {
		changes.MovedPort.undo(operator)
	}
	pod.Put("initContainers", "name", redirectName, nil)
	operator.Put("env", "name", "KUBECONFIG", nil)
	operator.Put("volumeMounts", "mountPath", stateDir, nil)
	pod.Put("initContainers", "name", Name, nil)
	pod.Put("volumes", "name", Name, nil)
	pod.Put("volumes", "name", snapshotVolume, nil)
	if changes.SetGroup {
		operator.Set(nil, "securityContext", "runAsGroup")
	}
	if changes.SetUser {
		operator.Set(nil, "securityContext", "runAsUser")
	}
	if changes.Grace != nil {
		pod.Set(*changes.Grace, "terminationGracePeriodSeconds")
	} else if changes.SetGrace {
		pod.Set(nil, "terminationGracePeriodSeconds")
	}
	return nil
}

// Decode returns the metadata and the spec of a Pod or a Pod template.
func Decode(object jsonobject.Object) (*corev1.PodTemplateSpec, error) {
	var template corev1.PodTemplateSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object, &template); err != nil {
		return nil, fmt.Errorf("reading its spec: %w", err)
	}
	return &template, nil
}

// Check returns the error that Add would return.
func Check(template *corev1.PodTemplateSpec, settings rules.OperatorPods) error {
	_, err := newInjection(template, settings)
	return err
}

func newInjection(template *corev1.PodTemplateSpec, settings rules.OperatorPods) (*injection, error) {
	operator, err := OperatorContainer(template, settings.Container)
	if err != nil {
		return nil, err
	}
	if settings.Sidecar.Port == 0 && !settings.KeepToken && canSpareServicePort(&template.Spec) {
		settings.Sidecar.Port = servicePort
	}
	settings.Sidecar.Port = cmp.Or(settings.Sidecar.Port, DefaultPort)
	settings.Sidecar.AdminPort = cmp.Or(settings.Sidecar.AdminPort, DefaultAdminPort)
	settings.Sidecar.Resources = cmp.Or(settings.Sidecar.Resources, DefaultResources())
	in := &injection{settings: settings, original: &template.Spec, originalOperator: operator, changes: Changes{Container: operator.Name}}
	return in, cmp.Or(in.checkKubeconfig(), in.checkNames(), in.checkPorts())
}

// shareUser returns the user that both containers run as, or nil if the platform chooses it.
// They need the same one because the proxy's files have mode 0600.
func (in *injection) shareUser() *int64 {
	if own := in.originalOperator.SecurityContext; own != nil && own.RunAsUser != nil {
		return own.RunAsUser
	}
	if shared := in.original.SecurityContext; shared != nil && shared.RunAsUser != nil {
		return shared.RunAsUser
	}
	if in.settings.KeepUser {
		return nil
	}
	in.changes.SetUser = true
	in.operator.Set(DefaultUser, "securityContext", "runAsUser")
	return new(DefaultUser)
}

// addInitContainer puts a container before the Pod's own, and before those that were added earlier.
func (in *injection) addInitContainer(container map[string]any) {
	in.pod.Insert("initContainers", afterMesh(in.original), container)
}

func (in *injection) raiseGrace() {
	if grace := in.original.TerminationGracePeriodSeconds; grace == nil || *grace < minGraceSeconds {
		in.changes.SetGrace, in.changes.Grace = true, grace
		in.pod.Set(minGraceSeconds, "terminationGracePeriodSeconds")
	}
}

// mount gives the operator a volume that the proxy fills. It is in memory because it holds credentials.
func (in *injection) mount(volume, path string) {
	in.pod.Put("volumes", "name", volume, jsonobject.Object{"name": volume, "emptyDir": map[string]any{"medium": string(corev1.StorageMediumMemory)}})
	in.operator.Put("volumeMounts", "mountPath", path, jsonobject.Object{"name": volume, "mountPath": path, "readOnly": true})
}

func (in *injection) setVariable(name, value string) {
	in.operator.Put("env", "name", name, jsonobject.Object{"name": name, "value": value})
}
