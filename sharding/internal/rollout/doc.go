// Package rollout decides what ShardRollouts do, as pure functions of state and time. Start reading at Advance. In this
// package, From and To are the shards in a rollout's spec.from and spec.to.
//
// A unit moves in two phases. First, Advance lists it in the rollout's status.inFlight. The status is stored by
// compare-and-swap, so a stale or deposed controller cannot exceed maxInFlight. Then Chain.Override gives the listed unit to
// To, and adds a mark: the rollout's ID, stored in spec.rollouts of the unit's ShardAssignments. The mark keeps the unit in To
// after it has left status.inFlight.
package rollout
