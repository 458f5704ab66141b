package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

// The inventory is polled, so that a changed root costs the same however many units there are.
const (
	busyPoll     = 200 * time.Millisecond
	idlePoll     = time.Second
	finishedPoll = 3 * time.Second
	// restFactor keeps the polling of a large fleet to a small part of one core.
	restFactor = 10
	// unjudgedGrace is how long there may be no snapshot, as after each edit of the rules, before the rollouts report it.
	unjudgedGrace = 5 * time.Second
)

var errStale = errors.New("the watch of ShardRollouts is behind")

// reconciler has one worker. A request names a ShardRules, and covers all of its rollouts.
type reconciler struct {
	Options
	client   client.Client
	live     client.Reader
	events   events.EventRecorder
	store    *store
	analyses *analyses
	metrics  *metrics
	// unjudged says since when each ShardRules has had no snapshot.
	unjudged      map[string]time.Time
	confirmations *confirmations
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	poll, err := r.reconcile(ctx, request.Name)
	r.metrics.setRollouts(request.Name, r.store.of(request.Name).rollouts)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || errors.Is(err, errStale) {
		return reconcile.Result{RequeueAfter: busyPoll}, nil
	}
	return reconcile.Result{RequeueAfter: poll}, err
}

// reconcile returns the time to the next poll, or 0 if none is needed.
func (r *reconciler) reconcile(ctx context.Context, rulesName string) (time.Duration, error) {
	began := time.Now()
	set, inv := r.store.of(rulesName), r.Inventories.Get(rulesName)
	if inv != nil && !inv.Roots.Evaluated(set.matchers()) {
		inv.Handlers.StatusChanged() // The reconciler of the ShardRules has the roots read for a new expression.
	}
	state, usable, err := r.observe(ctx, rulesName, inv)
	if err != nil {
		return 0, err
	} else if !usable {
		return busyPoll, nil
	}
	if state.Fleet != nil {
		inv.Units.MarkDirty(inventory.PriorityNormal, set.chain().Misplaced(state.Fleet)...)
	}
	rest := restFactor * time.Since(began)

	var poll time.Duration
	var errs []error
	state.Rollouts = set.rollouts
	r.analyses.forgetDeleted(rulesName, set.rollouts)
	if !slices.ContainsFunc(set.rollouts, func(r rules.ShardRollout) bool { return !r.Status.Phase.Final() }) {
		r.confirmations.forget(rulesName)
	}
	for i := range set.rollouts {
		current := &set.rollouts[i]
		state.Verdicts = r.analyses.verdicts(current)
		began = time.Now()
		next := rollout.Advance(current, state, began)
		rest += restFactor * time.Since(began)

		if next.Confirm {
			r.confirmations.start(ctx, rulesName)
		}
		wrote, err := r.apply(ctx, current, next, state)
		if wrote { // The state is out of date for the other rollouts. The store has asked for another reconcile.
			return busyPoll, err
		}
		errs = append(errs, err)
		if after := pollAfter(current, next); after > 0 && (poll == 0 || after < poll) {
			poll = after
		}
	}
	if err := errors.Join(errs...); err != nil || poll == 0 {
		return 0, err
	}
	return max(poll, rest), nil
}

func pollAfter(current *rules.ShardRollout, next rollout.Next) time.Duration {
	switch {
	case next.Status.Retired && slices.Contains(current.Finalizers, rules.RolloutFinalizer):
		return busyPoll
	case next.Status.Retired:
		return 0
	case next.Status.Phase.Final() && len(next.Status.InFlight) == 0:
		return finishedPoll
	case next.Status.Phase == rules.PhaseProgressing && (len(next.Status.InFlight)+len(next.Due) > 0 || next.Confirm):
		return busyPoll
	default:
		return idlePoll
	}
}

// observe returns the state of a ShardRules, whose inventory may be nil. The state is not usable while a snapshot may be about to come.
func (r *reconciler) observe(ctx context.Context, rulesName string, inv *inventory.Inventory) (state rollout.State, usable bool, err error) {
	// The confirmation is read first, because it holds only for snapshots that are taken after it.
	state.DefaultMode, state.Confirmation = r.DefaultMode, r.confirmations.latest(rulesName)
	if inv != nil {
		state.Fleet = inv.Snapshot()
	}
	if state.Fleet != nil {
		delete(r.unjudged, rulesName)
		return state, true, nil
	}
	var shardRules rules.ShardRules
	err = r.live.Get(ctx, client.ObjectKey{Name: rulesName}, &shardRules)
	if apierrors.IsNotFound(err) || (err == nil && shardRules.DeletionTimestamp != nil) {
		delete(r.unjudged, rulesName)
		state.RulesMissing = true
		return state, true, nil
	}
	if r.unjudged[rulesName].IsZero() {
		r.unjudged[rulesName] = time.Now()
	}
	return state, time.Since(r.unjudged[rulesName]) > unjudgedGrace, err
}

