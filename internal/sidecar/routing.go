package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/jsonobject"
	"shardgate.dev/shardgate/rules"
)

const (
	// firstSparePort is for whichever of the proxy and the operator does not listen on the webhook's own port.
	firstSparePort = 19443
	podIPVariable  = "SHARDGATE_POD_IP"
)

// AdmissionName names the webhook server of the Pods that an entry of spec.pods selects. The entry is the same
// for every version of a workload and for its frozen copy, and each workload has its own.
func AdmissionName(entry rules.OperatorPods) string { return entry.Namespace + "/" + entry.Key() }

// Routing is the part that a Pod's proxy takes in routing admission calls. The zero value is none.
type Routing struct {
	Name string
	// Port is the port of the Pod that leads to the proxy. It is 0 if the Pod is announced as having no webhook server.
	Port int32
}

// RoutingOf reads back what Add has done.
func RoutingOf(pod *corev1.PodSpec) (routing Routing) {
	var listens, redirected int32
	for _, container := range pod.InitContainers {
		for _, s := range settingsOf(container) {
			switch {
			case container.Name == Name && s.name == "--admission-name":
				routing.Name = s.value
			case container.Name == Name && s.name == "--admission-listen":
				listens = s.port()
			case container.Name == redirectName && s.name == "--from":
				redirected = s.port()
			}
		}
	}
	routing.Port = cmp.Or(redirected, listens)
	return routing
}

// routeAdmission puts the proxy in front of the operator's webhook server.
// A server that cannot be routed is left as it is, and is not announced, so that its objects never pass unjudged.
func (in *injection) routeAdmission(name, image string) error {
	server, err := findWebhook(in.original, in.originalOperator, in.settings.Webhook)
	if err != nil {
		if errors.Is(err, ErrNoWebhook) {
			in.addProxyArgs("--admission-name=" + name)
		}
		return nil
	}
	spare := in.sparePort(server.port)
	proxyPort, operatorPort := server.port, spare
	if server.redirected {
		proxyPort, operatorPort = spare, server.port
		err = in.redirectWebhook(image, server.port, spare)
	} else {
		in.moveWebhook(server, spare)
	}
	in.sidecar.Put("env", "name", podIPVariable, jsonobject.Object{
		"name": podIPVariable, "valueFrom": map[string]any{"fieldRef": map[string]any{"fieldPath": "status.podIP"}},
	})
	in.addProxyArgs(
		"--admission-name="+name,
		fmt.Sprintf("--admission-listen=:%d", proxyPort),
		"--admission-advertise=$("+podIPVariable+")",
		fmt.Sprintf("--admission-operator=%s:%d", loopback, operatorPort),
		"--admission-cert-file="+in.shareFile(server.cert),
		"--admission-key-file="+in.shareFile(server.key),
	)
	return err
}

func (in *injection) addProxyArgs(args ...string) {
	for _, arg := range args {
		in.sidecar.Insert("args", len(in.sidecar.Items("args")), arg)
	}
}

// shareFile mounts a file's volume in the proxy as it is in the operator, so both see a new certificate
// at the same moment. It returns the file's path in the proxy.
func (in *injection) shareFile(file mountedFile) string {
	mountPath := path.Join(certMountPrefix, file.mount.MountPath)
	mount := jsonobject.Object{"name": file.mount.Name, "mountPath": mountPath, "readOnly": true}
	if file.mount.SubPath != "" {
		mount["subPath"] = file.mount.SubPath
	}
	in.sidecar.Put("volumeMounts", "mountPath", mountPath, mount)
	return path.Join(certMountPrefix, file.path)
}

// sparePort returns a port that nothing in the Pod is seen to use.
func (in *injection) sparePort(webhookPort int32) int32 {
	used := []int32{webhookPort, in.settings.Sidecar.Port, in.settings.Sidecar.AdminPort}
	for _, container := range allContainers(in.original) {
		for _, port := range container.Ports {
			used = append(used, port.ContainerPort)
		}
		for _, s := range settingsOf(container) {
			used = append(used, s.port())
		}
	}
	spare := int32(firstSparePort)
	for slices.Contains(used, spare) {
		spare++
	}
	return spare
}
