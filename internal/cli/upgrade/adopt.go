package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// holdRule names the rule that keeps every unit from the Pods with a proxy, for as long as one without may run.
const holdRule = "shardgate-adopt"

// AdoptOptions say which operator to adopt.
type AdoptOptions struct {
	Namespace string
	Workloads []WorkloadName
	// Containers has the name of the operator's container in each workload that has several.
	Containers []string
	// KeepToken and KeepUser set the fields of those names in spec.pods.
	KeepToken, KeepUser bool
	// WebhookRouting sets webhook.routing there.
	WebhookRouting rules.WebhookRouting

	// Name names the ShardRules.
	Name string
	// Spec describes the operator. If it is nil and the ShardRules does not exist, Recognize is asked.
	Spec      *rules.ShardRulesSpec
	Recognize func(context.Context) (*rules.ShardRulesSpec, error)
	// Shard names the operator's shard. By default it is named after the version in the image's tag.
	Shard string
}

// Adopt plans to put a running operator behind a proxy.
func (c Cluster) Adopt(ctx context.Context, options AdoptOptions) (*Plan, error) {
	originals, err := c.namedWorkloads(ctx, options)
	if err != nil {
		return nil, err
	}
	r, exists, err := c.rulesToAdopt(ctx, options, originals)
	if err != nil {
		return nil, err
	}
	selected := len(r.Spec.Pods) > 0
	selectPods, err := selectPods(r, originals, options.Shard)
	if err != nil {
		return nil, err
	}
	adopted := r.after(selectPods)
	if err := c.checkDescription(&adopted.Spec); err != nil {
		return nil, err
	}
	if err := c.checkController(ctx, r.Name); err != nil {
		return nil, err
	}
	leaders, err := c.leaders(ctx, &adopted.Spec, originals)
	if err != nil {
		return nil, err
	}
	unproxied, err := c.anyPodIn(ctx, originals, "")
	if err != nil {
		return nil, err
	}
	roles, err := c.grantObjects(ctx, adopted, originals)
	if err != nil {
		return nil, err
	}

	plan, name, shard := newPlan(commandAdopt, r), r.Name, adopted.Spec.DefaultShard
	if selected && r.Unfinished == "" && !unproxied {
		plan.repeated = errAdopted(originals, name)
	}
	if err := plan.noteUnroutedWebhooks(adopted, originals, sidecar.UnroutedMeans); err != nil {
		return nil, err
	}
	// A Pod with a proxy waits for one without only if both compete for the same lease.
	elects := adopted.shard(shard).KeepLeases && !slices.ContainsFunc(originals, func(w workload) bool { return !slices.ContainsFunc(leaders, w.owns) })
	holds := slices.ContainsFunc(r.Spec.Rules, isHoldRule) || unproxied && !elects
	edits := []func(*recordedRules){markUnfinished(commandAdopt), selectPods}
	if holds {
		edits = append(edits, holdUnits)
	}
	write := func(c Cluster) action {
		if exists {
			return c.editRules(name, edits...)
		}
		return func(ctx context.Context) error { return c.Create(ctx, r.after(edits...).ShardRules) }
	}

	plan.noteSelectors(originals)
	plan.trials = []action{c.try(roles), write(c.dryRun())}
	plan.step("Grant the controller and the proxy their permissions", c.put(roles)).Objects = namesOf(roles)
	plan.step(fmt.Sprintf("Write ShardRules %s, which puts Pods with the image %s in shard %s", name, strings.Join(adopted.shard(shard).Images.List(), " or "), shard),
		write(c), c.awaitRules(name, "the controller to accept the rules", isConfigured), c.awaitPlacement(name, originals, shard))
	if holds {
		plan.step("Hold all units, since no leader lease keeps the old Pods and the new from working together", c.awaitEmpty(name, shard))
	}
	plan.step(fmt.Sprintf("Delete the Pods of %s, so that they come back with a proxy", originals), c.changeShard(originals, "", shard))
	if holds {
		plan.step("Release the units", c.editRules(name, releaseUnits))
	}
	plan.step("Wait until the operator works through its proxy", c.awaitOperator(name, originals, shard), c.awaitWritable(name))
	plan.finally(c.editRules(name, markUnfinished("")))
	plan.Outcome = fmt.Sprintf("The operator runs in shard %s. Before you upgrade it, run `shardgate upgrade begin %s`.", shard, name)

	plan.manifests, err = c.manifestsOf(adopted.after(releaseUnits).ShardRules)
	plan.manifests = append(roles, plan.manifests...)
	return plan, err
}

func errAdopted(ws workloads, rulesName string) error {
	return fmt.Errorf("ShardRules %s has already adopted %s: run `shardgate upgrade begin %[1]s` to upgrade it, or `shardgate remove %[1]s` to start again", rulesName, ws)
}

func isConfigured(r *recordedRules) bool {
	return !r.Status.Configuration.Draining && r.readyReason() != "InvalidRules"
}

