// Package rollout implements the `shardgate rollout` commands that act on an existing ShardRollout, and reads the
// steps of a new one from flags. It only edits a rollout's spec and reads its status, so all that it does can also be
// done from Git. Start with Apply in actions.go, which makes one edit, and Follow, which waits for the result.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

// An Action edits a rollout's spec, depending on its status, and returns a message that says what it did.
type Action func(*rules.ShardRollout) (string, error)

// Strict makes a write fail if the CRD is of an earlier release, which would drop a field such as spec.skip without a word.
const Strict = client.FieldValidation(metav1.FieldValidationStrict)

var errStaleStatus = errors.New("the controller has not seen the latest spec: check that it is running")

// staleLimit is how long Apply waits for the controller to write a status for the latest spec.
const staleLimit = 30 * time.Second

// Apply reads a rollout, runs the action on it, and writes it back. It starts again if the rollout has changed meanwhile.
func Apply(ctx context.Context, c client.Client, name string, action Action) (*rules.ShardRollout, string, error) {
	for began := time.Now(); ; {
		before, err := Get(ctx, c, name)
		if err != nil {
			return nil, "", err
		}
		after := before.DeepCopy()
		done, err := action(after)
		if err == nil {
			err = c.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), Strict)
		}
		switch {
		case err == nil:
			after.TypeMeta = before.TypeMeta
			return after, done, nil
		case time.Since(began) < staleLimit && apierrors.IsConflict(err):
		case time.Since(began) < staleLimit && errors.Is(err, errStaleStatus) && pause.For(ctx, pollEvery):
		default:
			return nil, "", fmt.Errorf("rollout %s: %w", name, err)
		}
	}
}

// Get reads a rollout.
func Get(ctx context.Context, c client.Reader, name string) (*rules.ShardRollout, error) {
	rollout := &rules.ShardRollout{}
	if err := c.Get(ctx, client.ObjectKey{Name: name}, rollout); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: `kubectl get shardrollouts` lists them", err)
	} else if err != nil {
		return nil, err
	}
	rollout.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRollout"))
	return rollout, nil
}

// Promote opens the gate after the given step. With step 0 it takes the step that is waiting when the action first runs,
// and keeps to that step if Apply starts again, so that it never opens a later gate by accident.
func Promote(step int32) Action {
	named := step > 0
	return func(r *rules.ShardRollout) (string, error) {
		waiting := r.Status.Phase == rules.PhaseAwaitingPromotion
		if step == 0 && waiting {
			step = r.Status.Step
		}
		switch {
		case r.Spec.Abort || r.Status.Aborting || r.DeletionTimestamp != nil:
			return "", checkNotEnded(r)
		case step > 0 && step < r.Status.Step, step > 0 && step == r.Spec.Promote:
			return fmt.Sprintf("step %d was promoted already", step), nil
		case !statusIsCurrent(r):
			return "", errStaleStatus
		case waiting && step == r.Status.Step:
			r.Spec.Promote = step
			return fmt.Sprintf("step %d promoted", step), nil
		case named:
			return "", fmt.Errorf("step %d is not awaiting promotion (%s)", step, Message(r))
		default:
			return "", fmt.Errorf("no step is awaiting promotion (%s)", Message(r))
		}
	}
}

// Pause stops new moves.
func Pause(r *rules.ShardRollout) (string, error) {
	r.Spec.Paused = true
	return "paused", checkNotEnded(r)
}

// Resume ends a pause, whether it was asked for or came from a failure.
func Resume(r *rules.ShardRollout) (string, error) {
	r.Spec.Paused = false
	if r.Status.Failure != nil {
		r.Spec.Retry = r.Status.Failures
	}
	return "resumed", checkNotEnded(r)
}

