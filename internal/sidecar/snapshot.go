package sidecar

import (
	"shardgate.dev/shardgate/internal/jsonobject"
	"shardgate.dev/shardgate/internal/snapshot"
)

const (
	snapshotVolume = "shardgate-snapshot"
	snapshotDir    = "/etc/shardgate"
)

// mountSnapshot gives the proxy of a frozen copy the ConfigMap with that name, which holds its snapshot. The volume is
// not optional, so a Pod whose snapshot is missing does not start, and cannot read the live ConfigMaps instead.
func (in *injection) mountSnapshot(name string) {
	if name == "" {
		return
	}
	in.pod.Put("volumes", "name", snapshotVolume, jsonobject.Object{"name": snapshotVolume, "configMap": map[string]any{"name": name}})
	in.sidecar.Put("volumeMounts", "mountPath", snapshotDir, jsonobject.Object{"name": snapshotVolume, "mountPath": snapshotDir, "readOnly": true})
	in.addProxyArgs("--frozen-configmaps=" + snapshotDir + "/" + snapshot.Key)
}
