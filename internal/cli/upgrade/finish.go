package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// Finish plans to make the new version's shard the only one, and to delete the copy and the rollout. It moves no unit.
func (c Cluster) Finish(ctx context.Context, name string) (*Plan, error) {
	r, err := c.readAdopted(ctx, name, commandFinish)
	if err != nil {
		return nil, err
	}
	if r.To == "" {
		return nil, r.errNoUpgrade()
	}
	from, to := r.From, r.To
	rollouts, err := c.rolloutsOf(ctx, name)
	if err != nil {
		return nil, err
	}
	originals, err := c.originals(ctx, r)
	if err != nil {
		return nil, err
	}
	if r.Unfinished == "" {
		if err := c.checkNoneSetAside(ctx, r, rollouts); err != nil {
			return nil, err
		}
		if err := c.checkBreaker(ctx, r); err != nil {
			return nil, err
		}
		if err := c.checkRolledOver(ctx, r, rollouts, originals); err != nil {
			return nil, err
		}
	}
	images, err := originals.imageGlobs()
	if err != nil {
		return nil, err
	}
	support, frozen, err := c.copyObjects(ctx, name)
	if err != nil {
		return nil, err
	}
	promote := func(r *recordedRules) {
		r.redirect(from, to)
		// Only once, so that a repeated run does not let in a further upgrade that was made meanwhile.
		if r.Unfinished == "" {
			r.shard(to).Images = &images
		}
		r.Unfinished = commandFinish
	}
	dropShard := func(r *recordedRules) { r.dropShard(from) }
	finished := r.after(promote, dropShard)
	roles, err := c.grantObjects(ctx, finished, originals)
	if err != nil {
		return nil, err
	}

	plan := newPlan(commandFinish, r)
	plan.trials = []action{c.try(roles), c.dryRun().editRules(name, promote, dropShard)}
	plan.step(fmt.Sprintf("Make %s the default shard, for Pods with the image %s only", to, strings.Join(finished.shard(to).Images.List(), " or ")),
		c.editRules(name, promote),
		c.awaitRules(name, "the default shard to change", func(r *recordedRules) bool { return isConfigured(r) && r.Status.Configuration.DefaultShard == to }))
	if len(rollouts) > 0 {
		plan.step("Delete the rollout, which moves nothing now that the rules agree with it", c.deleteRollouts(name)).Objects = rolloutNames(rollouts)
	}
	plan.step("Delete the copy", c.awaitEmpty(name, from), c.stopCopy(name), c.awaitNoProxy(name, from), c.deleteAll(support)).Objects = namesOf(slices.Concat(frozen, support))
	plan.step(fmt.Sprintf("Remove shard %s", from), c.deleteRenamedLeases(r, from), c.deleteBreakers(name, rules.Shard{Name: from}), c.put(roles), c.editRules(name, dropShard), c.awaitWritable(name))
	plan.finally(c.editRules(name, endUpgrade))
	plan.Outcome = fmt.Sprintf("The upgrade is finished, and shard %s has every unit.", to)

	plan.obsolete = slices.Concat(rolloutNames(rollouts), namesOf(frozen), namesOf(support))
	plan.manifests, err = c.manifestsOf(finished.ShardRules)
	plan.manifests = append(roles, plan.manifests...)
	return plan, err
}

func endUpgrade(r *recordedRules) { r.record = record{} }

// checkRolledOver refuses to delete the old version while a unit needs it, or may yet have to go back to it.
func (c Cluster) checkRolledOver(ctx context.Context, r *recordedRules, rollouts []rules.ShardRollout, originals workloads) error {
	leads, err := c.unitsIn(ctx, r.Name, r.From)
	if err != nil {
		return err
	}
	cancel := fmt.Sprintf("`shardgate upgrade cancel %s`", r.Name)
	active := slices.IndexFunc(rollouts, func(other rules.ShardRollout) bool { return !other.Status.Phase.Final() && !other.Status.Retired })
	completed := slices.IndexFunc(rollouts, func(other rules.ShardRollout) bool { return other.Status.Phase == rules.PhaseCompleted })
	switch {
	case len(leads) > 0 && active >= 0:
		return fmt.Errorf("the old shard %s still has %s: wait with `shardgate rollout status %s --wait`, or give up with %s", r.From, rollout.DescribeUnits(leads), rollouts[active].Name, cancel)
	case len(leads) > 0 && completed >= 0 && len(rollouts[completed].Status.PassedOver) > 0:
		return fmt.Errorf("the old shard %s still has %s: see why with `shardgate rollout status %s`, or give up with %s", r.From, rollout.DescribeUnits(leads), rollouts[completed].Name, cancel)
	case len(leads) > 0:
		return fmt.Errorf("the old shard %s still has %s: move them with `shardgate rollout start %s`, or give up with %s", r.From, rollout.DescribeUnits(leads), r.Name, cancel)
	case active >= 0:
		return fmt.Errorf("rollout %s has not completed (%s): wait with `shardgate rollout status %[1]s --wait`, or give up with %[3]s", rollouts[active].Name, rollout.Message(&rollouts[active]), cancel)
	}
	for _, w := range originals {
		if !w.rolledOut {
			return fmt.Errorf("%s is still replacing its Pods: wait with `kubectl rollout status`, then run this again", w)
		}
	}
	if err := c.awaitOperator(r.Name, originals, r.To)(ctx); err != nil {
		return fmt.Errorf("the new version is not working (%w): mend it, or give up with %s", err, cancel)
	}
	return nil
}
