package sidecar

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Notes returns what the user should know about a Pod or a template to which Add has made the changes.
func Notes(template *corev1.PodTemplateSpec, changes Changes) []string {
	var notes []string
	if operator, err := OperatorContainer(template, changes.Container); err == nil && proxiesLoopback(operator) {
		notes = append(notes, fmt.Sprintf("container %s sets HTTPS_PROXY. Unless the operator is written in Go, "+
			"add 127.0.0.1 to NO_PROXY, so that it can reach its sidecar", changes.Container))
	}
	if !changes.InCluster {
		notes = append(notes, fmt.Sprintf("container %s keeps its service account's token, so a client of it that ignores KUBECONFIG "+
			"goes around the proxy, and sees and writes every unit. --in-cluster prevents that", changes.Container))
	}
	if changes.SetUser {
		notes = append(notes, fmt.Sprintf("container %s now runs as user %d, so that it can read the proxy's kubeconfig. "+
			"Set its runAsUser to choose another, or pass --keep-user on OpenShift", changes.Container, DefaultUser))
	}
	if mesh, annotation, found := LateMesh(&template.Spec); found {
		notes = append(notes, fmt.Sprintf("container %s starts after the proxy, which may wait for it for ever. "+
			`Give the Pod the annotation %s: "true"`, mesh, annotation))
	}
	return notes
}

// proxiesLoopback reports whether a container sets an HTTPS proxy and is not seen to exempt 127.0.0.1.
// Go's HTTP client exempts it anyway, and those of most other languages do not.
func proxiesLoopback(container corev1.Container) bool {
	proxied, exempt := false, false
	for _, variable := range container.Env {
		switch strings.ToUpper(variable.Name) {
		case "HTTPS_PROXY":
			proxied = proxied || variable.Value != "" || variable.ValueFrom != nil
		case "NO_PROXY":
			exempt = exempt || strings.Contains(variable.Value, loopback)
		}
	}
	return proxied && !exempt
}
