package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// Cancel plans to return the units to the copy. If the operator's own workloads are as they were before the upgrade,
// it also plans to give them their shard back and to delete the copy. Otherwise the user rolls them back and runs it again.
// With acceptChanges, the old image is enough to count as rolled back.
func (c Cluster) Cancel(ctx context.Context, name string, acceptChanges bool) (*Plan, error) {
	r, err := c.readAdopted(ctx, name, commandCancel, commandBegin)
	if err != nil {
		return nil, err
	}
	if r.To == "" {
		return nil, r.errNoUpgrade()
	}
	copies, err := c.copies(ctx, name)
	if err != nil {
		return nil, err
	}
	if r.lacksCopy(copies) {
		return nil, fmt.Errorf("the copy of the old version has been deleted, so the units have nothing to go back to: run `shardgate upgrade begin %s` to make it again", name)
	}
	plan := newPlan(commandCancel, r)
	if err := c.planReturn(ctx, plan, r); err != nil {
		return nil, err
	}
	originals, changed, err := c.checkRolledBack(ctx, r, acceptChanges)
	if remedy, pending := errors.AsType[notRolledBackError](err); pending {
		plan.Outcome = fmt.Sprintf("The copy has every unit. Next, %s.", remedy)
		plan.beforePrinting = []action{func(context.Context) error {
			return fmt.Errorf("cancel the upgrade without --print first, and %w", remedy)
		}}
		return plan, nil
	} else if err != nil {
		return nil, err
	}
	// The units can take minutes to return, and the user's tool may try the upgrade again meanwhile.
	stillRolledBack := func(ctx context.Context) error {
		_, changedNow, err := c.checkRolledBack(ctx, r, acceptChanges)
		if err == nil && changedNow && !changed {
			return errors.New("the operator has changed since the plan was made")
		}
		return err
	}
	return plan, c.planHandBack(ctx, plan, r, originals, copies, changed, stillRolledBack)
}

// lacksCopy says whether a copy has gone although its shard still needs it. Once the shard has its images back, it does not.
func (r *recordedRules) lacksCopy(copies workloads) bool {
	return r.Unfinished == "" && len(copies) < r.Copies && len(r.shard(r.From).Images.List()) == 0
}

// notRolledBackError says what the user must do before the operator can have its shard back.
type notRolledBackError string

func (e notRolledBackError) Error() string { return string(e) }

// checkRolledBack returns the operator's own workloads if they may have the old shard back, and whether they differ from their copies.
func (c Cluster) checkRolledBack(ctx context.Context, r *recordedRules, acceptChanges bool) (_ workloads, changed bool, _ error) {
	again := fmt.Sprintf("run `shardgate upgrade cancel %s` again", r.Name)
	originals, err := c.originals(ctx, r)
	if err != nil { // The units must go back even if the upgrade has left the operator's own workloads in ruins.
		return nil, false, notRolledBackError(fmt.Sprintf("mend this and %s: %v", again, err))
	}
	if slices.ContainsFunc(originals, func(w workload) bool { return !w.hasImage(r.Images) }) {
		return nil, false, notRolledBackError("roll the operator back, as with `helm rollback`, then " + again)
	}
	copies, err := c.copies(ctx, r.Name)
	if err != nil || len(copies) == 0 {
		return originals, false, err
	}
	found, err := c.changesSinceBegin(ctx, r, originals, copies)
	if changed = len(found.all()) > 0; changed && !acceptChanges && r.Unfinished != commandCancel {
		return nil, false, notRolledBackError(fmt.Sprintf("roll back the Pod template and the configuration of %s and %s, "+
			"or add --accept-changes to give it every unit as it is", found.all(), again))
	}
	return originals, changed, err
}

// planReturn adds the step that empties the new shard.
func (c Cluster) planReturn(ctx context.Context, plan *Plan, r *recordedRules) error {
	rollouts, err := c.rolloutsOf(ctx, r.Name)
	if err != nil {
		return err
	}
	redirect := func(r *recordedRules) { r.redirect(r.To, r.From) }
	if !equality.Semantic.DeepEqual(r.after(redirect).Spec, r.Spec) {
		plan.step(fmt.Sprintf("Make the rules that name shard %s name shard %s, which moves their units at once", r.To, r.From), c.editRules(r.Name, redirect))
	}
	var pinned []string
	for _, pin := range r.Spec.Pins {
		if pin.Shard == r.To {
			pinned = append(pinned, pin.Root().String())
		}
	}
	if len(pinned) > 0 {
		plan.step(fmt.Sprintf("Remove the pins to shard %s", r.To), c.editRules(r.Name, func(r *recordedRules) { r.unpinFrom(r.To) })).Objects = pinned
	}
	maxInFlight := int32(0)
	for _, existing := range rollouts {
		maxInFlight = max(maxInFlight, existing.Spec.MaxInFlight)
	}
	plan.obsolete = rolloutNames(rollouts)
	plan.step(fmt.Sprintf("Return the units of shard %s to the copy in shard %s, and delete the rollout", r.To, r.From),
		c.returnUnits(r, maxInFlight), c.deleteRollouts(r.Name), c.editRules(r.Name, widenImages))
	return nil
}

// widenImages lets the empty new shard admit a rollback, or a mended version.
func widenImages(r *recordedRules) {
	if r.Admitted != nil {
		r.shard(r.To).Images, r.Admitted = new(r.Admitted), nil
	}
}

