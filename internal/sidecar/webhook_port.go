package sidecar

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"shardgate.dev/shardgate/internal/jsonobject"
)

// MovedPort records how the operator's webhook server was moved to another port.
type MovedPort struct {
	// Variable is the variable that was changed. If it is empty, an argument was.
	Variable string `json:"variable,omitempty"`
	// Was and Now are its text before and after. Was is empty for an argument that was added.
	Was string `json:"was,omitempty"`
	Now string `json:"now"`
	// Probes has the ports that probes had, by the path of their handler, such as readinessProbe.httpGet.
	Probes map[string]intstr.IntOrString `json:"probes,omitempty"`
}

var (
	namesAddress = regexp.MustCompile(`(?i)port|addr|listen|bind`).MatchString
	isShellFlag  = regexp.MustCompile(`^-[a-z]*c$`).MatchString
)

func namesListener(name string) bool { return namesAddress(name) && !describesOtherServer(name) }

// findPortSetting returns the one setting that decides on which port the operator serves its webhooks.
func findPortSetting(operator corev1.Container, port int32, portFlag string) (setting, error) {
	settings := settingsOf(operator)
	if portFlag != "" {
		for _, s := range slices.Backward(settings) {
			if !s.isVariable && strings.TrimLeft(s.name, "-") == strings.TrimLeft(portFlag, "-") {
				return s, nil
			}
		}
		// A first argument would replace those of the image, and a shell would keep a further one to itself.
		if words := slices.Concat(operator.Command, operator.Args); len(words) == 0 || slices.ContainsFunc(operator.Command, isShellFlag) {
			return setting{}, fmt.Errorf("%s cannot be added to the command of container %s: give the container its command and arguments as a list, or %s", portFlag, operator.Name, redirectRemedy)
		}
		return setting{name: portFlag, index: -1}, nil
	}
	settings = slices.DeleteFunc(settings, func(s setting) bool { return s.port() != port || !namesListener(s.name) })
	if len(settings) != 1 {
		return setting{}, fmt.Errorf("no single flag or variable of container %s sets its webhook's port %d, so the proxy cannot take it: "+
			"name the operator's flag in webhook.portFlag or, if the port is fixed, %s", operator.Name, port, redirectRemedy)
	}
	return settings[0], nil
}

// moveWebhook has the operator serve on another port. The container keeps its declaration of the old one,
// so a Service that targets the port by its name reaches the proxy too.
func (in *injection) moveWebhook(server webhookServer, to int32) {
	s, moved := server.portSetting, &MovedPort{Now: server.portSetting.withPort(to), Probes: probesOn(in.originalOperator, server.port)}
	switch {
	case s.isVariable:
		moved.Variable, moved.Was = s.name, s.value
		in.setVariable(s.name, moved.Now)
	case s.index < 0:
		moved.Now = s.name + "=" + moved.Now
		list := "args"
		if len(in.originalOperator.Args) == 0 {
			list = "command"
		}
		in.operator.Insert(list, len(in.operator.Items(list)), moved.Now)
	default:
		list, index := "command", s.index
		if inCommand := len(in.originalOperator.Command); index >= inCommand {
			list, index = "args", index-inCommand
		}
		moved.Was, _ = in.operator.Items(list)[index].(string)
		moved.Now = strings.TrimSuffix(moved.Was, s.value) + moved.Now
		in.operator.Items(list)[index] = moved.Now
	}
	for handler := range moved.Probes {
		setProbePort(in.operator, handler, intstr.FromInt32(to))
	}
	in.changes.MovedPort = moved
}

// undo finds an argument by its text, because others may have been added to the manifest since.
func (m *MovedPort) undo(operator jsonobject.Object) {
	for handler, port := range m.Probes {
		setProbePort(operator, handler, port)
	}
	if m.Variable != "" {
		operator.Put("env", "name", m.Variable, jsonobject.Object{"name": m.Variable, "value": m.Was})
		return
	}
	for _, list := range []string{"command", "args"} {
		words := operator.Items(list)
		if i := slices.Index(words, any(m.Now)); i >= 0 && m.Was != "" {
			words[i] = m.Was
		} else if i >= 0 {
			operator[list] = slices.Delete(words, i, i+1)
		}
	}
}

// probesOn returns the container's probes that go to a port, as MovedPort.Probes has them.
func probesOn(container corev1.Container, port int32) map[string]intstr.IntOrString {
	found := map[string]intstr.IntOrString{}
	check := func(handler string, target intstr.IntOrString) {
		if ResolvePort(target, container.Ports) == port {
			found[handler] = target
		}
	}
	for field, probe := range map[string]*corev1.Probe{"startupProbe": container.StartupProbe, "readinessProbe": container.ReadinessProbe, "livenessProbe": container.LivenessProbe} {
		switch {
		case probe == nil:
		case probe.HTTPGet != nil:
			check(field+".httpGet", probe.HTTPGet.Port)
		case probe.TCPSocket != nil:
			check(field+".tcpSocket", probe.TCPSocket.Port)
		}
	}
	return found
}

// ResolvePort returns the number of a port, or 0 if it is a name that none of the ports has.
func ResolvePort(port intstr.IntOrString, ports []corev1.ContainerPort) int32 {
	for _, declared := range ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			return declared.ContainerPort
		}
	}
	return port.IntVal
}

func setProbePort(container jsonobject.Object, handler string, port intstr.IntOrString) {
	fields := container.At(strings.Split(handler, ".")...)
	switch {
	case fields == nil: // The probe has been taken out of the manifest since.
	case port.Type == intstr.String:
		fields["port"] = port.StrVal
	default:
		fields["port"] = int64(port.IntVal)
	}
}
