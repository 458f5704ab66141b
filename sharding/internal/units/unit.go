// Package units joins roots into units (Graph), and decides which shard each unit should have (Judge). It does no I/O, so the
// controller, `shardgate plan` and `shardgate explain` all use it.
package units

import (
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
)

// Unit is the result of judging a unit: where it is, where it should be, and why.
type Unit struct {
	rules.Facts
	// Roots lists the unit's roots, the lead first.
	Roots []rules.RootReference
	// Reconciled are the Roots that are not passive, so that an operator must watch and read them.
	Reconciled []rules.RootReference
	// Created is the creation time of the lead.
	Created time.Time
	// New means that none of the roots has an assignment yet.
	New bool
	// Shard is the shard that has the unit now, or is giving it up. It is empty for a held or new unit.
	Shard string
	// Rollouts are the marks of the rollouts that have moved the unit. They come from the lead's assignment, or else from that
	// of another root.
	Rollouts []string
	// Leaving means that the unit's move out of Shard has been decided. The move may still be waiting for its target.
	Leaving bool
	// Former is set for a new unit whose roots have replaced others of the same names, as in a restore from a backup. It is the
	// shard of those earlier roots, and Rollouts holds their marks.
	Former string
	// Apart, if not nil, is a linked root that is kept out of the unit, because a rollout has moved only one of the two.
	Apart *rules.RootReference
	// Healthy means that every root is healthy.
	Healthy bool
	// Busy, if not empty, says which root is in the middle of an operation. Only a pin then moves the unit to another shard.
	Busy string
	// BusyError says why the busy expression fails for a root, which therefore counts as busy.
	BusyError error
	// Pins are those that name a root of the unit. If there is any, the Override's shard is ignored, and only its marks count.
	Pins []rules.Pin
	// Ruled is what the rules decide, before any rollout. If Doubt is set, it is where the unit stays.
	Ruled rules.Decision
	// Doubt says why the unit cannot be judged, such as an expression that fails for it. The Override is not asked about such a
	// unit.
	Doubt error
	// Watched says whether the live proxies of a shard report watches that cover every root in Reconciled.
	Watched func(shard string) bool

	// The fields below are not set yet when an Override sees the unit.

	// Proposed is where the rules and the Override put the unit, before pins, a failover or a busy root have their say.
	Proposed Placement
	// OverriddenRule names the rule that gives the unit to another shard than the one to which a rollout takes it.
	OverriddenRule string
	// PinBlocked, if not empty, says why the unit's pins have no effect, and what to do. The unit then stays where it is.
	PinBlocked string
	// Destination is the shard that the unit is bound for. Unlike Target, it ignores what the move has to wait for.
	Destination string
	// Target is where the unit should be.
	Target Placement
	// Awaited, if not empty, says what keeps the unit from the shard that was chosen for it.
	Awaited string
	// Moving means that some root has no assignment, is draining, or is not in the target shard, or that the unit waits to
	// move.
	Moving bool
	// MayWrite means that Shard has a live proxy, and that each of its proxies has opened the unit's fence. It is set only in a
	// Snapshot.
	MayWrite bool
	// Unattended, if not empty, says why Shard's operator is not known to be at work on the unit. It is set only in a Snapshot.
	Unattended string
	// HealthChanged is when this controller saw Healthy change, or first saw the unit.
	HealthChanged time.Time
}

// RuledAs reports whether the rules made this same decision when the unit was last judged.
func (u *Unit) RuledAs(ruled rules.Decision) bool {
	return u.Ruled.Shard == ruled.Shard && u.Ruled.Rule == ruled.Rule && u.Ruled.Reason == ruled.Reason && slices.Equal(u.Ruled.Refused, ruled.Refused)
}

// Placement is a unit's shard with the reasons for it, as its assignments record them.
type Placement struct {
	// Shard is empty to hold the unit.
	Shard    string
	Rule     string
	Reason   string
	Rollouts []string
	// Pinned says that a pin chose Shard.
	Pinned bool
	// FailedOverFrom is the shard that the rules chose, if Shard stands in for it.
	FailedOverFrom string
	// Scattered leaves each root that has a shard in that shard, although no operator may write a unit that is in several.
	Scattered bool
	// Awaited, if not empty, says what keeps the unit in Shard against the rules.
	Awaited string
}

// Override may replace the placement that the rules propose. The proposal carries the marks that the unit has now. It is called
// at every judgement, from several goroutines at once and under no lock.
type Override func(policy *rules.Policy, unit *Unit, proposed Placement) Placement

// Snapshot is every unit of one ShardRules, in no order.
type Snapshot struct {
	Policy *rules.Policy
	Units  []Unit
	// Operators has an entry for each shard that has a live proxy.
	Operators map[string]Operator
	// Stale, if not nil, is the failure of a watch that Units depend on.
	Stale error
}

// Operator is what the proxies of a shard report about its operator.
type Operator struct {
	// Runs has one sorted entry for each replica that is at work. The entry changes when that replica has had a break.
	Runs []string
	// Heard is the time up to which all replicas in Runs are known to have been at work.
	Heard time.Time
	// Outdated names a proxy of a release that does not report on its operator, if the shard has one.
	Outdated string
	// Tripped, if not empty, describes the trip of the shard's breaker.
	Tripped string
	// BreakerUnknown, if not empty, says why the shard's breaker might not trip, or a trip might not be reported.
	BreakerUnknown string
}
