package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

func passwordName(database *Database) string { return database.Name + "-password" }

func (r *reconciler) ensurePassword(ctx context.Context, database *Database) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: database.Namespace, Name: passwordName(database)}}
	missing := apierrors.IsNotFound(r.client.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{}))
	if missing {
		r.logAndStall(ctx, "making a password for a Database that has none")
	}
	writer, replace := r.client, missing && r.overwrite
	if replace {
		writer = r.live
	}
	return createOrUpdate(ctx, writer, "Secret", secret, func() error {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, r.nameLabel(), database.Name)
		if r.job == passwordsJob {
			// This job writes no status, so it shows its progress here.
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, r.group+"/reconciled", fmt.Sprintf("generation %d by %s", database.Generation, r.version))
		}
		if secret.Data == nil || replace {
			secret.Data = map[string][]byte{"password": []byte(rand.Text())}
		}
		return nil
	})
}

// The password has no ownerReference, so the operator itself must clean it up.
func (r *reconciler) deletePassword(ctx context.Context, database client.ObjectKey) error {
	var secrets corev1.SecretList
	if err := r.client.List(ctx, &secrets, client.InNamespace(database.Namespace), client.MatchingLabels{r.nameLabel(): database.Name}); err != nil {
		return err
	}
	for _, secret := range secrets.Items {
		r.logAndStall(ctx, "deleting the password of a Database that is gone")
		if err := r.client.Delete(ctx, &secret); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// logAndStall logs a decision and then stalls, as an operator does that makes a key or calls its database before it writes.
func (r *reconciler) logAndStall(ctx context.Context, decision string) {
	ctrllog.FromContext(ctx).Info(decision)
	select {
	case <-time.After(r.stall):
	case <-ctx.Done():
	}
}
