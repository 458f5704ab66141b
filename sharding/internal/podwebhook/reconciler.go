package podwebhook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// reconciler keeps the certificate, the MutatingWebhookConfiguration, and each ShardRules' finalizer and condition.
// All ShardRules share the one configuration, so there is one work item, and each run looks at them all.
type reconciler struct {
	// client has no cache.
	client     client.Client
	options    Options
	serverName string
}

func (r *reconciler) setUp(mgr manager.Manager, watched cache.Cache) error {
	enqueue := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	atStart := source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		queue.Add(reconcile.Request{})
		return nil
	})
	return builder.ControllerManagedBy(mgr).Named("podwebhook").
		WithOptions(controller.Options{
			SkipNameValidation: new(true),
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 10*time.Second),
		}).
		WatchesRawSource(atStart).
		WatchesRawSource(source.Kind[client.Object](watched, &rules.ShardRules{}, enqueue, predicate.Funcs{UpdateFunc: concernsWebhook})).
		WatchesRawSource(source.Kind[client.Object](watched, &corev1.Secret{}, enqueue)).
		WatchesRawSource(source.Kind[client.Object](watched, &admissionregistrationv1.MutatingWebhookConfiguration{}, enqueue)).
		Complete(r)
}

// concernsWebhook skips the frequent updates of a status that only count units.
func concernsWebhook(update event.UpdateEvent) bool {
	before, after := update.ObjectOld.(*rules.ShardRules), update.ObjectNew.(*rules.ShardRules)
	condition := meta.FindStatusCondition(after.Status.Conditions, rules.ConditionInjecting)
	return before.UID != after.UID || before.Generation != after.Generation || !slices.Equal(before.Finalizers, after.Finalizers) ||
		(before.Status.PendingEdit == nil) != (after.Status.PendingEdit == nil) ||
		!equality.Semantic.DeepEqual(meta.FindStatusCondition(before.Status.Conditions, rules.ConditionInjecting), condition) ||
		condition != nil && condition.Status != metav1.ConditionTrue
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var list rules.ShardRulesList
	if err := r.client.List(ctx, &list); err != nil {
		return reconcile.Result{}, err
	}
	var errs []error
	for i := range list.Items {
		if object := &list.Items[i]; len(object.Spec.Pods) > 0 && object.DeletionTimestamp == nil {
			errs = append(errs, r.editFinalizers(ctx, object, controllerutil.AddFinalizer))
		}
	}
	hooks, writeErr := r.keepConfiguration(ctx, list.Items)
	for i := range list.Items {
		errs = append(errs, r.report(ctx, &list.Items[i], hooks, writeErr))
	}

	errs = slices.DeleteFunc(append(errs, writeErr), func(err error) bool { return err == nil })
	switch {
	case len(errs) == 0:
		return reconcile.Result{RequeueAfter: time.Hour}, nil // for the certificate
	case !slices.ContainsFunc(errs, func(err error) bool { return !apierrors.IsConflict(err) }):
		return reconcile.Result{RequeueAfter: 50 * time.Millisecond}, nil // Others write the status often, so this is no error.
	}
	return reconcile.Result{}, errors.Join(errs...)
}

// keepConfiguration writes the MutatingWebhookConfiguration, and returns its hooks by the name of their ShardRules.
func (r *reconciler) keepConfiguration(ctx context.Context, all []rules.ShardRules) (map[string][]hook, error) {
	bundle, err := r.keepCertificate(ctx)
	if err != nil {
		return nil, fmt.Errorf("writing Secret %s/%s: %w", r.options.SystemNamespace, secretName, err)
	}
	stored := &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: rules.WebhookConfiguration}}
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(stored), stored); client.IgnoreNotFound(err) != nil {
		return nil, err
	}

	// Hooks stay unless their ShardRules says otherwise. So they also stay, and refuse Pods, if it has vanished.
	byRules := map[string][]hook{}
	for _, h := range stored.Webhooks {
		name := sidecar.RulesOfHook(h.Name)
		byRules[name] = append(byRules[name], h)
	}
	for i := range all {
		object := &all[i]
		switch spec, err := usableSpec(object); {
		case releasesPods(object):
			delete(byRules, object.Name)
		case err != nil:
		case spec == &object.Spec, len(byRules[object.Name]) == 0:
			// The last valid spec in the status may be older than the stored hooks, so it only replaces lost ones.
			byRules[object.Name] = hooksFor(object.Name, spec, r.options.SystemNamespace)
		}
	}
	var wanted []hook
	for _, name := range slices.Sorted(maps.Keys(byRules)) {
		for _, h := range byRules[name] {
			h.ClientConfig = r.options.clientConfig(name, bundle)
			wanted = append(wanted, h)
		}
	}

	switch {
	case len(wanted) == 0 && stored.ResourceVersion != "":
		err = client.IgnoreNotFound(r.client.Delete(ctx, stored, client.Preconditions{ResourceVersion: &stored.ResourceVersion}))
	case !equality.Semantic.DeepEqual(stored.Webhooks, wanted):
		err = r.write(ctx, stored, func() {
			stored.Webhooks = wanted
			// AKS would otherwise add to the namespace selectors, again after each write.
			metav1.SetMetaDataAnnotation(&stored.ObjectMeta, "admissions.enforcer/disabled", "true")
		})
	}
	if err != nil {
		return nil, fmt.Errorf("writing MutatingWebhookConfiguration %s: %w", stored.Name, err)
	}
	return byRules, nil
}

// write stores an edit of an object that was read or found missing. It creates the object with a server-side apply,
// because RBAC can grant that for one name, which it cannot do for a plain create.
func (r *reconciler) write(ctx context.Context, object client.Object, edit func()) error {
	if object.GetResourceVersion() == "" {
		kind, err := r.client.GroupVersionKindFor(object)
		if err != nil {
			return err
		}
		empty := &unstructured.Unstructured{}
		empty.SetGroupVersionKind(kind)
		empty.SetNamespace(object.GetNamespace())
		empty.SetName(object.GetName())
		if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(empty), client.FieldOwner(rules.ControllerName)); err != nil {
			return err
		}
		object.SetResourceVersion(empty.GetResourceVersion())
	}
	edit()
	return r.client.Update(ctx, object)
}
