package versions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/cli/upgrade"
)

// workload is one Deployment or StatefulSet of the operator, with its Pod template in each version.
type workload struct {
	name                 upgrade.WorkloadName
	namespace, container string
	// running is nil if the cluster has no such workload.
	next, running *corev1.PodTemplateSpec
}

func namesOf(workloads []workload) string {
	var names []string
	for _, w := range workloads {
		names = append(names, strings.ToLower(w.name.Kind)+"/"+w.name.Name)
	}
	return strings.Join(names, ", ")
}

func (r Request) workloads(ctx context.Context, cluster upgrade.Cluster) ([]workload, error) {
	adopted, err := r.adopted(ctx, cluster)
	switch {
	case err != nil:
		return nil, err
	case len(r.Manifests) > 0:
		return r.fromManifests(ctx, cluster, adopted)
	case len(adopted) == 0:
		return r.fromCluster(ctx, cluster)
	}
	if adopted, err = r.choose(adopted, "ShardRules "+r.Rules); err != nil {
		return nil, err
	}
	// Between `upgrade begin` and the rollout, the workload itself is the next version, and its copy the running one.
	if r.Image == "" && !slices.ContainsFunc(adopted, func(w workload) bool { return w.next != w.running }) {
		return nil, errors.New("no upgrade has begun, so name the next version: pass --image, -f with its manifests, or its program after --")
	}
	return adopted, nil
}

func (r Request) adopted(ctx context.Context, cluster upgrade.Cluster) ([]workload, error) {
	if r.Rules == "" {
		return nil, nil
	}
	adopted, err := cluster.Adopted(ctx, r.Rules)
	var workloads []workload
	for _, w := range adopted {
		workloads = append(workloads, workload{
			name: w.WorkloadName, namespace: w.Namespace, container: cmp.Or(r.Container, w.Container), next: w.Template, running: cmp.Or(w.Frozen, w.Template),
		})
	}
	return workloads, err
}

// choose keeps the workloads that the user has named, or all if there are none.
func (r Request) choose(workloads []workload, source string) ([]workload, error) {
	if len(r.Workloads) == 0 {
		return workloads, nil
	}
	var chosen []workload
	for _, name := range r.Workloads {
		i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no %s %s in %s: pass --workload with one of %s", name.Kind, name.Name, source, namesOf(workloads))
		}
		chosen = append(chosen, workloads[i])
	}
	return chosen, nil
}

func (r Request) fromCluster(ctx context.Context, cluster upgrade.Cluster) ([]workload, error) {
	if len(r.Workloads) == 0 || r.Image == "" {
		return nil, errors.New("the operator is not adopted, so pass --image together with --workload and -n, or -f with the next version's manifests, or its program after --")
	}
	var workloads []workload
	for _, name := range r.Workloads {
		template, err := cluster.Template(ctx, r.Namespace, name)
		if err != nil {
			return nil, fmt.Errorf("%w in namespace %s: check --workload and -n", err, r.Namespace)
		}
		workloads = append(workloads, workload{name: name, namespace: r.Namespace, container: r.Container, next: template, running: template})
	}
	return workloads, nil
}

func (r Request) fromManifests(ctx context.Context, cluster upgrade.Cluster, adopted []workload) ([]workload, error) {
	var all []workload
	for _, object := range r.Manifests {
		typed, template := upgrade.NewWorkload(object.GetKind())
		if typed == nil || object.GroupVersionKind().Group != appsv1.GroupName {
			continue
		}
		if err := manifest.Decode(object, typed); err != nil {
			return nil, err
		}
		name := upgrade.WorkloadName{Kind: object.GetKind(), Name: object.GetName()}
		all = append(all, workload{name: name, namespace: cmp.Or(object.GetNamespace(), r.Namespace), container: r.Container, next: template})
	}
	if len(all) == 0 {
		return nil, errors.New("the manifests have no Deployment or StatefulSet: pass the operator's with -f, and a file of CRDs alone with --crds")
	}
	workloads, err := r.choose(all, "the manifests")
	if err != nil {
		return nil, err
	}
	sameAs := func(w workload) func(workload) bool { return func(other workload) bool { return other.name == w.name } }
	if len(r.Workloads) == 0 && len(all) > 1 {
		workloads = slices.DeleteFunc(slices.Clone(all), func(w workload) bool { return !slices.ContainsFunc(adopted, sameAs(w)) })
		if len(workloads) == 0 {
			return nil, fmt.Errorf("the manifests have %s: name each that reconciles with --workload", namesOf(all))
		}
	}
	for i := range workloads {
		w := &workloads[i]
		known := slices.IndexFunc(adopted, sameAs(*w))
		if len(adopted) == 1 && len(workloads) == 1 { // The next version may rename its workload.
			known = 0
		}
		if known >= 0 {
			w.namespace, w.container, w.running = adopted[known].namespace, adopted[known].container, adopted[known].running
		} else if w.running, err = cluster.Template(ctx, w.namespace, w.name); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return workloads, nil
}

// configurationIn returns the ConfigMaps and Secrets that the manifests would put into a namespace.
func (r Request) configurationIn(namespace string) ([]corev1.ConfigMap, []corev1.Secret, error) {
	configMaps, configMapErr := decodeAll[corev1.ConfigMap](r.Manifests, "ConfigMap", namespace)
	secrets, secretErr := decodeAll[corev1.Secret](r.Manifests, "Secret", namespace)
	return configMaps, secrets, errors.Join(configMapErr, secretErr)
}

func decodeAll[T any, P interface {
	*T
	runtime.Object
}](objects []*unstructured.Unstructured, kind, namespace string) ([]T, error) {
	var decoded []T
	for _, object := range objects {
		if object.GroupVersionKind() != corev1.SchemeGroupVersion.WithKind(kind) || cmp.Or(object.GetNamespace(), namespace) != namespace {
			continue
		}
		var typed T
		if err := manifest.Decode(object, P(&typed)); err != nil {
			return nil, err
		}
		decoded = append(decoded, typed)
	}
	return decoded, nil
}
