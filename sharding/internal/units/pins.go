package units

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// applyPins sets the target of a unit that has pins. If they cannot be obeyed, the unit stays where it is: whoever pinned it
// did not want the rules or a rollout to move it. Only a new unit, which is nowhere yet, then goes where those put it.
func (j *Judge) applyPins(unit *Unit, members []Member, present Placement) {
	pin := unit.Pins[0]
	pinned := Placement{Shard: pin.Shard, Reason: fmt.Sprintf("a pin on %s gives it to %s", pin.Root(), pin.Shard), Rollouts: unit.Proposed.Rollouts, Pinned: true}
	// Once a drain has begun, it is for the handover to call it off.
	atRestElsewhere := !unit.New && unit.Shard != pin.Shard && !slices.ContainsFunc(members, Member.draining)
	other := slices.IndexFunc(unit.Pins, func(other rules.Pin) bool { return other.Shard != pin.Shard })
	var awaited string
	switch doubt := j.doubtForPin(members, pin.Shard); {
	case other >= 0:
		unit.PinBlocked = fmt.Sprintf("the pin on %s names %s, and the pin on %s names %s, but they are one unit: remove one, or replace both with `shardgate move`",
			pin.Root(), pin.Shard, unit.Pins[other].Root(), unit.Pins[other].Shard)
		// A new link may have joined two pinned units. Gathering them would give one to the version that it is being kept from.
		present.Scattered = true
	case doubt != nil:
		unit.PinBlocked = fmt.Sprintf("the pin on %s cannot be checked: %v. Correct that, or remove the pin", pin.Root(), doubt)
	case !j.Policy.Accepts(pin.Shard, unit.Facts):
		unit.PinBlocked = fmt.Sprintf("the pin on %s names %s, which does not accept the unit's version: name another shard, or widen its accepts", pin.Root(), pin.Shard)
	case atRestElsewhere && j.Lacks(pin.Shard) != "":
		awaited, unit.Destination = j.Lacks(pin.Shard), pin.Shard
		unit.PinBlocked = fmt.Sprintf("the pin on %s is waiting for %s: start that shard's operator, or name another shard", pin.Root(), awaited)
	default:
		unit.Target, unit.Destination, unit.Awaited = pinned, pin.Shard, ""
		return
	}
	if unit.New {
		return
	}
	present.Rollouts = pinned.Rollouts
	if unit.Target, unit.Awaited = present.staying(unit.PinBlocked), awaited; awaited == "" {
		unit.Destination = present.Shard
	}
}

// doubtForPin returns what makes it unsafe to obey a pin. A rule that cannot be evaluated does not, and nor does an unreadable
// version if the shard accepts every version.
func (j *Judge) doubtForPin(members []Member, shard string) error {
	if anchor(members) >= 0 {
		return ErrTooLarge
	}
	needsVersion := slices.ContainsFunc(j.Policy.Spec.Shards, func(s rules.Shard) bool { return s.Name == shard && s.Accepts != "" })
	for _, member := range members {
		if err := member.tracingError(); err != nil {
			return err
		}
		if _, err := member.version(j.Policy); err != nil && needsVersion {
			return err
		}
	}
	return nil
}
