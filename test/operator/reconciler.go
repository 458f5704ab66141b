package main

import (
	"cmp"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// reconciler reads from the informers' cache, as real operators do.
type reconciler struct {
	options
	client client.Client
	// live reads from the API server. Only --overwrite uses it.
	live client.Client
}

func (r *reconciler) register(mgr manager.Manager) error {
	b := builder.ControllerManagedBy(mgr).
		WithOptions(controller.Options{MaxConcurrentReconciles: r.workers}).
		For(&Database{}).
		Owns(&appsv1.StatefulSet{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.labelledFor))
	if r.parts > 0 {
		b.Owns(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).Owns(&corev1.Pod{})
	}
	if r.claims || r.deleteClaims != nil {
		b.Owns(&corev1.PersistentVolumeClaim{})
	}
	return b.Complete(r)
}

func (r *reconciler) nameLabel() string { return r.group + "/database" }

func (r *reconciler) image() string { return "example.com/database:" + cmp.Or(r.imageTag, r.version) }

func (r *reconciler) labelledFor(_ context.Context, secret client.Object) []reconcile.Request {
	name := secret.GetLabels()[r.nameLabel()]
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: secret.GetNamespace(), Name: name}}}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var database Database
	if err := r.client.Get(ctx, request.NamespacedName, &database); apierrors.IsNotFound(err) {
		if r.job == databasesJob {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{}, r.deletePassword(ctx, request.NamespacedName)
	} else if err != nil {
		return reconcile.Result{}, err
	}
	for _, step := range r.steps() {
		if err := step(ctx, &database); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, nil
}

func (r *reconciler) ensureStatefulSet(ctx context.Context, database *Database) error {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: database.Namespace, Name: database.Name}}
	return createOrUpdate(ctx, r.client, "StatefulSet", set, func() error {
		pod := &set.Spec.Template
		if set.ResourceVersion == "" {
			pod.Labels = map[string]string{r.nameLabel(): database.Name}
			pod.Spec.Containers = []corev1.Container{{
				Name: "database",
				EnvFrom: []corev1.EnvFromSource{{
					SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: passwordName(database)}},
				}},
			}}
			set.Spec.Selector = &metav1.LabelSelector{MatchLabels: pod.Labels}
		}
		pod.Spec.Containers[0].Image = r.image()
		if r.restart.has(database) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, r.group+"/restarted-by", r.version)
		}
		if r.label != "" {
			metav1.SetMetaDataLabel(&set.ObjectMeta, r.group+"/release", r.label)
		}
		set.Spec.Replicas = new(max(1, database.Spec.Replicas))
		return controllerutil.SetControllerReference(database, set, r.client.Scheme())
	})
}

func createOrUpdate(ctx context.Context, c client.Client, kind string, object client.Object, mutate func() error) error {
	outcome, err := controllerutil.CreateOrUpdate(ctx, c, object, mutate)
	if outcome != controllerutil.OperationResultNone {
		ctrllog.FromContext(ctx).Info(string(outcome) + " the " + kind)
	}
	return err
}

func (r *reconciler) recordVersion(ctx context.Context, database *Database) error {
	if r.versionAnnotation == "" || database.Annotations[r.versionAnnotation] == r.version {
		return nil
	}
	before := database.clone()
	metav1.SetMetaDataAnnotation(&database.ObjectMeta, r.versionAnnotation, r.version)
	return r.client.Patch(ctx, database, client.MergeFrom(before))
}

// Most tests have no kubelet to run Pods, so a Database is Ready as soon as its objects are written.
func (r *reconciler) updateStatus(ctx context.Context, database *Database) error {
	settings, err := r.readSettings()
	if err != nil {
		return err
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Reconciled", ObservedGeneration: database.Generation}
	if r.broken.has(database) || database.Spec.Broken {
		ready.Status, ready.Reason = metav1.ConditionFalse, "Broken"
	}
	changed := meta.SetStatusCondition(&database.Status.Conditions, ready)
	if !changed && database.Status.OperatorVersion == r.version && database.Status.Settings == settings {
		return nil
	}
	database.Status.OperatorVersion, database.Status.Settings = r.version, settings
	return r.client.Status().Update(ctx, database)
}
