package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// The shards of NewRules.
const (
	Stable = "stable"
	Canary = "canary"
)

// NewRules returns a ShardRules with a unique name, not yet created. It has the shards Stable, which
// is the default, and Canary, no rule, and a short settle time.
func NewRules(roots ...rules.Root) *rules.ShardRules {
	return &rules.ShardRules{
		ObjectMeta: metav1.ObjectMeta{Name: UniqueName("rules")},
		Spec: rules.ShardRulesSpec{
			Shards:       []rules.Shard{{Name: Stable}, {Name: Canary}},
			DefaultShard: Stable,
			Operator:     rules.Operator{Roots: roots, Settle: &metav1.Duration{Duration: 500 * time.Millisecond}},
		},
	}
}

// NamespacesTo returns a rule that gives namespaces to a shard.
func NamespacesTo(shard string, namespaces ...string) rules.Rule {
	return rules.Rule{Name: "to-" + shard, Match: rules.Match{Namespaces: namespaces}, Shard: shard}
}

// CreateRules creates a ShardRules, and waits until a controller has published its configuration.
func (c *Cluster) CreateRules(t T, shardRules *rules.ShardRules) {
	t.Helper()
	c.Create(t, shardRules)
	c.WaitRules(t, shardRules.Name, "has a configuration", func(status rules.ShardRulesStatus) bool { return status.Configuration != nil })
}

// EditRules changes the spec of a ShardRules, and does not wait.
func (c *Cluster) EditRules(t T, name string, edit func(*rules.ShardRulesSpec)) {
	t.Helper()
	var before rules.ShardRules
	Check(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &before))
	after := before.DeepCopy()
	edit(&after.Spec)
	Check(t, c.Client.Patch(t.Context(), after, client.MergeFrom(&before)))
}

// Route replaces spec.rules, and waits until the ShardRules is Ready.
func (c *Cluster) Route(t T, name string, list ...rules.Rule) {
	t.Helper()
	c.EditRules(t, name, func(spec *rules.ShardRulesSpec) { spec.Rules = list })
	c.WaitReady(t, name)
}

// WaitReady waits until a ShardRules is Ready at its current generation. Each shard that has units
// needs a proxy for that, with an operator or a StandIn behind it.
func (c *Cluster) WaitReady(t T, name string) *rules.ShardRules {
	t.Helper()
	return c.WaitRules(t, name, "is Ready", func(status rules.ShardRulesStatus) bool {
		return meta.IsStatusConditionTrue(status.Conditions, "Ready")
	})
}

// WaitPlaced waits until every unit is where the current generation puts it, whether or not an operator can write it there.
func (c *Cluster) WaitPlaced(t T, name string) *rules.ShardRules {
	t.Helper()
	return c.WaitRules(t, name, "has placed every unit", func(status rules.ShardRulesStatus) bool {
		ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
		return ready != nil && slices.Contains([]string{"Placed", "NoProxy", "NoClient", "Opening"}, ready.Reason)
	})
}

// WaitRules waits until the status of a ShardRules describes its current generation and passes a check.
func (c *Cluster) WaitRules(t T, name, what string, check func(rules.ShardRulesStatus) bool) *rules.ShardRules {
	t.Helper()
	var current *rules.ShardRules
	Eventually(t, "ShardRules "+name+" "+what, func() error {
		current = &rules.ShardRules{}
		if err := c.Client.Get(t.Context(), client.ObjectKey{Name: name}, current); err != nil {
			return err
		}
		if current.Status.ObservedGeneration != current.Generation || !check(current.Status) {
			return fmt.Errorf("at generation %d the status is %+v", current.Generation, current.Status)
		}
		return nil
	})
	return current
}

// WaitShard waits until a root is assigned to a shard and is not draining. The shard "" means that the root is held.
// The shard's fence opens a little later.
func (c *Cluster) WaitShard(t T, rulesName string, root client.Object, shard string) *rules.ShardAssignment {
	t.Helper()
	var found *rules.ShardAssignment
	Eventually(t, fmt.Sprintf("shard %q has %s", shard, client.ObjectKeyFromObject(root)), func() error {
		var list rules.ShardAssignmentList
		if err := c.Client.List(t.Context(), &list, client.MatchingLabels{rules.RulesLabel: rulesName}); err != nil {
			return err
		}
		for _, assignment := range list.Items {
			if assignment.Spec.UID != root.GetUID() {
				continue
			}
			if found = &assignment; found.Spec.Shard != shard || found.Spec.Draining {
				return fmt.Errorf("its assignment is %+v", found.Spec)
			}
			return nil
		}
		return errors.New("it has no assignment")
	})
	return found
}

func (c *Cluster) servesShardgate(ctx context.Context) error {
	return errors.Join(c.Client.List(ctx, &rules.ShardRulesList{}), c.Client.List(ctx, &rules.ShardAssignmentList{}))
}
