package sidecar

import (
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/jsonobject"
)

const (
	// The proxy writes its own token and certificate to tokenVolume, which the operator mounts where clients look
	// for their service account.
	tokenVolume       = "shardgate-service-account"
	tokenDirInSidecar = "/var/run/shardgate-service-account"
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

	hostVariable = "KUBERNETES_SERVICE_HOST"
	portVariable = "KUBERNETES_SERVICE_PORT"
	loopback     = "127.0.0.1"
)

// tokenMounts returns the mounts that make up a container's service account, by their paths as they are written.
// A Pod template usually has none. In a Pod, the ServiceAccount admission plugin has added one.
func tokenMounts(container jsonobject.Object) (paths []string) {
	for _, item := range container.Items("volumeMounts") {
		mount, _ := item.(map[string]any)
		written, _ := mount["mountPath"].(string)
		// /var/run is a link to /run in most images, and some charts mount the files one by one.
		if strings.HasPrefix(strings.TrimPrefix(path.Clean(written), "/var")+"/", strings.TrimPrefix(serviceAccountDir, "/var")+"/") {
			paths = append(paths, written)
		}
	}
	return paths
}

// inheritToken gives the proxy the operator's service account, also where the Pod mounts it by hand.
func (in *injection) inheritToken() {
	for _, mountPath := range tokenMounts(in.operator) {
		in.sidecar.Put("volumeMounts", "mountPath", mountPath, in.operator.Find("volumeMounts", "mountPath", mountPath))
	}
}

// replaceToken leaves the operator with credentials that only the proxy accepts, and points in-cluster clients at it.
func (in *injection) replaceToken() {
	in.changes.InCluster = true
	// The new mount takes the place of the first in the list, so that Remove can restore the order.
	if paths := tokenMounts(in.operator); len(paths) > 0 {
		for _, mountPath := range paths[1:] {
			in.operator.Put("volumeMounts", "mountPath", mountPath, nil)
		}
		in.operator.Put("volumeMounts", "mountPath", paths[0], jsonobject.Object{"mountPath": serviceAccountDir})
	}
	in.mount(tokenVolume, serviceAccountDir)
	in.setVariable(hostVariable, loopback)
	in.setVariable(portVariable, strconv.Itoa(int(in.settings.Sidecar.Port)))
}

// restoreToken undoes replaceToken, from the mounts and variables that the sidecar inherited.
func restoreToken(pod, operator, sidecar jsonobject.Object) {
	for _, name := range []string{hostVariable, portVariable} {
		operator.Put("env", "name", name, sidecar.Find("env", "name", name))
	}
	for _, mountPath := range tokenMounts(sidecar) {
		operator.Put("volumeMounts", "name", tokenVolume, sidecar.Find("volumeMounts", "mountPath", mountPath))
	}
	operator.Put("volumeMounts", "name", tokenVolume, nil)
	pod.Put("volumes", "name", tokenVolume, nil)
}

// KeepsToken reports whether the operator of an injected Pod still has its own token, and so a way around the proxy.
func KeepsToken(pod *corev1.PodSpec) bool {
	return !slices.ContainsFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == tokenVolume })
}
