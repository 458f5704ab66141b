package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/rules"
)

// BeginOptions adjust the new shard and the copy.
type BeginOptions struct {
	// Images are globs for the new version's images. By default any image is the new version.
	Images []string
	// Shard names the new shard.
	Shard string
	// FreezeSecrets names the Secrets that are copied, and not shared.
	FreezeSecrets []string
	// KeepServiceAccount runs the copy as the original's service account.
	KeepServiceAccount bool
	// UseCurrentConfig accepts ConfigMaps that an upgrade may have changed already.
	UseCurrentConfig bool
}

// Begin plans to hand the operator's shard to a frozen copy, and to move the operator's own Pods to a new, empty shard.
func (c Cluster) Begin(ctx context.Context, name string, options BeginOptions) (*Plan, error) {
	r, err := c.readAdopted(ctx, name, commandBegin)
	if err != nil {
		return nil, err
	}
	originals, err := c.originals(ctx, r)
	if err != nil {
		return nil, err
	}
	existing, err := c.copies(ctx, name)
	if err != nil {
		return nil, err
	}
	upgrade, err := newRecord(r, originals, existing, options)
	if err != nil {
		return nil, err
	}
	from, to := upgrade.From, upgrade.To
	record := func(r *recordedRules) { r.record = upgrade }
	// The old shard loses its images, so that a change of configuration alone also lands in the new shard.
	// The new shard gets them, so that the operator's own Pods can run until they are upgraded.
	addShard := func(r *recordedRules) {
		images := rules.ImageGlobs{"*"}
		if len(options.Images) > 0 {
			images = slices.Concat(options.Images, upgrade.Images)
		}
		if r.shard(to).Name == "" {
			r.addShard(to, images)
			// The version that nobody has tried yet is the one that needs a breaker most.
			r.shard(to).Limits = r.shard(from).Limits.DeepCopy()
		}
		r.shard(from).Images = nil
	}
	begun := r.after(record, addShard)
	if _, err := begun.Spec.Compile(); err != nil {
		return nil, err
	}
	plan := newPlan(commandBegin, r)
	switch {
	case r.To == "":
		if err := c.checkNoRollout(ctx, name); err != nil {
			return nil, err
		}
	case r.lacksCopy(existing) && !options.UseCurrentConfig:
		return nil, errors.New("the copy has been deleted, and the operator may have changed since it was made: if the operator's ConfigMaps, and its last Pod template " +
			"with the old image, are as the old version needs them, pass --use-current-config to copy those. Otherwise roll the operator back first")
	case r.Unfinished == "" && !r.lacksCopy(existing):
		plan.repeated = fmt.Errorf("an upgrade of %s has already begun: upgrade the operator and run `shardgate rollout start %[1]s`, "+
			"or end this upgrade with `shardgate upgrade finish %[1]s` or `shardgate upgrade cancel %[1]s`", name)
	}
	if err := c.checkAllProxied(ctx, r, originals); err != nil {
		return nil, err
	}
	copies, objects, err := c.planCopies(ctx, plan, begun, originals, existing, options)
	if err != nil {
		return nil, err
	}
	roles, err := c.grantObjects(ctx, begun, originals)
	if err != nil {
		return nil, err
	}
	originalsElect, err := c.elect(ctx, name, originals, from)
	if err != nil {
		return nil, err
	}
	started := slices.ContainsFunc(existing, func(w workload) bool { return w.replicas > 0 })
	admitted := slices.DeleteFunc(slices.Clone(originals), func(w workload) bool { return !w.hasImage(begun.shard(to).Images.List()) })

	plan.trials = []action{c.try(objects), c.try(roles), c.dryRun().editRules(name, record, addShard)}
	plan.step(fmt.Sprintf("Make a frozen copy of %s", originals), c.editRules(name, record), c.put(objects)).Objects = namesOf(objects)
	plan.step(fmt.Sprintf("Add shard %s, for the operator's own Pods from now on", to),
		c.put(roles), c.editRules(name, addShard), c.awaitPlacement(name, admitted, to), c.awaitPlacement(name, copies, from))
	if originalsElect {
		plan.step(fmt.Sprintf("Start the copy in shard %s, as a candidate for the leader lease", from), c.startCopy(originals, copies), c.awaitCandidates(name, copies, from))
	}
	// A workload that is upgraded already has had its Pods refused, and its controller may be slow to try again.
	unchanged := slices.DeleteFunc(slices.Clone(admitted), func(w workload) bool { return !w.hasImage(upgrade.Images) })
	plan.step(fmt.Sprintf("Delete the operator's own Pods, so that they come back in shard %s with no units", to),
		c.leaveShard(originals, from), c.changeShard(unchanged, from, to))
	if !originalsElect {
		if !started {
			plan.finally(c.awaitNoProxy(name, from), c.editRules(name, endAdoption))
		}
		plan.step(fmt.Sprintf("Start the copy in shard %s, now that it cannot run beside them", from), c.startCopy(originals, copies))
	}
	plan.step("Wait until the copy works on the units", c.awaitOperator(name, copies, from), c.awaitWritable(name))
	plan.finally(c.editRules(name, markUnfinished("")))
	plan.Outcome = fmt.Sprintf("The copy has every unit. Upgrade the operator as you always do, then run `shardgate rollout start %s`.", name)

	if !originalsElect && !started {
		plan.note("no leader election was seen, so the units have no operator between the end of the old Pods and the start of the copy. " +
			"For the same reason --print gives the copy no replicas until this command has run")
	}
	if plan.manifests, err = c.manifestsOf(begun.ShardRules); err != nil {
		return nil, err
	}
	plan.manifests = slices.Concat(roles, plan.manifests, withReplicas(objects, originals, copies, originalsElect))
	return plan, nil
}

