// Package upgraderecord is the annotation in which the upgrade commands keep their state on a ShardRules.
// The Pod webhook reads it too, to learn that `shardgate remove` has released the operator.
package upgraderecord

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

const (
	// Annotation holds a Record. It is left out of the manifests for Git, so that a sync does not reset it.
	Annotation = "shardgate.dev/upgrade"
	// Remove is the value of Record.Unfinished while `shardgate remove` runs.
	Remove = "remove"
)

// Record is the little that the commands cannot read from the rest of the cluster.
type Record struct {
	// Unfinished names the command that has made its first change and not its last.
	Unfinished string `json:"unfinished,omitempty"`
	// From and To are the shards of the upgrade in progress.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Copies counts the workloads that were copied.
	Copies int `json:"copies,omitempty"`
	// Images are the globs that From had before the upgrade, and gets back if it is cancelled.
	Images rules.ImageGlobs `json:"images,omitempty"`
	// Admitted are the globs that To had before a rollout narrowed them, and gets back once its units have returned.
	Admitted rules.ImageGlobs `json:"admitted,omitempty"`
}

// Read returns the zero Record for a ShardRules that has none.
func Read(r *rules.ShardRules) (record Record, err error) {
	if text, found := r.Annotations[Annotation]; found {
		if err := json.Unmarshal([]byte(text), &record); err != nil {
			return Record{}, fmt.Errorf("the annotation %s of ShardRules %s is damaged (%w): restore it", Annotation, r.Name, err)
		}
	}
	return record, nil
}

// Write puts the record on a ShardRules. An empty record removes the annotation.
func (record Record) Write(r *rules.ShardRules) {
	text, _ := json.Marshal(record) // Text and numbers always encode.
	if string(text) == "{}" {
		delete(r.Annotations, Annotation)
	} else {
		metav1.SetMetaDataAnnotation(&r.ObjectMeta, Annotation, string(text))
	}
}
