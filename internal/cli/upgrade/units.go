package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// unitsIn returns the leads of the units that a shard has, or is still giving up.
func (c Cluster) unitsIn(ctx context.Context, rulesName, shard string) (leads []rules.RootReference, _ error) {
	units, err := rollout.ListUnits(ctx, c, rulesName)
	for _, unit := range units {
		if slices.Contains(unit.Shards, shard) {
			leads = append(leads, unit.Lead)
		}
	}
	return leads, err
}

// checkNoneSetAside refuses to delete the old version while a person has kept a unit from the rollout. That includes a skipped
// unit of the new shard, because no gate has judged it.
func (c Cluster) checkNoneSetAside(ctx context.Context, r *recordedRules, rollouts []rules.ShardRollout) error {
	units, err := rollout.ListUnits(ctx, c, r.Name)
	if err != nil {
		return err
	}
	for _, unit := range units {
		pinnedTo := func(shard string) bool {
			return slices.ContainsFunc(r.Spec.Pins, func(pin rules.Pin) bool { return pin.Shard == shard && unit.NamedBy(pin.Root()) })
		}
		if pinnedTo(r.From) {
			return fmt.Errorf("a pin holds %s in the old shard %s: let it move with `shardgate unpin %s`, or give up with `shardgate upgrade cancel %s`",
				unit.Lead, r.From, argumentsFor(unit.Lead), r.Name)
		}
		for _, existing := range rollouts {
			if !existing.Status.Retired && !pinnedTo(r.To) && slices.ContainsFunc(existing.Spec.Skip, unit.NamedBy) {
				return fmt.Errorf("rollout %s has skipped %s: once the new version can manage it, run `shardgate rollout unskip %[1]s %[3]s`, or give up with `shardgate upgrade cancel %s`",
					existing.Name, unit.Lead, argumentsFor(unit.Lead), r.Name)
			}
		}
	}
	return nil
}

// argumentsFor returns a root as it is named on the command line.
func argumentsFor(root rules.RootReference) string {
	return strings.TrimSuffix(fmt.Sprintf("%s/%s -n %s", strings.ToLower(root.Kind), root.Name, root.Namespace), " -n ")
}

func (c Cluster) awaitEmpty(rulesName, shard string) action {
	return func(ctx context.Context) error {
		leads, err := c.unitsIn(ctx, rulesName, shard)
		if err != nil || len(leads) == 0 {
			return err
		}
		return waitingFor("shard %s to give up %s", shard, rollout.DescribeUnits(leads))
	}
}

// awaitWritable waits until the controller has placed the units, and no fence is still opening. It does not ask for
// the Ready condition, which also stays false for reasons that no command can mend, such as a root that nothing watches.
func (c Cluster) awaitWritable(rulesName string) action {
	return c.awaitRules(rulesName, "the operator to get its units", func(r *recordedRules) bool {
		return !r.Status.Configuration.Draining && !slices.Contains(passingReasons, r.readyReason())
	})
}

// passingReasons are the reasons of a false Ready condition that end by themselves once the operator runs.
var passingReasons = []string{"Judging", "Moving", "Opening", "NoProxy", "NoClient", "PermissionMissing"}
