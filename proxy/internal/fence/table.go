package fence

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// writeTable is the table under "Writes" in docs/design.md. It returns nil for a write that may go upstream.
// Package ownership says whose the object is. The table adds the stages of a handover, and chooses the answer.
func writeTable(in intent, at assignments.Snapshot) *refusal {
	if refused := cmp.Or(in.checkRoots(in.stored, true, at), in.checkRoots(in.submitted, false, at)); refused != nil {
		return refused
	}
	shared := len(in.stored)+len(in.submitted) == 0
	switch {
	case shared && in.leaseOrEvent:
		return nil
	case at.Lapsed:
		return refuse(reasonLapsed, at.Shard, "writes nothing while its proxy is stopping or cannot renew its Lease")
	case at.Relinking:
		return refuse(reasonRelinking, at.Shard, "writes nothing while the rules change what links to what")
	case shared && in.removes && at.Relisting: // Under the previous links it may have been the child of a root that is not shown yet.
		return refuse(reasonRelinking, at.Shard, "deletes nothing until its operator has listed everything again")
	}
	return nil
}

// checkRoots checks either the roots of the stored object, or those that the write gives it.
func (in intent) checkRoots(roots []linkedRoot, stored bool, at assignments.Snapshot) *refusal {
	if len(roots) == 0 {
		return nil
	}
	placement := ownership.Placement{IsRoot: in.isRoot}
	for _, root := range roots {
		placement.Roots = append(placement.Roots, root.describe(at))
	}
	existing := slices.DeleteFunc(slices.Clone(roots), func(root linkedRoot) bool { return root.uid == "" })

	var refused *refusal
	switch {
	case placement.WritableBy(at.Shard, at.DefaultShard):
		refused = in.checkArrived(existing, at)
	case len(existing) == 0:
		refused = refuseOrphan(roots, at)
		refused.notFound = in.removes
		return refused
	default:
		refused = refuseForeign(existing, at)
	}
	if refused == nil {
		return nil
	}

	visible := placement.VisibleTo(at.Shard, in.showsChildren)
	if stored && in.isRoot && at.RootState(roots[0].ref).RootWaits {
		visible = false
	}
	if i, j, split := placement.Split(); split && visible {
		refused = refuse(reasonSplit, at.Shard, "may not write an object that is split between %s in shard %q and %s in shard %q",
			roots[i].ref.Value(), placement.Roots[i].Shard, roots[j].ref.Value(), placement.Roots[j].Shard)
	}
	if stored && !visible {
		refused.reason = reasonHidden
	}
	// An operator that sees a child without its root may be cleaning up by mistake. A 404 keeps it from retrying the delete.
	rootHidden := slices.ContainsFunc(existing, func(root linkedRoot) bool {
		return !root.describe(at).In(at.Shard) || at.RootState(root.ref).RootWaits || root.unseen
	})
	refused.notFound = stored && (!visible || in.removes && rootHidden)
	return refused
}

func (r linkedRoot) describe(at assignments.Snapshot) ownership.Root {
	return visibility.RootOf(at.RootState(r.ref), r.uid)
}

// checkArrived refuses a write to the shard's own roots while their handover has not come far enough.
func (in intent) checkArrived(roots []linkedRoot, at assignments.Snapshot) *refusal {
	for _, root := range roots {
		switch state := at.RootState(root.ref); {
		case !state.Open:
			return refuse(reasonHandover, at.Shard, "may not write %s until its operator has read all its children, and that has settled", unitName(root.ref, state))
		case in.removes && (state.RootWaits || root.unseen), in.isRoot && state.RootWaits:
			return refuse(reasonHandover, at.Shard, "has not yet shown its operator the root of this object in %s", unitName(root.ref, state))
		}
	}
	return nil
}

// refuseForeign words the refusal for roots that are not all in the shard. It names the last one that is not.
func refuseForeign(roots []linkedRoot, at assignments.Snapshot) *refusal {
	foreign := roots[0]
	for _, root := range roots {
		if !root.describe(at).In(at.Shard) {
			foreign = root
		}
	}
	switch root, unit := foreign.describe(at), unitName(foreign.ref, at.RootState(foreign.ref)); {
	case !root.Placed():
		return refuse(reasonUnassigned, at.Shard, "does not have %s, which the controller has not assigned yet", unit)
	case root.Draining:
		return refuse(reasonHandover, at.Shard, "does not have %s, which shard %q is handing over", unit, root.Shard)
	case root.Shard == "":
		return refuse(reasonForeign, at.Shard, "does not have %s, which is held", unit)
	default:
		return refuse(reasonForeign, at.Shard, "does not have %s, which is in shard %q", unit, root.Shard)
	}
}

// refuseOrphan words the refusal for an orphan, which only the last shard of its roots may write, or else the default shard.
func refuseOrphan(roots []linkedRoot, at assignments.Snapshot) *refusal {
	for _, root := range slices.Backward(roots) {
		if state := at.RootState(root.ref); state.Shard != "" && !state.Ours {
			return refuse(reasonOrphan, at.Shard, "may not write what %s left behind: shard %q had it last", root.ref.Value(), state.Shard)
		}
	}
	return refuse(reasonOrphan, at.Shard, "may not write an object of %s, which does not exist: that is for the default shard %q", roots[0].ref.Value(), at.DefaultShard)
}
