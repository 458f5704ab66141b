package rollout

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// setAside splits off the units that a person has pinned or skipped. The rollout names them, but neither moves them nor waits for
// them, and their health does not count.
func (s candidateList) setAside() (movable, aside candidateList) {
	for _, c := range s {
		if c.skipped || len(c.Pins) > 0 {
			aside = append(aside, c)
		} else {
			movable = append(movable, c)
		}
	}
	return movable, aside
}

// named says why each of the units that are set aside stays where it is.
func (s candidateList) named() (named []rules.UnitPassedOver) {
	for _, c := range s {
		unit := rules.UnitPassedOver{Lead: c.Lead, Reason: rules.PassedOverSkipped, Message: "it is skipped, and stays where it is"}
		if len(c.Pins) > 0 {
			unit.Reason, unit.Message = rules.PassedOverPinned, "it is pinned to "+c.Pins[0].Shard
		} else if c.Shard != "" {
			unit.Message = "it is skipped, and stays in " + c.Shard
		}
		named = append(named, unit)
	}
	return named
}

// note returns text to append to the message of a rollout that has ended. It starts with its own separator.
func (s candidateList) note() string {
	switch named := s.named(); len(named) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("; except for %s: %s", named[0].Lead, named[0].Message)
	default:
		return fmt.Sprintf("; except for %d units that are skipped or pinned, such as %s", len(named), named[0].Lead)
	}
}

// unknownSkip describes an entry of spec.skip that names no root, or returns "". Such an entry stops the rollout, because
// if it is mistyped the unit that was meant would move.
func unknownSkip(skip []rules.RootReference, fleet *units.Snapshot) string {
	unknown := sets.New(skip...)
	for i := 0; i < len(fleet.Units) && unknown.Len() > 0; i++ {
		for _, root := range fleet.Units[i].Roots {
			unknown.Delete(root, withoutGroup(root))
		}
	}
	if i := slices.IndexFunc(skip, unknown.Has); i >= 0 {
		return fmt.Sprintf("spec.skip names %s, which is no root of the fleet: correct its kind, namespace and name, or remove it", skip[i])
	}
	return ""
}

// recordLeftOut keeps the status of a completed rollout true to the units that it still leaves out. The counts of a rollout
// that left none out stay as they were when it completed.
func (p *planner) recordLeftOut() {
	var withheld []rules.UnitPassedOver
	for _, c := range p.candidates {
		if c.withheld && !c.taken && movesAll(p.Spec.Steps) {
			withheld = append(withheld, *c.notAllowed())
		}
	}
	if len(withheld)+len(p.aside)+len(p.Status.PassedOver) > 0 {
		p.recordUnits(withheld)
	}
	p.report(p.completed())
}