// apply makes at most one write.
func (r *reconciler) apply(ctx context.Context, current *rules.ShardRollout, next rollout.Next, state rollout.State) (wrote bool, err error) {
	hasFinalizer := slices.Contains(current.Finalizers, rules.RolloutFinalizer)
	deleting := current.DeletionTimestamp != nil
	switch {
	case deleting && !hasFinalizer && current.Status.Sequence == 0:
		return false, nil
	case !deleting && !hasFinalizer && next.Status.Sequence > 0 && !next.Status.Retired:
		return r.editMetadata(ctx, current, true)
	// The progress annotation is written before any further step, so that a backup is at most one write behind.
	case current.Status.Sequence > 0 && current.Annotations[rollout.ProgressAnnotation] != rollout.Progress(current):
		return r.editMetadata(ctx, current, hasFinalizer)
	// A retired rollout that is about to make another attempt needs its finalizer.
	case hasFinalizer && (deleting || next.Status.Retired) && rollout.CanRemoveFinalizer(current, state):
		if err := r.checkLatest(ctx, state.Rollouts); err != nil {
			return false, err
		}
		return r.editMetadata(ctx, current, false)
	case equality.Semantic.DeepEqual(current.Status, next.Status):
		r.analyses.sync(ctx, current, next)
		return false, nil
	}

	// The write is conditional on this rollout alone, and these decisions rest on the others too.
	if next.Status.Sequence != current.Status.Sequence || next.Status.Attempt != current.Status.Attempt ||
		next.Status.Failures != current.Status.Failures || next.Status.Retired != current.Status.Retired {
		if err := r.checkLatest(ctx, state.Rollouts); err != nil {
			return false, err
		}
	}
	updated := current.DeepCopy()
	updated.Status = next.Status
	if err := r.client.Status().Update(ctx, updated); err != nil {
		return false, fmt.Errorf("updating the status of ShardRollout %s: %w", current.Name, err)
	}
	r.store.wrote(updated)
	r.analyses.sync(ctx, updated, next)
	before := rollout.Recover(current) // What a restore has brought back does not happen a second time.
	r.metrics.count(before, updated)
	for _, event := range eventsBetween(&before.Status, &updated.Status) {
		r.events.Eventf(updated, nil, event.kind, event.reason, "Rollout", "%s", event.message)
		r.Log.Info("rollout changed", "rollout", updated.Name, "rules", updated.Spec.ShardRules, "reason", event.reason, "message", event.message)
	}
	return true, nil
}

// checkLatest fails unless these are the latest versions of all the rollouts of their ShardRules.
func (r *reconciler) checkLatest(ctx context.Context, rollouts []rules.ShardRollout) error {
	var list rules.ShardRolloutList
	if err := r.live.List(ctx, &list); err != nil {
		return fmt.Errorf("listing ShardRollouts: %w", err)
	}
	stored := slices.DeleteFunc(list.Items, func(other rules.ShardRollout) bool { return other.Spec.ShardRules != rollouts[0].Spec.ShardRules })
	unknown := func(other rules.ShardRollout) bool {
		return !slices.ContainsFunc(rollouts, func(known rules.ShardRollout) bool { return known.ResourceVersion == other.ResourceVersion })
	}
	if len(stored) != len(rollouts) || slices.ContainsFunc(stored, unknown) {
		return errStale
	}
	return nil
}

// editMetadata records the rollout's progress, and adds or removes its finalizer.
// It patches, because an update would rewrite the spec's durations and so show as drift.
func (r *reconciler) editMetadata(ctx context.Context, current *rules.ShardRollout, hasFinalizer bool) (wrote bool, err error) {
	updated := current.DeepCopy()
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, rollout.ProgressAnnotation, rollout.Progress(current))
	if hasFinalizer {
		controllerutil.AddFinalizer(updated, rules.RolloutFinalizer)
	} else {
		controllerutil.RemoveFinalizer(updated, rules.RolloutFinalizer)
	}
	if err := r.client.Patch(ctx, updated, client.MergeFromWithOptions(current, client.MergeFromWithOptimisticLock{})); err != nil {
		return false, fmt.Errorf("changing the metadata of ShardRollout %s: %w", current.Name, err)
	}
	r.store.wrote(updated)
	return true, nil
}
