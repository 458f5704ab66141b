package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// copies are the next version's ConfigMaps and Secrets that its Pod uses, by the names of their temporary copies.
type copies struct {
	configMaps map[string]corev1.ConfigMap
	secrets    map[string]corev1.Secret
}

// useCopies points the Pod at copies of the next version's configuration, since the live objects must not change.
func (r podRun) useCopies(pod *corev1.PodSpec) copies {
	made := copies{configMaps: map[string]corev1.ConfigMap{}, secrets: map[string]corev1.Secret{}}
	configMapNames, secretNames := references(pod)
	for _, name := range configMapNames {
		if i := slices.IndexFunc(r.ConfigMaps, func(c corev1.ConfigMap) bool { return c.Name == *name }); i >= 0 {
			*name = r.name + "-" + strconv.Itoa(i)
			made.configMaps[*name] = r.ConfigMaps[i]
		}
	}
	for _, name := range secretNames {
		// An empty Secret in a manifest is one that the operator fills, and applying it would leave the live data in place.
		if i := slices.IndexFunc(r.Secrets, func(s corev1.Secret) bool { return s.Name == *name && len(s.Data)+len(s.StringData) > 0 }); i >= 0 {
			*name = r.name + "-" + strconv.Itoa(i)
			made.secrets[*name] = r.Secrets[i]
		}
	}
	return made
}

func references(pod *corev1.PodSpec) (configMaps, secrets []*string) {
	for i := range pod.ImagePullSecrets {
		secrets = append(secrets, &pod.ImagePullSecrets[i].Name)
	}
	for _, volume := range pod.Volumes {
		switch {
		case volume.ConfigMap != nil:
			configMaps = append(configMaps, &volume.ConfigMap.Name)
		case volume.Secret != nil:
			secrets = append(secrets, &volume.Secret.SecretName)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.ConfigMap != nil {
					configMaps = append(configMaps, &source.ConfigMap.Name)
				} else if source.Secret != nil {
					secrets = append(secrets, &source.Secret.Name)
				}
			}
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef != nil {
				configMaps = append(configMaps, &source.ConfigMapRef.Name)
			} else if source.SecretRef != nil {
				secrets = append(secrets, &source.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				configMaps = append(configMaps, &from.ConfigMapKeyRef.Name)
			} else if from != nil && from.SecretKeyRef != nil {
				secrets = append(secrets, &from.SecretKeyRef.Name)
			}
		}
	}
	return configMaps, secrets
}

func (r podRun) createCopies(ctx context.Context, made copies, job *batchv1.Job) error {
	jobKind := batchv1.SchemeGroupVersion.WithKind("Job")
	for name, original := range made.configMaps {
		configMap := &corev1.ConfigMap{ObjectMeta: r.dependentOf(name, job, jobKind), Data: original.Data, BinaryData: original.BinaryData}
		if _, err := r.client.CoreV1().ConfigMaps(r.Namespace).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("copying ConfigMap %s for the preview's Pod: %w", original.Name, err)
		}
	}
	for name, original := range made.secrets {
		secret := &corev1.Secret{ObjectMeta: r.dependentOf(name, job, jobKind), Type: original.Type, Data: original.Data, StringData: original.StringData}
		if _, err := r.client.CoreV1().Secrets(r.Namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("copying Secret %s for the preview's Pod: %w", original.Name, err)
		}
	}
	return nil
}

// dependentOf returns the metadata of an object that the garbage collector deletes once its owner is gone.
func (r podRun) dependentOf(name string, owner metav1.Object, kind schema.GroupVersionKind) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: r.labels(), OwnerReferences: []metav1.OwnerReference{
		{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: owner.GetName(), UID: owner.GetUID()},
	}}
}
