package upgrade

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// Start plans the rollout from the copy's shard to the new version's. It fills in the spec's rules and shards.
// The rollout gets the name of the rules. The preview may be nil.
func (c Cluster) Start(ctx context.Context, name string, spec rules.ShardRolloutSpec, preview *result.Result) (*Plan, error) {
	r, err := c.readAdopted(ctx, name)
	if err != nil {
		return nil, err
	}
	if r.To == "" {
		return nil, r.errNoUpgrade()
	}
	spec.ShardRules, spec.From, spec.To = name, r.From, r.To
	plan := newPlan(commandStart, r)
	if preview != nil {
		if spec.Preview, plan.Notes, err = rollout.PackPreview(ctx, c, name, preview); err != nil {
			return nil, err
		}
	}
	wanted := &rules.ShardRollout{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	plan.Outcome = fmt.Sprintf("Rollout %s has started. Follow it with `shardgate rollout status %[1]s --wait`.", name)
	if plan.manifests, err = c.manifestsOf(wanted); err != nil {
		return nil, err
	}
	rollouts, err := c.rolloutsOf(ctx, name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(rollouts, func(other rules.ShardRollout) bool { return other.Status.Phase != rules.PhaseAborted }); i >= 0 {
		plan.step(fmt.Sprintf("Keep ShardRollout %s, which has these steps already", name))
		return plan, checkSameRollout(&rollouts[i], wanted)
	}

	originals, err := c.originals(ctx, r)
	if err != nil {
		return nil, err
	}
	changed, err := c.checkUpgraded(ctx, r, originals)
	if err != nil {
		return nil, err
	}
	if preview != nil && preview.Next != "" && !slices.ContainsFunc(originals, func(w workload) bool { image, _ := w.image(); return image == preview.Next }) {
		plan.note("the preview is of %s, which is not the image of %s: make sure that both are the same version", preview.Next, originals)
	}
	if err := c.checkNamespaceSteps(ctx, r, spec.Steps); err != nil {
		return nil, err
	}
	if r.Status.RoutesAdmission() {
		if err := plan.noteUnroutedWebhooks(r, originals, "Other Pods route theirs, so calls can fail for the units that move"); err != nil {
			return nil, err
		}
	}
	roles, err := c.grantObjects(ctx, r, originals)
	if err != nil {
		return nil, err
	}
	plan.beforePrinting = []action{c.dryRun().awaitRolledOut(r)}
	plan.trials = []action{c.try(roles)}

	plan.step("Bring the proxy's permissions into line with the new version's roles", c.put(roles))
	if len(rollouts) > 0 {
		plan.step("Delete the rollout that was aborted", c.deleteRollouts(name)).Objects = rolloutNames(rollouts)
	} else {
		plan.trials = append(plan.trials, c.dryRun().createRollout(wanted))
	}
	if len(changed.configuration) > 0 {
		restart, err := c.restartPods(ctx, changed.configuration)
		if err != nil {
			return nil, err
		}
		plan.step(fmt.Sprintf("Delete the Pods of %s, which may have started before its configuration changed", changed.configuration), restart)
	}
	plan.step(fmt.Sprintf("Wait until the new version, and no other, runs in shard %s", r.To), c.awaitNewVersion(r))
	plan.step(fmt.Sprintf("Let shard %s admit only that version's images, so that no other can take over its units", r.To), c.narrowImages(name))
	plan.step(fmt.Sprintf("Create ShardRollout %s, which moves the units from shard %s to shard %s", name, r.From, r.To), c.awaitNewVersion(r), c.createRollout(wanted))
	return plan, nil
}

// checkSameRollout lets the command be repeated, as by a pipeline that retries, but not with other steps.
func checkSameRollout(existing, wanted *rules.ShardRollout) error {
	spec := *existing.Spec.DeepCopy()
	spec.Promote, spec.Paused, spec.Retry, spec.Attempt, spec.Skip = 0, false, 0, 0, nil
	if spec.Preview != nil {
		spec.Preview.Allow, spec.Preview.AllowAll = nil, false
	}
	switch {
	case existing.Name == wanted.Name && existing.DeletionTimestamp == nil && equality.Semantic.DeepEqual(spec, wanted.Spec):
		return nil
	case existing.Status.Phase == rules.PhaseCompleted:
		return fmt.Errorf("rollout %s has completed: run `shardgate upgrade finish %s`", existing.Name, spec.ShardRules)
	}
	return fmt.Errorf("rollout %s has already started, with other settings: follow it with `shardgate rollout status %[1]s`, "+
		"change it with `kubectl edit shardrollout %[1]s`, or return its units with `shardgate upgrade cancel %s`", existing.Name, spec.ShardRules)
}

// checkUpgraded refuses to move units to what is still the old version.
func (c Cluster) checkUpgraded(ctx context.Context, r *recordedRules, originals workloads) (changes, error) {
	copies, err := c.copies(ctx, r.Name)
	if err != nil {
		return changes{}, err
	}
	changed, err := c.changesSinceBegin(ctx, r, originals, copies)
	if err != nil {
		return changes{}, err
	}
	if len(changed.all()) == 0 {
		return changes{}, fmt.Errorf("%s has not changed since `shardgate upgrade begin`, so the new version does not run yet: upgrade the operator first, as with `helm upgrade`", originals)
	}
	for _, w := range originals {
		image, err := w.image()
		if err != nil {
			return changes{}, err
		}
		if !r.shard(r.To).Images.Match(image) {
			return changes{}, fmt.Errorf("%s has the image %s, which shard %s does not take: run `shardgate upgrade cancel %s` if an earlier rollout has narrowed "+
				"that shard's images, or else add it to them with `kubectl edit shardrules %[4]s`", w, image, r.To, r.Name)
		}
	}
	return changed, originals.checkScaledUp()
}

// awaitNewVersion waits until the upgraded workloads alone run in the new shard. It checks again that they are
// upgraded, because the user's tool may roll back a version that does not start.
func (c Cluster) awaitNewVersion(r *recordedRules) action {
	return func(ctx context.Context) error {
		if err := c.awaitRolledOut(r)(ctx); err != nil {
			return err
		}
		latest, err := c.readRules(ctx, r.Name)
		if err != nil {
			return err
		}
		originals, err := c.originals(ctx, latest)
		if err != nil {
			return err
		}
		if _, err := c.checkUpgraded(ctx, latest, originals); err != nil {
			return err
		}
		return c.awaitOperator(r.Name, originals, r.To)(ctx)
	}
}

// narrowImages gives the new shard only the images that the operator's workloads have now.
func (c Cluster) narrowImages(name string) action {
	return func(ctx context.Context) error {
		r, err := c.readRules(ctx, name)
		if err != nil {
			return err
		}
		originals, err := c.originals(ctx, r)
		if err != nil {
			return err
		}
		images, err := originals.imageGlobs()
		if err != nil {
			return err
		}
		return c.editRules(name, func(r *recordedRules) {
			if r.Admitted == nil {
				r.Admitted = r.shard(r.To).Images.List()
			}
			r.shard(r.To).Images = &images
		})(ctx)
	}
}

// checkNamespaceSteps catches a mistyped namespace before the rollout would stop at it.
func (c Cluster) checkNamespaceSteps(ctx context.Context, r *recordedRules, steps []rules.Step) error {
	leads, err := c.unitsIn(ctx, r.Name, r.From)
	if err != nil {
		return err
	}
	for i, step := range steps {
		if step.Match == nil {
			continue
		}
		for _, glob := range step.Match.Namespaces {
			if !slices.ContainsFunc(leads, func(lead rules.RootReference) bool {
				matches, _ := path.Match(glob, lead.Namespace)
				return matches
			}) {
				return fmt.Errorf("step %d names namespace %s, where shard %s has no unit: correct --steps (`kubectl get shardassignments` lists the units)", i+1, glob, r.From)
			}
		}
	}
	return nil
}

// restartPods returns an action that deletes the Pods which the workloads have now.
func (c Cluster) restartPods(ctx context.Context, ws workloads) (action, error) {
	old := map[types.UID]bool{}
	for _, w := range ws {
		pods, err := c.podsOf(ctx, w)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			old[pod.UID] = true
		}
	}
	return func(ctx context.Context) error {
		for _, w := range ws {
			pods, err := c.podsOf(ctx, w)
			if err != nil {
				return err
			}
			if err := c.stopPods(ctx, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !old[pod.UID] })); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (c Cluster) createRollout(wanted *rules.ShardRollout) action {
	return func(ctx context.Context) error {
		err := c.Create(ctx, wanted.DeepCopy(), rollout.Strict)
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		var existing rules.ShardRollout
		if err := c.Get(ctx, client.ObjectKeyFromObject(wanted), &existing); err != nil {
			return err
		}
		if existing.Spec.ShardRules != wanted.Spec.ShardRules {
			return fmt.Errorf("a ShardRollout of other rules is called %s: delete it, or apply the output of --print under another name", wanted.Name)
		}
		return checkSameRollout(&existing, wanted)
	}
}
