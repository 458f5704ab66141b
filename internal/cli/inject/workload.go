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
)

// workload is a Deployment or a StatefulSet.
type workload struct{ *unstructured.Unstructured }

// workloadSpec is what the two kinds have in common.
type workloadSpec struct {
	Selector metav1.LabelSelector   `json:"selector"`
	Template corev1.PodTemplateSpec `json:"template"`
}

func (w workload) String() string { return w.GetKind() + " " + w.GetName() }
func (w workload) root() node     { return w.Object }
func (w workload) pod() node      { return w.root().at("spec", "template", "spec") }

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

func allWorkloads(stream *stream) []workload {
	var all []workload
	for _, object := range stream.objects(appsv1.GroupName, "Deployment", "StatefulSet") {
		all = append(all, workload{object})
	}
	return all
}

// chooseWorkloads returns the named ones; with no names, those that have a proxy, else the only one.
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
	if done, shard, err := readRecord(w); err == nil && len(done.Renamed) > 0 && w.GetName() == name+"-"+shard {
		return true
	}
	return w.GetName() == name
}

func operatorContainer(template corev1.PodTemplateSpec, name string) (corev1.Container, error) {
	containers := template.Spec.Containers
	if name == "" && len(containers) == 1 {
		return containers[0], nil
	}
	// Kubebuilder's projects call it manager.
	name = cmp.Or(name, template.Annotations["kubectl.kubernetes.io/default-container"], "manager")
	var known []string
	for _, container := range containers {
		if container.Name == name {
			return container, nil
		}
		known = append(known, container.Name)
	}
	return corev1.Container{}, fmt.Errorf("its containers are %s: name the operator's with --container", strings.Join(known, ", "))
}
