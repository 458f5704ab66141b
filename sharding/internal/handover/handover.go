// Package handover decides what to write next to a unit's ShardAssignments. It is a pure function of their state, so a new
// controller continues wherever the last one stopped. Start reading at Next. An assignment goes through these states:
//
//	          drain              every proxy of A has let go
//	in A ─────────────▶ draining ───────────────────────────▶ in B, or held
//	  ▲                    │
//	  └──── called off ────┘               new or held ──▶ in B, at once
package handover

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// An assignment remembers these many earlier shards, and these many moves.
const maxPrevious, maxMoves = 8, 5

// Circumstances is everything that the next step depends on, besides the assignments.
type Circumstances struct {
	Now time.Time
	// Lacks names what a shard needs before units can move to it, such as "a live proxy of canary". It is empty if the shard is ready.
	Lacks func(shard string) string
	// LacksForRestart is like Lacks, for what both shards of a move need under `handover: Restart`. It is nil under Live.
	LacksForRestart func(shard string) string
	// LargeUnits says whether a shard can be given the records of a large unit. See describeUnit.
	LargeUnits func(shard string) Support
	// Accepts says whether a shard may be given a unit with these versions.
	Accepts func(shard string, unit rules.Facts) bool
	// Released reports whether every proxy of the losing shard has acknowledged this version of a draining assignment, and so
	// has no write to it in flight.
	Released func(*rules.ShardAssignment) bool
}

// Step is what a unit's assignments should say next.
type Step struct {
	// Specs has one entry for each member of the unit. It is nil for a new root that must not get an assignment yet.
	Specs []*rules.ShardAssignmentSpec
	// Awaited, if not empty, names what the target shard lacks, so that the move cannot start.
	Awaited string
}

// Next returns the next step toward a judged unit's target. The lead is the first member. No root is granted to another shard
// until every root that leaves has been drained and released.
func Next(members []units.Member, judged *units.Unit, c Circumstances) Step {
	step := Step{Specs: make([]*rules.ShardAssignmentSpec, len(members))}
	target := judged.Target
	places := slices.Repeat([]units.Placement{target}, len(members))
	if c.LacksForRestart != nil {
		if step.Awaited = awaitedForRestart(members, target, c); step.Awaited != "" {
			c.Lacks = func(string) string { return step.Awaited } // Gathering the roots elsewhere meanwhile would be a move too.
			places = placesWhileWaiting(members, judged, target.WaitingReason(step.Awaited), c)
		}
	} else if target.Shard != "" && c.Lacks(target.Shard) != "" && slices.ContainsFunc(members, func(m units.Member) bool { return hasShard(m) && leaves(m, target) }) {
		step.Awaited = c.Lacks(target.Shard)
		places = placesWhileWaiting(members, judged, target.WaitingReason(step.Awaited), c)
	}
	if target.Scattered {
		places, step.Awaited = placesAsTheyAre(members, judged, c), ""
	}
	released := true
	for i, member := range members {
		if leaves(member, places[i]) {
			released = released && member.Assignment.Spec.Draining && c.Released(member.Assignment)
		}
	}

	unit, ofOthers := describeUnit(members, places, c)
	for i, member := range members {
		if i > 0 {
			unit = ofOthers
		}
		switch {
		case !released && leaves(member, places[i]):
			step.Specs[i] = drain(member, places[i], unit, c.Now)
		case !released && !hasShard(member) && leaves(members[0], places[0]):
			// This root has no shard yet. It joins the unit once the lead has arrived, so that no shard sees it without the
			// lead.
			if member.Assignment != nil {
				step.Specs[i] = &member.Assignment.Spec
			}
		default:
			step.Specs[i] = grant(member, places[i], unit, c.Now)
		}
	}
	return step
}

// placesWhileWaiting returns where each member should be while the target shard is not ready. No shard may write a unit whose
// roots are in several shards, so the roots gather in the shard of the first one that has a shard, if that shard can take them.
func placesWhileWaiting(members []units.Member, judged *units.Unit, reason string, c Circumstances) []units.Placement {
	stay := func(member units.Member) units.Placement {
		if member.Assignment.Spec.Shard == judged.Target.Shard {
			return judged.Target
		}
		at := &member.Assignment.Spec
		return units.Placement{Shard: at.Shard, Rule: at.Rule, Reason: reason, Rollouts: judged.Target.Rollouts, FailedOverFrom: at.FailedOverFrom}
	}
	gatherAt := stay(members[slices.IndexFunc(members, hasShard)])
	accepted := c.Accepts(gatherAt.Shard, judged.Facts)
	places := make([]units.Placement, len(members))
	for i, member := range members {
		switch {
		case hasShard(member) && !leaves(member, judged.Target):
			places[i] = judged.Target
		case accepted && (c.Lacks(gatherAt.Shard) == "" || !hasShard(member) && hasShard(members[0])):
			places[i] = gatherAt
		case hasShard(member):
			places[i] = stay(member)
		default:
			places[i] = judged.Target
		}
	}
	return places
}