// returnUnits aborts the rollouts, which returns their units a few at a time and does not wait for health.
//
// A completed rollout cannot be aborted, and one in the other direction would pass over the unhealthy units that are
// the reason to go back. So a completed rollout is removed, which leaves its units where they are. A new one
// between the same shards takes them over, and can be aborted.
func (c Cluster) returnUnits(r *recordedRules, maxInFlight int32) action {
	return func(ctx context.Context) error {
		rollouts, err := c.rolloutsOf(ctx, r.Name)
		if err != nil {
			return err
		}
		leads, err := c.unitsIn(ctx, r.Name, r.To)
		if err != nil {
			return err
		}
		var waiting error
		for _, existing := range rollouts {
			if existing.Status.Phase == rules.PhaseAborted && len(existing.Spec.Skip) == 0 || existing.Status.Retired {
				continue
			}
			if err := c.abort(ctx, &existing, len(leads) > 0); client.IgnoreNotFound(err) != nil {
				return err
			}
			waiting = waitingFor("rollout %s to return its units (%s)", existing.Name, rollout.Message(&existing))
		}
		switch {
		case waiting != nil || len(leads) == 0:
			return waiting
		case len(rollouts) == 0:
			if err := c.Create(ctx, &rules.ShardRollout{ObjectMeta: metav1.ObjectMeta{Name: r.Name}, Spec: rules.ShardRolloutSpec{
				ShardRules: r.Name, From: r.From, To: r.To, Steps: []rules.Step{{Percent: 100}}, MaxInFlight: maxInFlight, Paused: true,
			}}); err != nil {
				return err
			}
		}
		return waitingFor("shard %s to give up %s (if that lasts, `shardgate explain` says why)", r.To, rollout.DescribeUnits(leads))
	}
}

// abort takes one rollout a step toward its end.
func (c Cluster) abort(ctx context.Context, existing *rules.ShardRollout, hasUnits bool) error {
	next := existing.DeepCopy()
	switch completed := existing.Status.Phase == rules.PhaseCompleted; {
	case completed && existing.DeletionTimestamp == nil:
		return c.deleteExactly(ctx, existing)
	case completed:
		controllerutil.RemoveFinalizer(next, rules.RolloutFinalizer)
	case len(existing.Spec.Skip) > 0: // An abort leaves a skipped unit where it is. The skip is removed with the abort, so that none moves on.
		next.Spec.Abort, next.Spec.Skip = true, nil
	case existing.Spec.Abort, existing.Status.Sequence == 0 && existing.Spec.Paused && hasUnits:
		return nil // One that is aborted before it has started takes no unit over.
	default:
		next.Spec.Abort = true
	}
	return c.Patch(ctx, next, client.MergeFromWithOptions(existing, client.MergeFromWithOptimisticLock{}))
}

// planHandBack adds the steps that undo `upgrade begin`.
func (c Cluster) planHandBack(ctx context.Context, plan *Plan, r *recordedRules, originals, copies workloads, changed bool, stillRolledBack action) error {
	name, from, to := r.Name, r.From, r.To
	restoreImages := func(r *recordedRules) { r.shard(from).Images, r.shard(to).Images = new(r.Images), nil }
	dropShard := func(r *recordedRules) {
		r.redirect(to, from)
		r.dropShard(to)
	}
	cancelled := r.after(restoreImages, dropShard)
	roles, err := c.grantObjects(ctx, cancelled, originals)
	if err != nil {
		return err
	}
	support, frozen, err := c.copyObjects(ctx, name)
	if err != nil {
		return err
	}
	copiesElect, err := c.elect(ctx, name, copies, from)
	if err != nil {
		return err
	}
	// A changed configuration may have turned the election off.
	overlap := copiesElect && !changed
	returned, err := c.anyPodIn(ctx, originals, from)
	if err != nil {
		return err
	}

	plan.beforePrinting = []action{c.awaitEmpty(name, to), c.dryRun().awaitRolledOut(r)}
	plan.trials = []action{c.try(roles), c.dryRun().editRules(name, restoreImages, dropShard)}
	// A Pod of the new configuration could have the old image, and would then be placed in the old shard.
	plan.step("Wait until the rollback has replaced the operator's own Pods", c.put(roles), c.awaitRolledOut(r), stillRolledBack, c.editRules(name, markUnfinished(commandCancel)))
	if !overlap {
		plan.step("Stop the copy first, since no leader lease is known to keep it and the operator's own Pods from working together", c.stopCopy(name))
		if !returned && len(r.shard(from).Images.List()) == 0 {
			plan.finally(c.awaitNoProxy(name, from))
		}
	}
	plan.step(fmt.Sprintf("Delete the operator's own Pods, so that they come back in shard %s", from),
		c.editRules(name, restoreImages), c.awaitPlacement(name, originals, from), c.changeShard(originals, to, from))
	if overlap {
		plan.finally(c.awaitCandidates(name, originals, from))
	}
	plan.step("Delete the copy", c.stopCopy(name), c.deleteAll(support)).Objects = namesOf(slices.Concat(frozen, support))
	plan.step(fmt.Sprintf("Remove shard %s", to), c.awaitNoProxy(name, to), c.deleteRenamedLeases(r, to), c.deleteBreakers(name, rules.Shard{Name: to}), c.editRules(name, dropShard))
	plan.step("Wait until the operator works on the units", c.awaitOperator(name, originals, from), c.awaitWritable(name))
	plan.finally(c.editRules(name, endUpgrade))
	plan.Outcome = fmt.Sprintf("The upgrade is cancelled, and the operator has every unit again, in shard %s.", from)

	plan.obsolete = slices.Concat(plan.obsolete, namesOf(frozen), namesOf(support))
	plan.manifests, err = c.manifestsOf(cancelled.ShardRules)
	plan.manifests = append(roles, plan.manifests...)
	return err
}
