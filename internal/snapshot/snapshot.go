// Package snapshot is the format in which a frozen copy keeps the ConfigMaps that its operator reads through the API.
// `shardgate upgrade begin` stores a Snapshot in one immutable ConfigMap. The Pod webhook mounts that in the copy's
// proxy, which therefore needs no permission to read it, and does not start without it.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"shardgate.dev/shardgate/rules"
)

const (
	// Annotation is on the Pod template of a copy, and names the ConfigMap that holds its Snapshot.
	Annotation = "shardgate.dev/snapshot"
	// Key is the entry of that ConfigMap which has the Snapshot, as JSON.
	Key = "snapshot.json"
)

// Snapshot has all the ConfigMaps of a namespace that some selectors selected at one time.
type Snapshot struct {
	Namespace  string                    `json:"namespace"`
	Selectors  []rules.ConfigMapSelector `json:"selectors"`
	ConfigMaps []corev1.ConfigMap        `json:"configMaps"`
}

// Parse reads a Snapshot.
func Parse(text []byte) (*Snapshot, error) {
	var s Snapshot
	if err := json.Unmarshal(text, &s); err != nil {
		return nil, fmt.Errorf("it is not a snapshot of ConfigMaps: %w", err)
	}
	if s.Namespace == "" || len(s.Selectors) == 0 {
		return nil, errors.New("it is not a snapshot of ConfigMaps: it has no namespace or no selectors")
	}
	return &s, nil
}

// Selects says whether any selector selects a ConfigMap of the namespace.
func (s *Snapshot) Selects(name string, has labels.Set) bool {
	return slices.ContainsFunc(s.Selectors, func(selector rules.ConfigMapSelector) bool {
		return selector.Name == name || len(selector.MatchLabels) > 0 && labels.SelectorFromValidatedSet(selector.MatchLabels).Matches(has)
	})
}
