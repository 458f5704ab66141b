package inject

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// routeVariables decide how a client reaches the API server.
var routeVariables = []string{hostVariable, portVariable, "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"}

var variableReference = regexp.MustCompile(`\$\(([^)]+)\)`)

// inheritRoute gives the sidecar those of the operator's variables that lead to the API server, and the ones
// that they refer to. The container is the operator's, decoded.
func inheritRoute(sidecar, operator node, container corev1.Container) {
	wanted := slices.Clone(routeVariables)
	// A reference is only expanded from the variables before it, so one pass from the end finds them all.
	for i, variable := range slices.Backward(container.Env) {
		if !slices.Contains(wanted, variable.Name) {
			continue
		}
		for _, reference := range variableReference.FindAllStringSubmatch(variable.Value, -1) {
			wanted = append(wanted, reference[1])
		}
		sidecar.prependCopy("env", operator.items("env")[i])
	}
	// The manifests need not show the keys of a ConfigMap or a Secret, so any that could hold such a variable is taken.
	for i, source := range slices.Backward(container.EnvFrom) {
		if slices.ContainsFunc(wanted, func(name string) bool { return strings.HasPrefix(name, source.Prefix) }) {
			sidecar.prependCopy("envFrom", operator.items("envFrom")[i])
		}
	}
}

// sendsLoopbackAway says whether a container sets an HTTPS proxy and is not seen to exempt 127.0.0.1.
// Go's HTTP client exempts it anyway, and those of most other languages do not.
func sendsLoopbackAway(container corev1.Container) bool {
	proxied, exempt := false, false
	for _, variable := range container.Env {
		switch strings.ToUpper(variable.Name) {
		case "HTTPS_PROXY":
			proxied = proxied || variable.Value != "" || variable.ValueFrom != nil
		case "NO_PROXY":
			exempt = exempt || strings.Contains(variable.Value, "127.0.0.1")
		}
	}
	return proxied && !exempt
}
