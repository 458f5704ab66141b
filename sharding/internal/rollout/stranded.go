package rollout

import "slices"

// place is follow, with care for what a restore from a backup leaves: roots that have new UIDs,
// and marks of a rollout that is not back yet, or is back under another ID.
func (c Chain) place(unit subject) placement {
	if unit.New && unit.Former != "" {
		unit.Unit = new(*unit.Unit)
		unit.New, unit.Shard = false, unit.Former
	}
	if unit.Doubt != nil || !slices.ContainsFunc(unit.Rollouts, c.isStray) {
		return c.follow(unit)
	}
	placed := c.follow(c.adopt(unit))
	if placed.shard == unit.Shard || placed.shard == "" || unit.Leaving || !unit.accepted(unit.Shard) {
		return placed
	}
	// To forget the mark would send all such units back to the old version at once.
	return placement{shard: unit.Shard, marks: unit.Rollouts, stranded: true}
}

func (c Chain) isStray(mark string) bool { return !c.known.Has(markedBy(mark)) }

// adopt returns the unit with the mark of the latest rollout that leads to its shard, if there is one.
func (c Chain) adopt(unit subject) subject {
	for _, h := range slices.Backward(c.hops) {
		if h.Spec.To == unit.Shard {
			unit.Unit = new(*unit.Unit)
			unit.Rollouts = append(slices.Clip(unit.Rollouts), h.id)
			break
		}
	}
	return unit
}
