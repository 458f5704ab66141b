package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// ensureParts writes the further children that --parts asks for, and changes them as a correct upgrade would.
// Those with an even number are ConfigMaps, whose data each version replaces. The others are Secrets, which each
// version labels and gives one more key, and which lose no data.
func (r *reconciler) ensureParts(ctx context.Context, database *Database) error {
	for i := range r.parts {
		name := metav1.ObjectMeta{Namespace: database.Namespace, Name: fmt.Sprintf("%s-part-%d", database.Name, i)}
		ensure := r.ensureConfigMapPart
		if i%2 == 1 {
			ensure = r.ensureSecretPart
		}
		if err := ensure(ctx, database, name); err != nil {
			return err
		}
	}
	return nil
}

func (r *reconciler) ensureConfigMapPart(ctx context.Context, database *Database, name metav1.ObjectMeta) error {
	part := &corev1.ConfigMap{ObjectMeta: name}
	return createOrUpdate(ctx, r.client, "ConfigMap", part, func() error {
		part.Data = map[string]string{"version": r.version}
		return controllerutil.SetControllerReference(database, part, r.client.Scheme())
	})
}

func (r *reconciler) ensureSecretPart(ctx context.Context, database *Database, name metav1.ObjectMeta) error {
	part := &corev1.Secret{ObjectMeta: name}
	return createOrUpdate(ctx, r.client, "Secret", part, func() error {
		metav1.SetMetaDataLabel(&part.ObjectMeta, r.group+"/version", r.version)
		if part.Data == nil {
			part.Data = map[string][]byte{}
		}
		part.Data["for-"+r.version] = []byte(r.version)
		return controllerutil.SetControllerReference(database, part, r.client.Scheme())
	})
}

// ensurePod replaces a Pod of another version. With no kubelet, a deleted Pod is gone at once.
func (r *reconciler) ensurePod(ctx context.Context, database *Database) error {
	if r.parts == 0 {
		return nil
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: database.Namespace, Name: database.Name + "-0"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "database", Image: r.image()}}},
	}
	var current corev1.Pod
	switch err := r.client.Get(ctx, client.ObjectKeyFromObject(pod), &current); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case current.Spec.Containers[0].Image == r.image():
		return nil
	default:
		if err := r.client.Delete(ctx, &current, client.Preconditions{UID: &current.UID}); err != nil {
			return err
		}
	}
	if err := controllerutil.SetControllerReference(database, pod, r.client.Scheme()); err != nil {
		return err
	}
	return r.client.Create(ctx, pod)
}
