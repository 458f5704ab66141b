package sidecar

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/jsonobject"
)

// Some clients, such as kopf, dial https://kubernetes.default.svc whatever their environment says. They reach the
// proxy if the Pod resolves that name to loopback, and the proxy listens on the port of that Service.
const (
	servicePort = 443
	serviceName = "kubernetes.default"
	// lowPortSysctl lets a process with no capabilities listen below port 1024. Every Pod Security level allows it.
	lowPortSysctl = "net.ipv4.ip_unprivileged_port_start"
)

var serviceNames = []any{serviceName, serviceName + ".svc", serviceName + ".svc.cluster.local"}

// canSpareServicePort reports whether nothing in the Pod is seen to need port 443 or the real address of the Service.
// Both the port and /etc/hosts are shared by all containers, and only the operator's trusts the proxy.
func canSpareServicePort(pod *corev1.PodSpec) bool {
	if start, set := lowPortStart(pod); pod.HostNetwork || set && start > servicePort {
		return false
	}
	for _, alias := range pod.HostAliases {
		if slices.ContainsFunc(alias.Hostnames, mentionsService) {
			return false
		}
	}
	return !slices.ContainsFunc(allContainers(pod), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == servicePort }) ||
			slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return mentionsService(v.Value) }) ||
			slices.ContainsFunc(slices.Concat(c.Command, c.Args), mentionsService)
	})
}

func mentionsService(text string) bool { return strings.Contains(text, serviceName) }

func lowPortStart(pod *corev1.PodSpec) (port int, set bool) {
	if pod.SecurityContext == nil {
		return 0, false
	}
	for _, sysctl := range pod.SecurityContext.Sysctls {
		if sysctl.Name == lowPortSysctl {
			port, _ = strconv.Atoi(sysctl.Value) // The kubelet refuses a value that is no number.
			return port, true
		}
	}
	return 0, false
}

// takeServicePort does nothing unless the proxy listens on port 443 in place of the API server.
func (in *injection) takeServicePort() {
	if in.settings.Sidecar.Port != servicePort || in.original.HostNetwork {
		return
	}
	if _, set := lowPortStart(in.original); !set {
		in.changes.SetSysctl = true
		putSysctl(in.pod, jsonobject.Object{"name": lowPortSysctl, "value": strconv.Itoa(servicePort)})
	}
	if !in.settings.KeepToken {
		in.changes.SetAliases = true
		setLoopbackNames(in.pod, slices.Concat(loopbackNames(in.pod), serviceNames))
	}
}

func releaseServicePort(pod jsonobject.Object, changes Changes) {
	if changes.SetSysctl {
		putSysctl(pod, nil)
	}
	if changes.SetAliases {
		setLoopbackNames(pod, slices.DeleteFunc(loopbackNames(pod), func(name any) bool { return slices.Contains(serviceNames, name) }))
	}
}

func putSysctl(pod, sysctl jsonobject.Object) {
	pod.Edit("securityContext", func(security jsonobject.Object) { security.Put("sysctls", "name", lowPortSysctl, sysctl) })
}

func loopbackNames(pod jsonobject.Object) []any {
	return pod.Find("hostAliases", "ip", loopback).Items("hostnames")
}

// setLoopbackNames keeps to one entry for the address, because server-side apply refuses a second.
func setLoopbackNames(pod jsonobject.Object, names []any) {
	var alias jsonobject.Object
	if len(names) > 0 {
		alias = jsonobject.Object{"ip": loopback, "hostnames": names}
	}
	pod.Put("hostAliases", "ip", loopback, alias)
}
