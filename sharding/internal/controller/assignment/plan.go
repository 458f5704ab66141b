package assignment

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/handover"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// plan is the next step for a unit, or for the assignment of a root that is gone.
type plan struct {
	unit units.Unit
	// writes has the lead's first, if the lead has one.
	writes []write
	// confirm has the roots that a live read must find as they were judged, before anything is written.
	confirm []*units.Root
	// requeueAfter, if not zero, is when the step after this one is due.
	requeueAfter time.Duration
}

// write is a compare-and-swap of one assignment. Without before it creates, and without after it deletes.
type write struct {
	before *rules.ShardAssignment
	after  *rules.ShardAssignmentSpec
	// liveUID, if not nil, is the UID that a live read of the root must find first, or empty if it must find no root.
	// The watch of roots may be behind the controller that wrote the assignment.
	liveUID *types.UID
}

// missingLookups returns the roots that cannot be judged until their owners have been followed or their children looked for.
func missingLookups(inv *inventory.Inventory, claim *inventory.Claim) (missing []rules.RootReference) {
	for _, member := range claim.Members {
		if lost, _ := inv.Assignments.Lost(member.Ref); member.Untraced() || member.Unsearched(claim.Rules.Policy) && lost.Finding == "" {
			missing = append(missing, member.Ref)
		}
	}
	return missing
}

// lacksNamespace says whether a new lead has arrived before its namespace, whose labels the rules may select by.
func lacksNamespace(inv *inventory.Inventory, claim *inventory.Claim) bool {
	if len(claim.Members) == 0 {
		return false
	}
	lead := claim.Members[0]
	return !lead.Assigned() && lead.Ref.Namespace != "" && inv.Namespaces.Labels(lead.Ref.Namespace) == nil
}

// assignmentsChanged says whether a member's assignment is no longer the one in the claim. A plan must then be discarded:
// a root whose deleted assignment has just come back would look new, and its lead could be granted before it has drained.
func assignmentsChanged(inv *inventory.Inventory, claim *inventory.Claim) bool {
	return slices.ContainsFunc(claim.Members, func(member units.Member) bool { return inv.Assignments.Get(member.Ref) != member.Assignment })
}

// newPlan changes nothing.
func newPlan(inv *inventory.Inventory, claim *inventory.Claim, override units.Override) plan {
	if len(claim.Members) == 0 {
		return planRetirement(inv, claim.Root, claim.Rules)
	}
	unit, step := inv.Judge(claim.Members, claim.Rules, override)
	p := plan{unit: unit}

	// An assignment that someone deleted is first put back as it was, because its shard may still be writing.
	for _, member := range claim.Members {
		if spec, lost := inv.Assignments.Lost(member.Ref); lost {
			spec.Grant++
			p.writes, p.requeueAfter = append(p.writes, write{after: &spec}), time.Millisecond
		}
	}
	if len(p.writes) > 0 {
		return p
	}

	for i, spec := range step.Specs {
		member := claim.Members[i]
		before := member.Assignment
		if spec == nil || before != nil && equality.Semantic.DeepEqual(&before.Spec, spec) {
			continue
		}
		w := write{before: before, after: spec}
		if before != nil && (before.Spec.Deleted != nil || !member.Assigned()) {
			w.liveUID = &member.UID
		}
		p.writes = append(p.writes, w)
	}
	p.confirm = rootsThatMayBeBusy(claim, step)
	return p
}

// rootsThatMayBeBusy returns the roots with a busy expression that a step gives to another shard without a pin. The old
// operator's last write may have begun an operation, and the watch of roots may bring it later than the end of the drain.
func rootsThatMayBeBusy(claim *inventory.Claim, step handover.Step) (roots []*units.Root) {
	for i, member := range claim.Members {
		next := step.Specs[i]
		if !member.Assigned() || !member.Assignment.Spec.Draining || next.Pinned || next.Shard == "" || next.Shard == member.Assignment.Spec.Shard {
			continue
		}
		if slices.ContainsFunc(claim.Rules.Policy.Operator.Roots, func(kind rules.Root) bool { return kind.GroupKind == member.Ref.GroupKind && kind.Busy != "" }) {
			roots = append(roots, member.Root)
		}
	}
	return roots
}

// planRetirement deals with the assignment of a root that has been deleted, or whose kind is no longer a root kind.
func planRetirement(inv *inventory.Inventory, ref rules.RootReference, active inventory.ActiveRules) (p plan) {
	before := inv.Assignments.Get(ref)
	if before == nil {
		return plan{}
	}
	w, reason := write{before: before}, "the root was deleted"
	if !active.Policy.IsRoot(ref.GroupKind) {
		if active.Configuration.Draining {
			return plan{} // To the proxies it is still a root.
		}
		reason = "its kind is no longer a root kind"
	} else if before.Spec.Deleted == nil {
		if kind := inv.Roots.Kinds()[ref.GroupKind]; !kind.Loaded || kind.Err != nil {
			return plan{requeueAfter: time.Second} // The root may only seem to be gone.
		}
		w.liveUID = new(types.UID)
	}
	retention := handover.Retention
	if before.Spec.Shard != "" && !active.Policy.HasShard(before.Spec.Shard) {
		retention = 0 // A removed shard is not kept just so that it can clean up.
	}
	w.after, p.requeueAfter = handover.Retire(before, reason, retention, inv.Circumstances(active))
	if w.after == nil || !equality.Semantic.DeepEqual(&before.Spec, w.after) {
		p.writes = []write{w}
	}
	return p
}
