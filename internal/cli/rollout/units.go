package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/preview/digest"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// Unit is a unit as its assignments record it.
type Unit struct {
	Lead  rules.RootReference
	Roots []rules.RootReference
	// Shards has the shard of each root. They differ only during a handover.
	Shards []string
}

// ListUnits returns the units of a ShardRules. It reads the assignments, because the counts in the ShardRules' status trail them.
func ListUnits(ctx context.Context, c client.Reader, rulesName string) ([]Unit, error) {
	var assignments rules.ShardAssignmentList
	if err := c.List(ctx, &assignments, client.MatchingLabels{rules.RulesLabel: rulesName}); err != nil {
		return nil, err
	}
	var units []Unit
	indexOf := map[rules.RootReference]int{}
	for _, assignment := range assignments.Items {
		spec := assignment.Spec
		if spec.Deleted != nil {
			continue
		}
		lead := spec.Root
		if spec.Unit != nil {
			lead = spec.Unit.Lead
		}
		if _, seen := indexOf[lead]; !seen {
			indexOf[lead], units = len(units), append(units, Unit{Lead: lead})
		}
		unit := &units[indexOf[lead]]
		unit.Roots, unit.Shards = append(unit.Roots, spec.Root), append(unit.Shards, spec.Shard)
	}
	return units, nil
}

// NamedBy reports whether an entry of a list such as spec.skip names any root of the unit.
func (u Unit) NamedBy(entry rules.RootReference) bool {
	return slices.ContainsFunc(u.Roots, entry.Names)
}

// Skip leaves a unit where it is.
func Skip(unit Unit) Action {
	return func(r *rules.ShardRollout) (string, error) {
		switch {
		case r.Status.Retired && r.Status.Phase != rules.PhaseAborted:
			return "", errors.New("the rules alone place its units by now: pin the unit with `shardgate move`")
		case slices.ContainsFunc(r.Spec.Skip, unit.NamedBy):
			return fmt.Sprintf("%s was skipped already", unit.Lead), nil
		}
		r.Spec.Skip = append(r.Spec.Skip, unit.Lead)
		return fmt.Sprintf("%s is skipped, and stays where it is", unit.Lead), nil
	}
}

// Unskip gives a skipped unit back to the rollout.
func Unskip(unit Unit) Action {
	return func(r *rules.ShardRollout) (string, error) {
		if !slices.ContainsFunc(r.Spec.Skip, unit.NamedBy) {
			return fmt.Sprintf("%s was not skipped", unit.Lead), nil
		}
		r.Spec.Skip = slices.DeleteFunc(r.Spec.Skip, unit.NamedBy)
		return fmt.Sprintf("%s is no longer skipped", unit.Lead), nil
	}
}

var errNoPreview = errors.New("it has no preview, so no unit waits to be allowed")

// Allow lets a unit move although the preview says that the new version destroys a part of it.
func Allow(unit Unit) Action {
	return func(r *rules.ShardRollout) (string, error) {
		preview := r.Spec.Preview
		if preview == nil {
			return "", errNoPreview
		}
		switch verdict := digest.NewIndex(preview).Verdict(unit.Roots...); {
		case verdict != result.Destroys:
			return "", fmt.Errorf("the verdict on %s is %s, so it need not be allowed: `shardgate rollout status %s` says what the rollout waits for", unit.Lead, verdict, r.Name)
		case preview.AllowAll || slices.ContainsFunc(preview.Allow, unit.NamedBy):
			return fmt.Sprintf("%s was allowed already", unit.Lead), nil
		}
		preview.Allow = append(preview.Allow, unit.Lead)
		return fmt.Sprintf("%s is allowed to move", unit.Lead), nil
	}
}

// AllowAll lets every unit move, whatever the preview says of it.
func AllowAll(r *rules.ShardRollout) (string, error) {
	if r.Spec.Preview == nil {
		return "", errNoPreview
	}
	r.Spec.Preview.AllowAll = true
	return "every unit is allowed to move", nil
}