// Retry starts a rollout again from step 1, after an abort or a failure.
func Retry(r *rules.ShardRollout) (string, error) {
	switch {
	case r.Status.Phase == rules.PhaseCompleted:
		return "", errors.New("it has completed" + deletionNote(r))
	case r.DeletionTimestamp != nil:
		return "", errors.New("it has stopped for good" + deletionNote(r))
	case r.Spec.Attempt > r.Status.Attempt && !r.Spec.Abort:
		return "a retry was asked for already", nil
	case !statusIsCurrent(r): // An abort that the controller has not seen would be called off.
		return "", errStaleStatus
	case !r.Status.Aborting && r.Status.Failure == nil:
		return "", fmt.Errorf("it has neither failed nor been aborted (%s): abort it first, or resume it if it is paused", Message(r))
	}
	r.Spec.Attempt = max(r.Spec.Attempt, r.Status.Attempt) + 1
	r.Spec.Abort, r.Spec.Paused, r.Spec.Promote = false, false, 0
	if r.Status.Aborting && !r.Status.Phase.Final() {
		return "starting again from step 1, once the abort has ended", nil
	}
	return "starting again from step 1", nil
}

// Abort moves the units back to the old shard.
func Abort(r *rules.ShardRollout) (string, error) {
	switch {
	case r.Status.Phase == rules.PhaseCompleted:
		return "", fmt.Errorf("it has completed: to go back, create a rollout from %s to %s%s", r.Spec.To, r.Spec.From, deletionNote(r))
	case r.Status.Phase == rules.PhaseAborted:
		return "it was aborted already" + deletionNote(r), nil
	case r.Status.Retired:
		return "", errors.New("the rules alone place its units by now, so there is nothing to return" + deletionNote(r))
	case r.DeletionTimestamp != nil && r.Status.Sequence == 0:
		return "", errors.New("it never started, so there is nothing to return" + deletionNote(r))
	}
	r.Spec.Abort = true
	return "aborting" + deletionNote(r), nil
}

// deletionNote returns a clause to append to a message, which says what the deletion of a rollout is waiting for.
// It is empty if the rollout is not being deleted.
func deletionNote(r *rules.ShardRollout) string {
	if r.DeletionTimestamp == nil {
		return ""
	}
	var holds []string
	for _, finalizer := range r.Finalizers {
		switch {
		case finalizer != rules.RolloutFinalizer:
			holds = append(holds, "the finalizer "+finalizer+" is removed")
		case r.Status.Retired:
			holds = append(holds, "no ShardAssignment names it")
		case r.Status.Phase.Final():
			holds = append(holds, fmt.Sprintf("ShardRules %s gives its units to %s", r.Spec.ShardRules, r.Spec.To))
		case r.Spec.Abort || r.Status.Aborting:
			holds = append(holds, "its units are back in "+r.Spec.From)
		default:
			holds = append(holds, fmt.Sprintf("it is aborted, or ShardRules %s gives its moved units to %s", r.Spec.ShardRules, r.Spec.To))
		}
	}
	return "; it is being deleted, which waits until " + strings.Join(holds, ", and until ")
}

// checkNotEnded returns an error if the rollout can no longer be promoted, paused or resumed.
func checkNotEnded(r *rules.ShardRollout) error {
	switch {
	case r.Status.Phase == rules.PhaseCompleted:
		return errors.New("it has completed" + deletionNote(r))
	case r.Spec.Abort || r.Status.Aborting:
		return fmt.Errorf("an abort cannot be called off: `shardgate rollout retry %s` starts again from step 1%s", r.Name, deletionNote(r))
	case r.DeletionTimestamp != nil:
		return errors.New("it has stopped for good" + deletionNote(r))
	}
	return nil
}

func statusIsCurrent(r *rules.ShardRollout) bool { return r.Status.ObservedGeneration >= r.Generation }

// Message says in one line where a rollout stands.
func Message(r *rules.ShardRollout) string {
	ready := meta.FindStatusCondition(r.Status.Conditions, rules.ConditionReady)
	if ready == nil || !statusIsCurrent(r) {
		return "Waiting for the controller to see the latest spec"
	}
	return ready.Message
}
