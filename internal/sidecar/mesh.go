package sidecar

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// nativeSidecarAnnotations has, for the proxy container of each service mesh, the annotation that makes it a sidecar.
var nativeSidecarAnnotations = map[string]string{
	"istio-proxy":   "sidecar.istio.io/nativeSidecar",
	"linkerd-proxy": "config.alpha.linkerd.io/proxy-enable-native-sidecar",
}

// afterMesh returns the proxy's place among the init containers. It is the first, unless a mesh has a sidecar:
// the mesh carries the Pod's traffic and probes, so the proxy cannot become ready before the mesh runs.
func afterMesh(pod *corev1.PodSpec) int {
	return 1 + slices.IndexFunc(pod.InitContainers, isMeshProxy)
}

// LateMesh finds the proxy of a service mesh that is an ordinary container. That starts only after Shardgate's proxy
// is ready, which may be never. Setting the annotation to "true" makes the mesh start first.
func LateMesh(pod *corev1.PodSpec) (container, annotation string, found bool) {
	i := slices.IndexFunc(pod.Containers, isMeshProxy)
	if i < 0 {
		return "", "", false
	}
	container = pod.Containers[i].Name
	return container, nativeSidecarAnnotations[container], true
}

func isMeshProxy(container corev1.Container) bool {
	return nativeSidecarAnnotations[container.Name] != ""
}