// endAdoption stops the controller from waiting for a leader lease that the operator never takes, as when its election
// is turned off. No unit could move otherwise. The shard has no Pod at this point, so its leases may change their names.
func endAdoption(r *recordedRules) {
	if adoption := r.Status.Adoption; adoption != nil && !adoption.Complete {
		r.shard(r.From).KeepLeases = false
	}
}

// newRecord names the two shards.
func newRecord(r *recordedRules, originals, existing workloads, options BeginOptions) (record, error) {
	if r.To != "" {
		return r.after(markUnfinished(commandBegin)).record, nil
	}
	from := r.Spec.DefaultShard
	upgrade := record{Unfinished: commandBegin, From: from, To: options.Shard, Copies: len(originals), Images: r.shard(from).Images.List()}
	others := slices.DeleteFunc(slices.Clone(r.Spec.Shards), func(shard rules.Shard) bool { return shard.Name == from })
	switch {
	case len(others) == 1 && len(existing) > 0 && len(upgrade.Images) == 0:
		// The manifests of --print have been applied.
		var copies workloads
		for _, w := range originals {
			if frozen, copied := existing.copyOf(w, from); copied {
				frozen.entry = w.entry
				copies = append(copies, frozen)
			}
		}
		var err error
		upgrade.To = others[0].Name
		upgrade.Images, err = copies.imageGlobs()
		return upgrade, err
	case len(others) > 0:
		return record{}, fmt.Errorf("ShardRules %s has shard %s besides %s, and an upgrade starts from one shard: take the others out, or write the upgrade by hand", r.Name, others[0].Name, from)
	case options.Shard == from:
		return record{}, fmt.Errorf("--shard %s is the shard that the operator has now: choose another name", from)
	}
	if upgrade.To == "" && len(options.Images) > 0 {
		if named := shardNameOf(options.Images[0]); named != from {
			upgrade.To = named
		}
	}
	upgrade.To = cmp.Or(upgrade.To, nextShardName(from))
	return upgrade, originals.checkScaledUp()
}

// checkNoRollout refuses a rollout that is left from an earlier upgrade. It would start by itself once its shards exist again.
func (c Cluster) checkNoRollout(ctx context.Context, rulesName string) error {
	rollouts, err := c.rolloutsOf(ctx, rulesName)
	for _, left := range rollouts {
		if !left.Status.Retired {
			return fmt.Errorf("rollout %s is left from earlier, and could move units as soon as the upgrade begins: "+
				"take it out of Git, or run `kubectl delete shardrollout %[1]s`", left.Name)
		}
	}
	return err
}