func isHoldRule(rule rules.Rule) bool { return rule.Name == holdRule }

func holdUnits(r *recordedRules) {
	releaseUnits(r)
	r.Spec.Rules = slices.Insert(r.Spec.Rules, 0, rules.Rule{Name: holdRule, Hold: true})
}

func releaseUnits(r *recordedRules) { r.Spec.Rules = slices.DeleteFunc(r.Spec.Rules, isHoldRule) }

// rulesToAdopt returns the ShardRules of that name, or a new one. An existing one is from an interrupted run, from Git,
// or written by hand to describe the operator.
func (c Cluster) rulesToAdopt(ctx context.Context, options AdoptOptions, originals workloads) (_ *recordedRules, exists bool, _ error) {
	var all rules.ShardRulesList
	if err := c.List(ctx, &all); err != nil {
		return nil, false, err
	}
	for _, other := range all.Items {
		for _, w := range originals {
			switch selected := w.selectedBy(other.Spec.Pods); {
			case selected && other.Name != options.Name:
				return nil, false, errAdopted(workloads{w}, other.Name)
			case !selected && other.Name == options.Name && len(other.Spec.Pods) > 0:
				return nil, false, fmt.Errorf("ShardRules %s selects other Pods than those of %s: choose another --name", other.Name, w)
			}
		}
	}
	r, err := c.readRules(ctx, options.Name)
	switch {
	case apierrors.IsNotFound(err):
		if options.Spec == nil {
			if options.Spec, err = options.Recognize(ctx); err != nil {
				return nil, false, err
			}
		}
		return &recordedRules{ShardRules: &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: options.Name}, Spec: *options.Spec}}, false, nil
	case err != nil:
		return nil, false, err
	case r.Unfinished != "" && r.Unfinished != commandAdopt:
		return nil, false, r.errUnfinished()
	case r.DeletionTimestamp != nil:
		return nil, false, fmt.Errorf("ShardRules %s is being deleted: run `shardgate remove %[1]s` first", r.Name)
	case r.To != "":
		return nil, false, errAdopted(originals, r.Name)
	}
	return r, true, r.checkNoPendingEdit()
}

// selectPods returns the edit that fills in spec.pods and the operator's shard, as far as the rules lack them.
func selectPods(r *recordedRules, originals workloads, shard string) (func(*recordedRules), error) {
	globs, err := originals.imageGlobs()
	if err != nil {
		return nil, err
	}
	image, _ := originals[0].image() // imageGlobs has read it.
	switch shards := r.Spec.Shards; {
	case len(shards) > 1:
		return nil, fmt.Errorf("ShardRules %s has %d shards, and an operator is adopted into one: take the others out", r.Name, len(shards))
	case len(shards) == 1:
		shard = shards[0].Name
	default:
		shard = cmp.Or(shard, shardNameOf(image), "stable")
	}
	for _, w := range originals {
		if len(r.Spec.Pods) > 0 && !w.selectedBy(r.Spec.Pods) {
			return nil, fmt.Errorf("spec.pods does not select the Pods of %s: correct it, or leave it out", w)
		}
	}
	return func(r *recordedRules) {
		r.addShard(shard, globs)
		r.Spec.DefaultShard = shard
		if len(r.shard(shard).Images.List()) == 0 {
			r.shard(shard).Images = &globs
		}
		if len(r.Spec.Pods) > 0 {
			return
		}
		r.shard(shard).KeepLeases = true
		r.Spec.MaxMovesPerEdit = cmp.Or(r.Spec.MaxMovesPerEdit, new(int32(defaultMaxMovesPerEdit)))
		for _, w := range originals {
			r.Spec.Pods = append(r.Spec.Pods, w.entry)
		}
	}, nil
}

// checkDescription refuses a spec that is invalid, or that describes an operator which is not installed.
func (c Cluster) checkDescription(spec *rules.ShardRulesSpec) error {
	policy, err := spec.Compile()
	if err != nil {
		return err
	}
	installed := false
	for _, root := range policy.Operator.Roots {
		switch _, err := c.RESTMapper().RESTMapping(schema.GroupKind(root.GroupKind)); {
		case err == nil:
			installed = true
		case !meta.IsNoMatchError(err):
			return err
		case !root.Optional:
			return fmt.Errorf("the cluster has no kind %s in group %q: correct spec.roots, or install the operator's CRDs", root.Kind, root.Group)
		}
	}
	if !installed {
		return errors.New("the cluster has none of the operator's kinds: correct --preset or --rules-file, or install the operator's CRDs")
	}
	return nil
}

func (w workload) selectedBy(entries []rules.OperatorPods) bool {
	return slices.ContainsFunc(entries, func(entry rules.OperatorPods) bool {
		return entry.Namespace == w.GetNamespace() && selects(&entry.Selector, w.template.Labels)
	})
}

func hasContainer(pod *corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(pod.Containers, func(container corev1.Container) bool { return container.Name == name })
}
