package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/snapshot"
	"shardgate.dev/shardgate/rules"
)

// takeSnapshot returns the ConfigMaps of a namespace that the selectors select, in the order of their names. They have no
// resourceVersion, so that the same content gives the same snapshot, and no update from it can replace a live ConfigMap.
func (c Cluster) takeSnapshot(ctx context.Context, namespace string, selectors []rules.ConfigMapSelector) (*snapshot.Snapshot, error) {
	taken := &snapshot.Snapshot{Namespace: namespace, Selectors: selectors}
	if len(selectors) == 0 {
		return taken, nil
	}
	var all corev1.ConfigMapList
	if err := c.List(ctx, &all, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	for _, configMap := range all.Items {
		if taken.Selects(configMap.Name, configMap.Labels) {
			configMap.ObjectMeta = metav1.ObjectMeta{
				Namespace: namespace, Name: configMap.Name, UID: configMap.UID, CreationTimestamp: configMap.CreationTimestamp,
				Labels: configMap.Labels, Annotations: without(configMap.Annotations, isBookkeeping),
			}
			taken.ConfigMaps = append(taken.ConfigMaps, configMap)
		}
	}
	return taken, nil
}

// snapshotFor takes a snapshot of the ConfigMaps that the rules say the workload reads through the API.
func (k *copier) snapshotFor(ctx context.Context, w workload) (*snapshot.Snapshot, error) {
	operator, err := k.rules.Spec.EffectiveOperator()
	if err != nil {
		return nil, err
	}
	return k.takeSnapshot(ctx, w.GetNamespace(), operator.ConfigMaps)
}

// addSnapshot stores a workload's snapshot, and names it on the copy's template. One with no ConfigMaps is stored too,
// so that those which the new version brings stay absent for the copy.
func (k *copier) addSnapshot(ctx context.Context, w workload, template *corev1.PodTemplateSpec) error {
	taken, err := k.snapshotFor(ctx, w)
	if err != nil || len(taken.Selectors) == 0 {
		return err
	}
	text, err := json.MarshalIndent(taken, "", "  ")
	if err != nil {
		return err
	}
	stored := &corev1.ConfigMap{
		ObjectMeta: k.metadata(w.GetNamespace(), w.GetName()+"-snapshot"), Immutable: new(true), Data: map[string]string{snapshot.Key: string(text)},
	}
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, snapshot.Annotation, stored.Name)
	return k.add(stored)
}

// configMapsOf names the ConfigMaps that a workload's copy would freeze: those of its Pods, and those of its snapshot.
func (k *copier) configMapsOf(ctx context.Context, w workload) ([]string, error) {
	taken, err := k.snapshotFor(ctx, w)
	if err != nil {
		return nil, err
	}
	names := referencesOf(&w.template.Spec).configMaps
	for _, configMap := range taken.ConfigMaps {
		names = append(names, &configMap.Name)
	}
	return values(names), nil
}

// sameSnapshot says whether the live ConfigMaps have the names and the data that a copy's snapshot has.
func (c Cluster) sameSnapshot(ctx context.Context, frozen workload) (bool, error) {
	name := frozen.template.Annotations[snapshot.Annotation]
	if name == "" {
		return true, nil
	}
	var stored corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: frozen.GetNamespace(), Name: name}, &stored); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	then, err := snapshot.Parse([]byte(stored.Data[snapshot.Key]))
	if err != nil {
		return false, fmt.Errorf("reading ConfigMap %s/%s: %w", stored.Namespace, name, err)
	}
	now, err := c.takeSnapshot(ctx, then.Namespace, then.Selectors)
	if err != nil {
		return false, err
	}
	return slices.EqualFunc(then.ConfigMaps, now.ConfigMaps, func(a, b corev1.ConfigMap) bool {
		return a.Name == b.Name && equality.Semantic.DeepEqual(a.Data, b.Data) && equality.Semantic.DeepEqual(a.BinaryData, b.BinaryData)
	}), nil
}
