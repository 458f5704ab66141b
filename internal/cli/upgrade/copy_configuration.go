package upgrade

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// references points at the names of the ConfigMaps and Secrets that a Pod uses.
type references struct{ configMaps, secrets []*string }

// rotatedConfigMaps are kept up to date by the platform, and are no part of an operator's version.
var rotatedConfigMaps = []string{"kube-root-ca.crt", "openshift-service-ca.crt"}

func referencesOf(pod *corev1.PodSpec) references {
	var r references
	for _, volume := range pod.Volumes {
		r.addVolume(volume)
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		r.addEnvironment(container)
	}
	for i := range pod.ImagePullSecrets {
		r.secrets = append(r.secrets, &pod.ImagePullSecrets[i].Name)
	}
	r.configMaps = slices.DeleteFunc(r.configMaps, func(name *string) bool { return slices.Contains(rotatedConfigMaps, *name) })
	return r
}

func (r *references) addVolume(volume corev1.Volume) {
	switch {
	case volume.ConfigMap != nil:
		r.configMaps = append(r.configMaps, &volume.ConfigMap.Name)
	case volume.Secret != nil:
		r.secrets = append(r.secrets, &volume.Secret.SecretName)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				r.configMaps = append(r.configMaps, &source.ConfigMap.Name)
			}
			if source.Secret != nil {
				r.secrets = append(r.secrets, &source.Secret.Name)
			}
		}
	}
}

func (r *references) addEnvironment(container corev1.Container) {
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			r.configMaps = append(r.configMaps, &source.ConfigMapRef.Name)
		}
		if source.SecretRef != nil {
			r.secrets = append(r.secrets, &source.SecretRef.Name)
		}
	}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			r.configMaps = append(r.configMaps, &from.ConfigMapKeyRef.Name)
		} else if from != nil && from.SecretKeyRef != nil {
			r.secrets = append(r.secrets, &from.SecretKeyRef.Name)
		}
	}
}

func values(names []*string) []string {
	var list []string
	for _, name := range names {
		list = append(list, *name)
	}
	return distinct(list)
}

// copyConfiguration copies the ConfigMaps that a Pod uses, and points the Pod at the copies. Secrets are copied only on
// request: most are certificates and credentials, and a frozen one would stop working when the original is rotated.
func (k *copier) copyConfiguration(ctx context.Context, w workload, pod *corev1.PodSpec) error {
	used := referencesOf(pod)
	frozenSecrets := slices.DeleteFunc(used.secrets, func(name *string) bool { return !slices.Contains(k.FreezeSecrets, *name) })
	for _, group := range []struct {
		kind  string
		names []*string
	}{{"ConfigMap", used.configMaps}, {"Secret", frozenSecrets}} {
		for _, name := range group.names {
			frozen, err := k.contentOf(ctx, group.kind, w.GetNamespace(), *name)
			if err != nil {
				return err
			}
			// An optional one that is absent stays absent for the copy, even if the new version brings it.
			metadata := k.metadata(w.GetNamespace(), *name)
			if *name = metadata.Name; frozen == nil {
				continue
			}
			frozen.SetNamespace(metadata.Namespace)
			frozen.SetName(metadata.Name)
			frozen.SetLabels(metadata.Labels)
			frozen.Object["immutable"] = true
			if err := k.add(frozen); err != nil {
				return err
			}
		}
	}
	return nil
}

// contentOf returns a ConfigMap or a Secret without its metadata, or nil if there is none.
func (c Cluster) contentOf(ctx context.Context, kind, namespace, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	delete(object.Object, "metadata")
	delete(object.Object, "immutable")
	return object, nil
}

// digestOf identifies a Pod template. `kubectl rollout restart` does not change it.
func digestOf(template *corev1.PodTemplateSpec) string {
	template = template.DeepCopy()
	delete(template.Annotations, "kubectl.kubernetes.io/restartedAt")
	encoded, _ := json.Marshal(template) // It came from the API server, so it can be encoded.
	digest := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", digest[:16])
}

// changes says how the operator's own workloads differ from their copies.
type changes struct {
	// templates are the workloads whose Pod template has changed, and configuration those that only use a
	// ConfigMap or a frozen Secret which has.
	templates, configuration workloads
}

func (ch changes) all() workloads { return slices.Concat(ch.templates, ch.configuration) }

func (c Cluster) changesSinceBegin(ctx context.Context, r *recordedRules, originals, copies workloads) (changes, error) {
	var found changes
	for _, w := range originals {
		frozen, copied := copies.copyOf(w, r.From)
		if !copied || frozen.GetAnnotations()[templateAnnotation] != digestOf(w.template) {
			found.templates = append(found.templates, w)
			continue
		}
		// The templates are equal, so their references are in the same order.
		now, then := referencesOf(&w.template.Spec), referencesOf(&frozen.template.Spec)
		sameConfigMaps, err := c.sameContents(ctx, "ConfigMap", w.GetNamespace(), now.configMaps, then.configMaps)
		if err != nil {
			return changes{}, err
		}
		sameSecrets, err := c.sameContents(ctx, "Secret", w.GetNamespace(), now.secrets, then.secrets)
		if err != nil {
			return changes{}, err
		}
		sameSnapshot, err := c.sameSnapshot(ctx, frozen)
		if err != nil {
			return changes{}, err
		}
		if !sameConfigMaps || !sameSecrets || !sameSnapshot {
			found.configuration = append(found.configuration, w)
		}
	}
	return found, nil
}

func (c Cluster) sameContents(ctx context.Context, kind, namespace string, now, then []*string) (bool, error) {
	if len(now) != len(then) {
		return false, nil
	}
	for i := range now {
		if *now[i] == *then[i] {
			continue
		}
		original, err := c.contentOf(ctx, kind, namespace, *now[i])
		if err != nil {
			return false, err
		}
		if frozen, err := c.contentOf(ctx, kind, namespace, *then[i]); err != nil || !equality.Semantic.DeepEqual(original, frozen) {
			return false, err
		}
	}
	return true, nil
}
