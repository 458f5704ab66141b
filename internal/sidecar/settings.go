package sidecar

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// setting is a flag or a variable of a container.
type setting struct {
	// name has the dashes of a flag.
	name, value string
	isVariable  bool
	// index is where a flag's value is, in the container's command and args together. It is -1 for a flag that is to be added.
	index int
}

// settingsOf returns a container's variables and then its flags, which may be written --name=value or --name value.
func settingsOf(container corev1.Container) []setting {
	var found []setting
	for _, variable := range container.Env {
		found = append(found, setting{name: variable.Name, value: variable.Value, isVariable: true})
	}
	words := slices.Concat(container.Command, container.Args)
	for i, word := range words {
		switch name, value, joined := strings.Cut(word, "="); {
		case !strings.HasPrefix(name, "-"):
		case joined:
			found = append(found, setting{name: name, value: value, index: i})
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
			found = append(found, setting{name: name, value: words[i+1], index: i + 1})
		}
	}
	return found
}

// listenAddress matches a port on all of the Pod's addresses. Only there can both the proxy and the kubelet's probes reach it.
var listenAddress = regexp.MustCompile(`^(|:|0\.0\.0\.0:|\[::\]:)(\d+)$`)

// port returns the port that the value names, or 0.
func (s setting) port() int32 {
	match := listenAddress.FindStringSubmatch(s.value)
	if match == nil {
		return 0
	}
	port, err := strconv.ParseUint(match[2], 10, 16)
	if err != nil {
		return 0
	}
	return int32(port)
}

// withPort returns the value with another port.
func (s setting) withPort(port int32) string {
	var host string
	if match := listenAddress.FindStringSubmatch(s.value); match != nil {
		host = match[1]
	}
	return host + strconv.Itoa(int(port))
}
