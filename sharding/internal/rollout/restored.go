package rollout

import "slices"

// place returns where the rules and the chain put a unit. It adds to placeByMarks the cases that a restore from a backup
// leaves: roots that have new UIDs, and marks of a rollout that is not restored yet, or was created again with another ID.
func (c Chain) place(unit judgedUnit) placement {
	if unit.New && unit.Former != "" {
		unit.Unit = new(*unit.Unit)
		unit.New, unit.Shard = false, unit.Former
	}
	if unit.Doubt != nil || !slices.ContainsFunc(unit.Rollouts, c.isOfMissingRollout) {
		return c.placeByMarks(unit)
	}
	placed := c.placeByMarks(c.withInferredMark(unit))
	if placed.shard == unit.Shard || placed.shard == "" || unit.Leaving || !unit.accepted(unit.Shard) {
		return placed
	}
	// The unit keeps its shard and its marks. Ignoring the marks would send all such units back to the old version at once.
	return placement{shard: unit.Shard, marks: unit.Rollouts, stranded: true}
}

func (c Chain) isOfMissingRollout(mark string) bool { return !c.known.Has(markedBy(mark)) }

// withInferredMark returns a copy of the unit that is also marked by the latest rollout whose To is the unit's shard, if there
// is one.
func (c Chain) withInferredMark(unit judgedUnit) judgedUnit {
	for _, ro := range slices.Backward(c.rollouts) {
		if ro.Spec.To == unit.Shard {
			unit.Unit = new(*unit.Unit)
			unit.Rollouts = append(slices.Clip(unit.Rollouts), ro.id)
			break
		}
	}
	return unit
}
