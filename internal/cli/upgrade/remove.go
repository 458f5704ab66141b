package upgrade

import (
	"context"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// idleShard is where the operator's Pods wait, with no units, until those that had the units are gone.
// Holding the units instead would tell the running operator that all of them have been deleted, and refusing its Pods
// for a while would make their controller back off for minutes.
const idleShard = "shardgate-idle"

// Remove plans to let the operator run with no proxy, and to delete all that the commands and the controller have made for it.
// With acceptChanges, that may be a version whose Pods the webhook has been refusing.
func (c Cluster) Remove(ctx context.Context, name string, acceptChanges bool) (*Plan, error) {
	roles, err := c.listKinds(ctx, rbacKinds, partLabels(name, partGrants))
	if err != nil {
		return nil, err
	}
	r, err := c.readRules(ctx, name)
	exists := err == nil
	switch {
	case apierrors.IsNotFound(err):
		if err := c.checkNoHooks(ctx, name); err != nil {
			return nil, err
		}
		if len(roles) == 0 {
			return nil, errNoRules(name)
		}
		// An earlier run, or `adopt`, was interrupted.
		r = &recordedRules{ShardRules: &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	case err != nil:
		return nil, err
	}
	if err := c.checkRemovable(ctx, r, len(roles) > 0); err != nil {
		return nil, err
	}
	rollouts, err := c.rolloutsOf(ctx, name)
	if err != nil {
		return nil, err
	}
	var originals workloads // There are none if the operator has been uninstalled.
	for _, entry := range r.Spec.Pods {
		selected, err := c.selectedWorkloads(ctx, entry)
		if err != nil {
			return nil, err
		}
		originals = append(originals, slices.DeleteFunc(selected, func(w workload) bool { return w.replicas == 0 })...)
	}
	for _, w := range originals {
		if r.Unfinished != commandRemove && !acceptChanges && !w.hasImage(r.shard(r.Spec.DefaultShard).Images.List()) {
			return nil, fmt.Errorf("%s has been upgraded, and with no proxy its new version would take every unit at once: "+
				"roll it back, canary it with `shardgate upgrade begin %s`, or pass --accept-changes", w, name)
		}
	}

	plan := newPlan(commandRemove, r)
	if len(r.Spec.Pods) > 0 {
		if err := c.planRelease(ctx, plan, r, originals); err != nil {
			return nil, err
		}
	}
	plan.step("Delete the operator's Pods, so that they come back with no proxy", c.stopProxiedPods(name))
	if exists {
		plan.step(fmt.Sprintf("Delete ShardRules %s, with its assignments and its proxies' Leases", name), c.deleteBreakers(name, r.Spec.Shards...), c.deleteRules(r))
	}
	plan.finally(c.deleteRollouts(name))
	if len(originals) > 0 {
		plan.step("Wait until the operator runs", func(ctx context.Context) error {
			_, err := c.awaitRunning(ctx, originals, "")
			return err
		})
	}
	plan.step("Take back the permissions of the controller and the proxy", c.deleteAll(roles)).Objects = namesOf(roles)
	plan.Outcome = fmt.Sprintf("The operator runs with no proxy, and nothing of ShardRules %s is left.", name)
	plan.obsolete = slices.Concat([]string{"ShardRules " + name}, rolloutNames(rollouts), namesOf(roles))
	return plan, nil
}

// checkNoHooks refuses to delete Pods that could not come back. The webhook refuses the Pods of a ShardRules that has vanished.
func (c Cluster) checkNoHooks(ctx context.Context, rulesName string) error {
	var configuration admissionregistrationv1.MutatingWebhookConfiguration
	if err := c.Get(ctx, client.ObjectKey{Name: rules.WebhookConfiguration}, &configuration); err != nil {
		return client.IgnoreNotFound(err)
	}
	for _, hook := range configuration.Webhooks {
		if sidecar.RulesOfHook(hook.Name) == rulesName {
			return fmt.Errorf("ShardRules %s has vanished, and the webhook refuses its operator's Pods: create it again, from a backup or with `shardgate adopt`, and then run this", rulesName)
		}
	}
	return nil
}

// checkRemovable refuses while a Pod with no proxy would share the units with another version, or take them all at once.
func (c Cluster) checkRemovable(ctx context.Context, r *recordedRules, hasGrants bool) error {
	marked, err := c.listWorkloads(ctx, client.MatchingLabels{rules.RulesLabel: r.Name})
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(r.Spec.Shards), func(shard rules.Shard) bool { return shard.Name == r.Spec.DefaultShard || shard.Name == idleShard })
	switch {
	case r.To != "" || slices.ContainsFunc(marked, workload.isCopy):
		return fmt.Errorf("an upgrade of %s is in progress: end it first, with `shardgate upgrade finish %[1]s` or `shardgate upgrade cancel %[1]s`", r.Name)
	case len(marked) > 0:
		return fmt.Errorf("%s has a proxy from `shardgate inject`, and this command edits no workload: stop all shards, then apply the operator's own manifests", marked)
	case len(r.Spec.Pods) == 0 && r.Unfinished == "" && !hasGrants:
		return fmt.Errorf("ShardRules %s has adopted no operator: stop its proxies, then run `kubectl delete shardrules %[1]s`", r.Name)
	case len(others) > 0:
		return fmt.Errorf("ShardRules %s has shard %s besides %s: move its units and take it out first", r.Name, others[0].Name, r.Spec.DefaultShard)
	case r.UID == "":
		return nil
	}
	if err := r.checkNoPendingEdit(); err != nil {
		return err
	}
	return c.checkController(ctx, r.Name)
}

// planRelease adds the steps that end with the webhook letting the operator's Pods pass.
func (c Cluster) planRelease(ctx context.Context, plan *Plan, r *recordedRules, originals workloads) error {
	name, shard := r.Name, r.Spec.DefaultShard
	elect, err := c.elect(ctx, name, originals, shard)
	if err != nil {
		return err
	}
	release := func(r *recordedRules) {
		r.Unfinished, r.Spec.Pods = commandRemove, nil
		r.dropShard(idleShard)
	}
	plan.trials = []action{c.dryRun().editRules(name, release)}
	// A Pod with no proxy competes for the lease under its own name, which only a shard with keepLeases shares.
	if !elect || !r.shard(shard).KeepLeases {
		park := func(r *recordedRules) {
			r.addShard(idleShard, rules.ImageGlobs{"*"})
			r.shard(shard).Images = nil
		}
		plan.step("Restart the operator in a shard with no units, so that no Pod still works when one with no proxy starts",
			c.editRules(name, markUnfinished(commandRemove), park))
		// After an adoption that failed, a workload may never have had a proxy, and the webhook may not work.
		for _, w := range originals {
			if pods, err := c.podsIn(ctx, w, shard); err != nil {
				return err
			} else if len(pods) > 0 {
				plan.finally(c.awaitPlacement(name, workloads{w}, idleShard), c.changeShard(workloads{w}, shard, idleShard))
			}
		}
		plan.finally(c.leaveShard(originals, shard), c.awaitNoProxy(name, shard), c.deleteRenamedLeases(r, shard))
	}
	plan.step("Stop adding the proxy to the operator's Pods", c.editRules(name, release))
	return nil
}

// stopProxiedPods deletes the Pods to which the webhook has added a proxy.
func (c Cluster) stopProxiedPods(rulesName string) action {
	return func(ctx context.Context) error {
		pods, err := c.listPods(ctx, client.MatchingLabels{rules.RulesLabel: rulesName})
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return shardOf(pod) == "" })
		for _, pod := range pods {
			if metav1.GetControllerOf(pod) == nil {
				return waitingFor("you to delete Pod %s/%s, which has a proxy and which nothing would create again", pod.Namespace, pod.Name)
			}
		}
		return c.stopPods(ctx, pods)
	}
}

// deleteRules deletes a ShardRules. The controller lets it go once it has no proxy, and deletes its assignments first.
func (c Cluster) deleteRules(r *recordedRules) action {
	return func(ctx context.Context) error {
		// The idle shard may have taken a lease before its Pods were deleted.
		if err := c.deleteRenamedLeases(r, idleShard)(ctx); err != nil {
			return err
		}
		latest, err := c.readRules(ctx, r.Name)
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		if latest.DeletionTimestamp == nil {
			if err := c.deleteExactly(ctx, r.ShardRules); err != nil {
				return err
			}
		}
		return waitingFor("the controller to see that no proxy is left")
	}
}
