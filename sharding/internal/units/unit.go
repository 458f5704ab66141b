// Package units joins roots into units and judges where each belongs. It does no I/O,
// so the controller and `shardgate plan` share it.
package units

import (
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
)

// Unit is a judged unit.
type Unit struct {
	rules.Facts
	// Roots has the lead first.
	Roots []rules.RootReference
	// Created is when the lead was.
	Created time.Time
	// New says that no root has been assigned yet.
	New bool
	// Shard has the unit, or is giving it up. It is empty for a held or new unit.
	Shard string
	// Rollouts are the marks in the lead's assignment, else in that of another root.
	Rollouts []string
	// Leaving says that a move out of Shard has been decided, though it may be waiting for its target.
	Leaving bool
	// Former is the shard of a new unit whose roots have replaced others of the same names, as in a restore.
	// Rollouts are then the marks of those earlier roots.
	Former string
	// Apart, if not nil, is a linked root that is kept out of the unit, because a rollout has moved only one of the two.
	Apart *rules.RootReference
	// Healthy says whether all roots are.
	Healthy bool
	// Ruled is what the rules alone say. With Doubt it is where the unit stays.
	Ruled rules.Decision
	// Doubt says why the unit cannot be judged. An Override is not asked about such a unit.
	Doubt error
	// Watched says whether the live proxies of a shard report watches that cover every root.
	Watched func(shard string) bool

	// An Override sees none of the fields below.

	// Target is where the unit is to be.
	Target Placement
	// Awaited, if not empty, says what keeps the unit from the shard that was chosen for it.
	Awaited string
	// Moving says that some root is not yet, or no longer, in the target's hands.
	Moving bool
	// MayWrite says that Shard has a live proxy, and that each has opened the unit's fence. Only a snapshot has it.
	MayWrite bool
	// Unattended, if not empty, says why Shard's operator is not known to be at work on the unit. Only a snapshot has it.
	Unattended string
	// HealthChanged is when this controller saw Healthy change, or first saw the unit.
	HealthChanged time.Time
}

// RuledAs says whether a decision is the one that the unit was judged by.
func (u *Unit) RuledAs(ruled rules.Decision) bool {
	return u.Ruled.Shard == ruled.Shard && u.Ruled.Rule == ruled.Rule && u.Ruled.Reason == ruled.Reason && slices.Equal(u.Ruled.Refused, ruled.Refused)
}

// Placement is what is recorded in a unit's assignments.
type Placement struct {
	// Shard is empty to hold the unit.
	Shard    string
	Rule     string
	Reason   string
	Rollouts []string
	// Awaited, if not empty, says what keeps the unit in Shard against the rules.
	Awaited string
}

// Override may replace the placement that the rules propose, which carries the unit's present Rollouts.
// It is called at every judgement, under the controller's lock: it must be quick, and may not call back.
type Override func(policy *rules.Policy, unit *Unit, proposed Placement) Placement

// Snapshot is every unit of one ShardRules, in no order.
type Snapshot struct {
	Policy *rules.Policy
	// Generation is that of the ShardRules that Policy came from.
	Generation int64
	Units      []Unit
	// Operators has an entry for each shard that has a live proxy.
	Operators map[string]Operator
	// Stale, if not nil, is the failure of a watch that Units depend on.
	Stale error
}

// Operator is what the proxies of a shard tell of its operator.
type Operator struct {
	// Runs has one sorted entry for each replica that is at work. The entry changes when that replica has had a break.
	Runs []string
	// Heard is the time up to which all of those are known to have been at work.
	Heard time.Time
	// Outdated names a proxy that is too old to tell anything, if there is one.
	Outdated string
}
