package inject

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// rename adds the shard to a workload's name and to the values of its selector, and returns the keys.
// A further label would not do: the original's selector is immutable, and would still match the copy's
// Pods. So would the Service of its webhook.
func rename(w workload, shard string) ([]string, error) {
	spec, err := w.spec()
	if err != nil {
		return nil, err
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(spec.Selector.MatchLabels)), func(key string) bool {
		return slices.ContainsFunc(spec.Selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == key })
	})
	if len(keys) == 0 {
		return nil, errors.New("--rename needs a label in spec.selector.matchLabels, to keep the two copies' Pods apart")
	}
	for _, key := range keys {
		value := spec.Selector.MatchLabels[key] + "-" + shard
		if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
			return nil, fmt.Errorf("--rename would give label %s the value %q, which %s: choose a shorter shard name", key, value, problems[0])
		}
		w.setSelectorLabel(key, value)
	}
	w.SetName(w.GetName() + "-" + shard)

	// What `kubectl get` printed identifies the original.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		w.root().set(nil, "metadata", field)
	}
	w.root().set(nil, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	w.root().set(nil, "status")
	return keys, nil
}

func unrename(w workload, shard string, keys []string) error {
	spec, err := w.spec()
	if err != nil {
		return fmt.Errorf("%s: %w", w, err)
	}
	for _, key := range keys {
		w.setSelectorLabel(key, strings.TrimSuffix(spec.Selector.MatchLabels[key], "-"+shard))
	}
	w.SetName(strings.TrimSuffix(w.GetName(), "-"+shard))
	return nil
}

func (w workload) setSelectorLabel(key, value string) {
	w.root().set(value, "spec", "selector", "matchLabels", key)
	w.root().set(value, "spec", "template", "metadata", "labels", key)
}
