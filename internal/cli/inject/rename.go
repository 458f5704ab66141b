package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"shardgate.dev/shardgate/rules"
)

// rename adds the shard to a workload's name and to the values of its selector, and returns the keys of those labels.
// Adding a label would not be enough: the original's selector cannot be changed, and would still match the copy's
// Pods, as would the Service of the original's webhook.
func rename(w workload, selector metav1.LabelSelector, shard string) ([]string, error) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(selector.MatchLabels)), func(key string) bool {
		return slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == key })
	})
	if len(keys) == 0 {
		return nil, errors.New("--rename needs a label in spec.selector.matchLabels, to keep the two copies' Pods apart")
	}
	for _, key := range keys {
		value := selector.MatchLabels[key] + "-" + shard
		if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
			return nil, fmt.Errorf("--rename would give label %s the value %q, which %s: choose a shorter shard name", key, value, problems[0])
		}
		w.setSelectorLabel(key, value)
	}
	w.SetName(w.GetName() + "-" + shard)

	// If the input came from `kubectl get`, these fields identify the original.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		w.root().Set(nil, "metadata", field)
	}
	w.root().Set(nil, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	w.root().Set(nil, "status")
	return keys, nil
}

func unrename(w workload, shard string, keys []string) {
	for _, key := range keys {
		value, _ := w.root().At("spec", "selector", "matchLabels")[key].(string)
		w.setSelectorLabel(key, strings.TrimSuffix(value, "-"+shard))
	}
	w.SetName(strings.TrimSuffix(w.GetName(), "-"+shard))
}

// LabelsBeforeRename returns the labels that the Pods of a workload would have if it had not been renamed.
func LabelsBeforeRename(workload metav1.Object, podLabels map[string]string) map[string]string {
	var r record
	_ = json.Unmarshal([]byte(workload.GetAnnotations()[recordAnnotation]), &r) // Without a record, nothing was renamed.
	original := maps.Clone(podLabels)
	for _, key := range r.Renamed {
		if value, found := original[key]; found {
			original[key] = strings.TrimSuffix(value, "-"+workload.GetLabels()[rules.ShardLabel])
		}
	}
	return original
}

func (w workload) setSelectorLabel(key, value string) {
	w.root().Set(value, "spec", "selector", "matchLabels", key)
	w.root().Set(value, "spec", "template", "metadata", "labels", key)
}
