package inject

import (
	"encoding/json"
	"fmt"
	"strings"

	"shardgate.dev/shardgate/internal/jsonobject"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

const recordAnnotation = "shardgate.dev/injected"

// record is stored in an annotation of the workload. It holds what Remove needs to know and cannot see.
type record struct {
	sidecar.Changes
	// RBAC is the name of the roles and bindings that were added.
	RBAC string `json:"rbac"`
	// Renamed are the selector labels that got the shard as a suffix, as the workload's name did.
	Renamed []string `json:"renamed,omitempty"`
	// Empty has those of the editedFields that were written with an empty value: {}, [] or null. Taking the proxy's
	// part out of a field deletes the field if nothing else is in it, so these are put back afterwards.
	Empty map[string]any `json:"empty,omitempty"`
}

// editedFields are the paths of the optional fields that Add writes to. A parent comes before its children.
var editedFields = []string{
	"workload.metadata.annotations", "workload.metadata.labels", "template.metadata", "template.metadata.labels",
	"pod.initContainers", "pod.volumes", "pod.hostAliases", "pod.terminationGracePeriodSeconds", "pod.securityContext", "pod.securityContext.sysctls",
	"operator.env", "operator.volumeMounts", "operator.securityContext", "operator.securityContext.runAsUser",
}

// resolve splits a path of editedFields into the object that it starts from and the keys below that.
func (w workload) resolve(field, container string) (jsonobject.Object, []string) {
	keys := strings.Split(field, ".")
	pod := w.template().At("spec")
	starts := map[string]jsonobject.Object{"workload": w.root(), "template": w.template(), "pod": pod, "operator": pod.Find("containers", "name", container)}
	return starts[keys[0]], keys[1:]
}

func (w workload) emptyFields(container string) map[string]any {
	empty := map[string]any{}
	for _, field := range editedFields {
		start, keys := w.resolve(field, container)
		value, written := start.At(keys[:len(keys)-1]...)[keys[len(keys)-1]]
		object, isObject := value.(map[string]any)
		list, isList := value.([]any)
		switch {
		case isObject && len(object) == 0:
			empty[field] = map[string]any{} // Add is about to fill the original.
		case isList && len(list) == 0, written && value == nil:
			empty[field] = value
		}
	}
	return empty
}

func (w workload) restoreEmptyFields(r record) {
	for _, field := range editedFields {
		value, wasEmpty := r.Empty[field]
		if !wasEmpty {
			continue
		}
		parent, keys := w.resolve(field, r.Container)
		last := keys[len(keys)-1]
		for _, key := range keys[:len(keys)-1] {
			if parent.At(key) == nil {
				parent[key] = map[string]any{}
			}
			parent = parent.At(key)
		}
		if _, filled := parent[last]; !filled {
			parent[last] = value
		}
	}
}

func (w workload) setLabel(key string, value any) {
	w.root().Set(value, "metadata", "labels", key)
	w.template().Set(value, "metadata", "labels", key)
}

func (w workload) injected() bool {
	return w.root().At("metadata", "annotations")[recordAnnotation] != nil
}

func (w workload) writeRecord(r record, labels map[string]string) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	w.root().Set(string(encoded), "metadata", "annotations", recordAnnotation)
	for key, value := range labels {
		w.setLabel(key, value)
	}
	return nil
}

func (w workload) readRecord() (r record, shard string, err error) {
	encoded, _ := w.root().At("metadata", "annotations")[recordAnnotation].(string)
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return r, "", fmt.Errorf("its %s annotation is damaged (%w): start from the operator's own manifests", recordAnnotation, err)
	}
	shard, _ = w.root().At("metadata", "labels")[rules.ShardLabel].(string)
	return r, shard, nil
}

func (w workload) deleteRecord() {
	w.root().Set(nil, "metadata", "annotations", recordAnnotation)
	for key := range (sidecar.Proxy{}).Labels() {
		w.setLabel(key, nil)
	}
}
