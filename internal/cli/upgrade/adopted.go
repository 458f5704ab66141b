package upgrade

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AdoptedWorkload is one of the workloads that spec.pods of a ShardRules selects.
type AdoptedWorkload struct {
	WorkloadName
	Namespace string
	// Container is the one that spec.pods names, and may be empty.
	Container string
	Template  *corev1.PodTemplateSpec
	// Frozen is the template of the workload's copy. It is nil unless an upgrade has begun.
	Frozen *corev1.PodTemplateSpec
}

// Adopted returns the operator's own workloads.
func (c Cluster) Adopted(ctx context.Context, rulesName string) ([]AdoptedWorkload, error) {
	r, err := c.readRules(ctx, rulesName)
	if err != nil {
		return nil, err
	}
	originals, err := c.originals(ctx, r)
	if err != nil {
		return nil, err
	}
	var copies workloads
	if r.From != "" {
		if copies, err = c.copies(ctx, rulesName); err != nil {
			return nil, err
		}
	}
	var adopted []AdoptedWorkload
	for _, w := range originals {
		frozen, copied := copies.copyOf(w, r.From)
		if !copied && len(originals) == 1 && len(copies) == 1 { // The next version has renamed its workload.
			frozen = copies[0]
		}
		adopted = append(adopted, AdoptedWorkload{
			WorkloadName: WorkloadName{w.kind, w.GetName()}, Namespace: w.GetNamespace(), Container: w.entry.Container, Template: w.template, Frozen: frozen.template,
		})
	}
	return adopted, nil
}

// NewWorkload returns an empty object of the kind with a pointer to its template, or nil for a kind that is no workload.
func NewWorkload(kind string) (client.Object, *corev1.PodTemplateSpec) {
	switch kind {
	case "Deployment":
		deployment := &appsv1.Deployment{}
		return deployment, &deployment.Spec.Template
	case "StatefulSet":
		set := &appsv1.StatefulSet{}
		return set, &set.Spec.Template
	}
	return nil, nil
}

// Template returns the Pod template of a workload in the cluster.
func (c Cluster) Template(ctx context.Context, namespace string, name WorkloadName) (*corev1.PodTemplateSpec, error) {
	object, template := NewWorkload(name.Kind)
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name.Name}, object); err != nil {
		return nil, err
	}
	return template, nil
}
