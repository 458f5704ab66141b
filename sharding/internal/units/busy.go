package units

import (
	"fmt"
	"slices"
)

// describeBusy returns the values of Unit.Busy and Unit.BusyError.
func describeBusy(members []Member) (string, error) {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.BusyError != nil }); i >= 0 {
		return fmt.Sprintf("%s counts as busy, because the busy expression fails for it", members[i].Ref), members[i].BusyError
	}
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Busy }); i >= 0 {
		return fmt.Sprintf("%s is in the middle of an operation", members[i].Ref), nil
	}
	return "", nil
}

// stayWhileBusy keeps a unit with the operator that has begun an operation on it, and so calls off a drain. It does not keep
// a unit from being held, because a hold is the only way to stop an operation that does harm.
func (j *Judge) stayWhileBusy(unit *Unit, members []Member) {
	target := unit.Target
	i := slices.IndexFunc(members, func(m Member) bool { return m.Busy && m.Assigned() && m.Assignment.Spec.Shard != "" })
	if i < 0 || target.Shard == "" {
		return
	}
	busy, at := members[i], &members[i].Assignment.Spec
	leadHasArrived := busy.draining() && unit.Shard == target.Shard
	// A new link can join roots of several shards. They gather around the busy one, if its shard can have them.
	cannotGather := at.Shard != unit.Shard && !j.Policy.Accepts(at.Shard, unit.Facts)
	if at.Shard == target.Shard || leadHasArrived || cannotGather {
		return
	}
	unit.Awaited = fmt.Sprintf("%s to stop being busy, or for `shardgate move`", busy.Ref)
	unit.Target = Placement{Shard: at.Shard, Rule: at.Rule, Reason: target.WaitingReason(unit.Awaited), Rollouts: target.Rollouts, FailedOverFrom: at.FailedOverFrom}
}
