package sidecar

import "shardgate.dev/shardgate/internal/jsonobject"

const restartFlag = "--restart-operator"

// allowRestarts lets the proxy see and signal the operator's process, which the kubelet then starts again.
// That needs no RBAC and no capability, because both containers run as one user and group.
func (in *injection) allowRestarts(user *int64) {
	in.shareGroup(user)
	// A Pod with hostPID shares a process namespace already, and may not set both.
	if shared := in.original.ShareProcessNamespace; !in.original.HostPID && (shared == nil || !*shared) {
		in.changes.SetSharedProcesses, in.changes.SharedProcesses = true, shared
		in.pod.Set(true, "shareProcessNamespace")
	}
	for _, variable := range [][2]string{{"SHARDGATE_POD_NAMESPACE", "metadata.namespace"}, {"SHARDGATE_POD_NAME", "metadata.name"}} {
		in.sidecar.Put("env", "name", variable[0], jsonobject.Object{
			"name": variable[0], "valueFrom": map[string]any{"fieldRef": map[string]any{"fieldPath": variable[1]}},
		})
	}
	in.sidecar.Set(append(in.sidecar.Items("args"), restartFlag, "--pod=$(SHARDGATE_POD_NAMESPACE)/$(SHARDGATE_POD_NAME)"), "args")
}

// shareGroup gives both containers one group, without which Linux hides the operator's sockets from the proxy.
// Left unset, the group would depend on each image.
func (in *injection) shareGroup(user *int64) {
	own, shared := in.originalOperator.SecurityContext, in.original.SecurityContext
	switch {
	case own != nil && own.RunAsGroup != nil:
		in.sidecar.Set(*own.RunAsGroup, "securityContext", "runAsGroup")
	case user != nil && (shared == nil || shared.RunAsGroup == nil):
		in.changes.SetGroup = true
		in.operator.Set(*user, "securityContext", "runAsGroup")
		in.sidecar.Set(*user, "securityContext", "runAsGroup")
	}
}

func restoreProcessNamespace(pod jsonobject.Object, changes Changes) {
	if changes.SharedProcesses != nil {
		pod.Set(*changes.SharedProcesses, "shareProcessNamespace")
	} else if changes.SetSharedProcesses {
		pod.Set(nil, "shareProcessNamespace")
	}
}
