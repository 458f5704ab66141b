package inject

import (
	"encoding/json"
	"fmt"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const recordAnnotation = "shardgate.dev/injected"

// record is kept on a workload, and holds what undoing needs and cannot see.
type record struct {
	// Container is the operator's.
	Container string `json:"container"`
	// RBAC is the name of the roles and bindings that were added.
	RBAC string `json:"rbac"`
	// InCluster says that the operator's in-cluster settings lead to the proxy.
	InCluster bool `json:"inCluster,omitempty"`
	// SetUser says that the operator had no runAsUser.
	SetUser bool `json:"setUser,omitempty"`
	// SetGrace says that terminationGracePeriodSeconds was raised, from Grace or from its default.
	SetGrace bool   `json:"setGrace,omitempty"`
	Grace    *int64 `json:"grace,omitempty"`
	// Renamed are the selector labels that got the shard as a suffix, as the workload's name did.
	Renamed []string `json:"renamed,omitempty"`
}

func labels(options Options) map[string]string {
	return map[string]string{rules.RulesLabel: options.Rules, proxylease.ShardLabel: options.Shard}
}

func (w workload) setLabel(key string, value any) {
	w.root().set(value, "metadata", "labels", key)
	w.root().set(value, "spec", "template", "metadata", "labels", key)
}

func (w workload) injected() bool {
	return w.root().at("metadata", "annotations")[recordAnnotation] != nil
}

func (r record) write(w workload, options Options) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	w.root().set(string(encoded), "metadata", "annotations", recordAnnotation)
	for key, value := range labels(options) {
		w.setLabel(key, value)
	}
	return nil
}

func readRecord(w workload) (done record, shard string, err error) {
	encoded, _ := w.root().at("metadata", "annotations")[recordAnnotation].(string)
	if err := json.Unmarshal([]byte(encoded), &done); err != nil {
		return done, "", fmt.Errorf("its %s annotation is damaged (%w): start from the operator's own manifests", recordAnnotation, err)
	}
	shard, _ = w.root().at("metadata", "labels")[proxylease.ShardLabel].(string)
	return done, shard, nil
}

// takeRecord reads what write wrote, and removes it.
func takeRecord(w workload) (done record, shard string, err error) {
	if done, shard, err = readRecord(w); err != nil {
		return done, "", err
	}
	w.root().set(nil, "metadata", "annotations", recordAnnotation)
	for key := range labels(Options{}) {
		w.setLabel(key, nil)
	}
	return done, shard, nil
}
