package podwebhook

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"shardgate.dev/shardgate/rules"
)

// finalizer keeps a deleted ShardRules until its hooks have been removed, because the handler needs it to place Pods.
const finalizer = "shardgate.dev/pods"

// report sets the condition of a ShardRules. If the webhook has nothing more to do with it, report removes the
// condition and the finalizer.
func (r *reconciler) report(ctx context.Context, object *rules.ShardRules, hooks map[string][]hook, writeErr error) error {
	var changed bool
	finished := len(object.Spec.Pods) == 0 && len(hooks[object.Name]) == 0
	switch {
	case apierrors.IsConflict(writeErr), finished && writeErr != nil:
		return nil // The next run will know more.
	case finished:
		changed = meta.RemoveStatusCondition(&object.Status.Conditions, rules.ConditionInjecting)
	default:
		changed = meta.SetStatusCondition(&object.Status.Conditions, injectingCondition(object, writeErr))
	}
	if changed {
		if err := r.client.Status().Update(ctx, object); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if finished {
		return r.editFinalizers(ctx, object, controllerutil.RemoveFinalizer)
	}
	return nil
}

func injectingCondition(object *rules.ShardRules, writeErr error) metav1.Condition {
	condition := metav1.Condition{Type: rules.ConditionInjecting, Status: metav1.ConditionFalse, ObservedGeneration: object.Generation}
	switch _, invalid := object.Spec.Compile(); {
	case writeErr != nil:
		condition.Reason, condition.Message = "WriteFailed", writeErr.Error()
	case len(object.Spec.Pods) == 0:
		condition.Reason, condition.Message = "PodsRemoved", errPodsRemoved(object.Name).Error()
	case invalid != nil:
		condition.Reason, condition.Message = "Invalid", "the webhook follows the last valid spec, if there was one: "+invalid.Error()
	case podsAwaitApproval(object):
		condition.Reason, condition.Message = "AwaitingApproval", "the webhook follows the spec in force, and spec.pods waits with an edit: see the condition Ready"
	default:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "Configured", "new Pods of spec.pods get a proxy"
	}
	return condition
}

// podsAwaitApproval says whether the webhook selects other Pods than a valid spec asks for.
func podsAwaitApproval(object *rules.ShardRules) bool {
	followed, err := usableSpec(object)
	return err == nil && !equality.Semantic.DeepEqual(followed.Pods, object.Spec.Pods)
}

func (r *reconciler) editFinalizers(ctx context.Context, object *rules.ShardRules, edit func(client.Object, string) bool) error {
	edited := object.DeepCopy()
	if !edit(edited, finalizer) {
		return nil
	}
	if err := r.client.Patch(ctx, edited, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})); err != nil {
		return client.IgnoreNotFound(err)
	}
	*object = *edited
	return nil
}