// checkAllProxied refuses an operator of which some Pod could still write every unit.
func (c Cluster) checkAllProxied(ctx context.Context, r *recordedRules, originals workloads) error {
	if unproxied, err := c.anyPodIn(ctx, originals, ""); err != nil {
		return err
	} else if unproxied {
		return fmt.Errorf("a Pod of %s has no proxy: run `shardgate adopt` for it, with --name %s", originals, r.Name)
	}
	_, err := c.leaders(ctx, &r.Spec, originals)
	return err
}

// planCopies returns a copy for each original, in the same order, and all the objects that make them up.
// A copy that exists is never made again, because the original may have been upgraded since.
func (c Cluster) planCopies(ctx context.Context, plan *Plan, begun *recordedRules, originals, existing workloads, options BeginOptions) (workloads, []*unstructured.Unstructured, error) {
	k := &copier{Cluster: c, BeginOptions: options, rules: begun, originals: slices.Clone(originals), plan: plan}
	support, frozen, err := c.copyObjects(ctx, begun.Name)
	if err != nil {
		return nil, nil, err
	}
	if len(frozen) > 0 {
		for _, object := range slices.Concat(support, frozen) {
			if err := k.add(object); err != nil {
				return nil, nil, err
			}
		}
	}
	if plan.repeated != nil {
		return nil, k.objects, nil
	}
	if k.access, err = c.readAccess(ctx, &begun.Spec); err != nil {
		return nil, nil, err
	}
	var copies workloads
	var secrets []string
	for i, w := range originals {
		frozen, copied := existing.copyOf(w, begun.From)
		if !copied {
			if k.originals[i], err = k.runningVersion(ctx, w); err != nil {
				return nil, nil, err
			}
			if frozen, err = k.copyWorkload(ctx, k.originals[i]); err != nil {
				return nil, nil, fmt.Errorf("copying %s: %w", w, err)
			}
		}
		copies = append(copies, frozen)
		secrets = append(secrets, values(referencesOf(&k.originals[i].template.Spec).secrets)...)
	}
	for _, name := range options.FreezeSecrets {
		if !slices.Contains(secrets, name) {
			return nil, nil, fmt.Errorf("--freeze-secret %s: the operator's Pods use no such Secret, only these: %s", name, cmp.Or(strings.Join(distinct(secrets), ", "), "none"))
		}
		plan.note("the copy of Secret %s is never printed, so only this command can create it", name)
	}
	return copies, k.objects, nil
}

// runningVersion returns the workload as it was when it last had an image of the old shard.
func (k *copier) runningVersion(ctx context.Context, w workload) (workload, error) {
	image, err := w.image()
	if err != nil || w.hasImage(k.rules.Images) {
		return w, err
	}
	earlier, found, err := k.beforeUpgrade(ctx, w, k.rules.Images)
	if err != nil {
		return w, err
	}
	configMaps, err := k.configMapsOf(ctx, earlier)
	switch {
	case err != nil:
		return w, err
	case !found:
		return w, fmt.Errorf("%s has already been upgraded to %s, and Kubernetes has kept no earlier revision to copy: roll the operator back, then run this again", w, image)
	case len(configMaps) > 0 && !k.UseCurrentConfig:
		return w, fmt.Errorf("%s has already been upgraded to %s, which may have changed ConfigMap %s too, and the copy would apply that change to every unit: "+
			"roll the operator back and run this again, or pass --use-current-config if the old version's settings are still there", w, image, strings.Join(configMaps, ", "))
	}
	k.plan.note("%s has already been upgraded, so the copy has its earlier Pod template, with the ConfigMaps and roles as they are now. "+
		"Kubernetes can take minutes to retry a Pod that was refused, unless you run `kubectl rollout restart` on it", w)
	return earlier, nil
}

// withReplicas returns the objects with the copies scaled up, if they may run beside the originals.
func withReplicas(objects []*unstructured.Unstructured, originals, copies workloads, mayOverlap bool) []*unstructured.Unstructured {
	objects = slices.Clone(objects)
	for i, frozen := range copies {
		if at := slices.Index(namesOf(objects), frozen.String()); mayOverlap {
			objects[at] = objects[at].DeepCopy()
			_ = unstructured.SetNestedField(objects[at].Object, int64(originals[i].replicas), "spec", "replicas") // A workload's spec is a map.
		}
	}
	return objects
}