// placesAsTheyAre leaves each member that has a shard in it. The others go to the target, if that accepts the unit.
func placesAsTheyAre(members []units.Member, judged *units.Unit, c Circumstances) []units.Placement {
	target := judged.Target
	refused := target.Shard != "" && !c.Accepts(target.Shard, judged.Facts)
	places := slices.Repeat([]units.Placement{target}, len(members))
	for i, member := range members {
		switch {
		case hasShard(member):
			places[i].Shard = member.Assignment.Spec.Shard
		case refused:
			places[i].Shard, places[i].Reason = "", "held: its unit cannot leave "+target.Shard+", which does not accept its version"
		}
	}
	return places
}

// hasShard reports whether this root, and not an earlier one of the same name, is assigned to a shard.
func hasShard(member units.Member) bool {
	return member.Assigned() && member.Assignment.Spec.Shard != ""
}

// leaves reports whether the member's assignment names another shard than place. The assignment may be that of an earlier root
// of the same name, which must be drained too.
func leaves(member units.Member, place units.Placement) bool {
	return member.Assignment != nil && member.Assignment.Spec.Shard != "" && member.Assignment.Spec.Shard != place.Shard
}

func drain(member units.Member, place units.Placement, unit *rules.Unit, now time.Time) *rules.ShardAssignmentSpec {
	spec := member.Assignment.Spec
	if spec.Draining {
		return &spec // The proxies would have to acknowledge a rewritten assignment again.
	}
	// An earlier release did not record the arrival, and its estimate comes from Since, which is about to change.
	spec.Arrived = &metav1.Time{Time: member.Assignment.InShardSince()}
	spec.Draining, spec.Since = true, &metav1.MicroTime{Time: now}
	spec.Reason = "moving to " + place.Shard + ": " + place.Reason
	if place.Shard == "" {
		spec.Reason = "about to be " + place.Reason
	}
	if member.Assigned() {
		spec.Unit, spec.Rollouts, spec.Finding = unit, place.Rollouts, member.Found()
	}
	return &spec
}

func grant(member units.Member, place units.Placement, unit *rules.Unit, now time.Time) *rules.ShardAssignmentSpec {
	var before rules.ShardAssignmentSpec
	if member.Assignment != nil {
		before = member.Assignment.Spec
	}
	spec := &rules.ShardAssignmentSpec{
		Root: member.Ref, UID: member.UID, Unit: unit, Finding: member.Found(),
		Shard: place.Shard, Rule: place.Rule, Reason: place.Reason, Rollouts: place.Rollouts,
		Grant: before.Grant, Since: before.Since, Previous: before.Previous,
		Pinned: place.Pinned, FailedOverFrom: place.FailedOverFrom, Arrived: before.Arrived, Moves: before.Moves,
	}
	if unit != nil && unit.Size == 0 {
		spec.Reason = place.FollowingReason(unit.Lead)
	}
	switch {
	case member.Assignment == nil, !member.Assigned() && before.Deleted != nil:
		spec.Arrived, spec.Moves = &metav1.Time{Time: now}, nil
	case before.Shard != place.Shard:
		move := rules.Move{Time: metav1.Time{Time: now}, From: before.Shard, To: place.Shard, Reason: place.Reason}
		spec.Arrived, spec.Moves = &move.Time, append([]rules.Move{move}, before.Moves[:min(len(before.Moves), maxMoves-1)]...)
	}
	if !member.Assigned() || before.Draining || before.Deleted != nil || before.Shard != place.Shard {
		spec.Grant, spec.Since = before.Grant+1, &metav1.MicroTime{Time: now}
	}
	if leaves(member, place) {
		previous := slices.Compact(append([]string{before.Shard}, before.Previous...))
		spec.Previous = previous[:min(len(previous), maxPrevious)]
	}
	return spec
}
