package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// ensureClaim makes the volume claim that --claims asks for, or deletes it as --delete-claims asks.
func (r *reconciler) ensureClaim(ctx context.Context, database *Database) error {
	unwanted := r.deleteClaims.has(database)
	if !r.claims && !unwanted {
		return nil
	}
	key := client.ObjectKey{Namespace: database.Namespace, Name: database.Name + "-data"}
	var claim corev1.PersistentVolumeClaim
	switch err := r.client.Get(ctx, key, &claim); {
	case err == nil && unwanted && claim.DeletionTimestamp == nil:
		ctrllog.FromContext(ctx).Info("deleting the volume claim")
		return client.IgnoreNotFound(r.client.Delete(ctx, &claim))
	case !apierrors.IsNotFound(err) || unwanted:
		return client.IgnoreNotFound(err)
	}
	claim.Namespace, claim.Name = key.Namespace, key.Name
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	if err := controllerutil.SetControllerReference(database, &claim, r.client.Scheme()); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(r.client.Create(ctx, &claim))
}
