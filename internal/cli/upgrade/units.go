package upgrade

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// unitsIn returns the leads of the units that a shard has, or is still giving up.
// It reads the assignments, because the counts in the ShardRules' status trail them.
func (c Cluster) unitsIn(ctx context.Context, rulesName, shard string) ([]rules.RootReference, error) {
	var assignments rules.ShardAssignmentList
	if err := c.List(ctx, &assignments, client.MatchingLabels{rules.RulesLabel: rulesName}); err != nil {
		return nil, err
	}
	var leads []rules.RootReference
	seen := map[rules.RootReference]bool{}
	for _, assignment := range assignments.Items {
		lead := assignment.Spec.Root
		if unit := assignment.Spec.Unit; unit != nil {
			lead = unit.Lead
		}
		if assignment.Spec.Shard == shard && assignment.Spec.Deleted == nil && !seen[lead] {
			leads, seen[lead] = append(leads, lead), true
		}
	}
	return leads, nil
}

func describeUnits(leads []rules.RootReference) string {
	if len(leads) == 1 {
		return "1 unit, " + leads[0].String()
	}
	return fmt.Sprintf("%d units, such as %s", len(leads), leads[0])
}

func (c Cluster) awaitEmpty(rulesName, shard string) action {
	return func(ctx context.Context) error {
		leads, err := c.unitsIn(ctx, rulesName, shard)
		if err != nil || len(leads) == 0 {
			return err
		}
		return waitingFor("shard %s to give up %s", shard, describeUnits(leads))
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
