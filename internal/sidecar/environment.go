package sidecar

import (
	"regexp"
	"slices"
	"strings"
)

// routeVariables decide how a client reaches the API server.
var routeVariables = []string{hostVariable, portVariable, "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"}

var variableReference = regexp.MustCompile(`\$\(([^)]+)\)`)

// inheritRoute lets the proxy reach the API server as the operator did. It copies the operator's routeVariables,
// and the variables that their values refer to.
func (in *injection) inheritRoute() {
	wanted := slices.Clone(routeVariables)
	// A reference is only expanded from the variables before it, so one pass from the end finds them all.
	for i, variable := range slices.Backward(in.originalOperator.Env) {
		if !slices.Contains(wanted, variable.Name) {
			continue
		}
		for _, reference := range variableReference.FindAllStringSubmatch(variable.Value, -1) {
			wanted = append(wanted, reference[1])
		}
		in.sidecar.Insert("env", 0, in.operator.Items("env")[i])
	}
	// The Pod does not show the keys of a ConfigMap or a Secret, so every one that could hold such a variable is copied.
	for i, source := range slices.Backward(in.originalOperator.EnvFrom) {
		if slices.ContainsFunc(wanted, func(name string) bool { return strings.HasPrefix(name, source.Prefix) }) {
			in.sidecar.Insert("envFrom", 0, in.operator.Items("envFrom")[i])
		}
	}
}
