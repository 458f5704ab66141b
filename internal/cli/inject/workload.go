package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/jsonobject"
)

// workload is a Deployment or a StatefulSet.
type workload struct{ *unstructured.Unstructured }

// workloadSpec is what the two kinds have in common.
type workloadSpec struct {
	Selector metav1.LabelSelector   `json:"selector"`
	Template corev1.PodTemplateSpec `json:"template"`
}

func (w workload) String() string              { return w.GetKind() + " " + w.GetName() }
func (w workload) root() jsonobject.Object     { return w.Object }
func (w workload) template() jsonobject.Object { return w.root().At("spec", "template") }

func (w workload) spec() (spec workloadSpec, err error) {
	encoded, err := json.Marshal(w.Object["spec"])
	if err != nil {
		return spec, err
	}
	if err := json.Unmarshal(encoded, &spec); err != nil {
		return spec, fmt.Errorf("reading its spec: %w", err)
	}
	if len(spec.Template.Spec.Containers) == 0 {
		return spec, errors.New("it has no containers: inject complete manifests, not patches")
	}
	return spec, nil
}

func (w workload) account(stream *stream, defaultNamespace string) (*grants.Account, error) {
	spec, err := w.spec()
	if err != nil {
		return nil, err
	}
	pod := spec.Template.Spec
	return grants.NewAccount(cmp.Or(w.GetNamespace(), defaultNamespace), cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount), stream.objects())
}

func allWorkloads(stream *stream) []workload {
	var all []workload
	for _, object := range stream.objects() {
		if kind := object.GroupVersionKind(); kind.Group == appsv1.GroupName && (kind.Kind == "Deployment" || kind.Kind == "StatefulSet") {
			all = append(all, workload{object})
		}
	}
	return all
}

// chooseWorkloads returns the workloads with the names. With no names it returns the only one, or those that have a proxy.
func chooseWorkloads(stream *stream, names []string) ([]workload, error) {
	all := allWorkloads(stream)
	if len(all) == 0 {
		return nil, errors.New("the input has no Deployment or StatefulSet: pass the operator's manifests")
	}
	var known []string
	for _, w := range all {
		known = append(known, w.GetName())
	}

	if len(names) == 0 {
		if len(all) == 1 {
			return all, nil
		}
		if all = slices.DeleteFunc(all, func(w workload) bool { return !w.injected() }); len(all) > 0 {
			return all, nil
		}
		return nil, fmt.Errorf("the input has several workloads (%s): name the operator's with --workload", strings.Join(known, ", "))
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(w workload) bool { return w.isCalled(name) }) {
			return nil, fmt.Errorf("--workload %s: the input has only %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(all, func(w workload) bool { return !slices.ContainsFunc(names, w.isCalled) }), nil
}

// isCalled accepts the name from before --rename too, so that a command can be repeated on its own output.
func (w workload) isCalled(name string) bool {
	if r, shard, err := w.readRecord(); err == nil && len(r.Renamed) > 0 && w.GetName() == name+"-"+shard {
		return true
	}
	return w.GetName() == name
}
