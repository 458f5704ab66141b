// Package rollout decides what ShardRollouts do, as pure functions of state and time.
//
// A unit moves in two phases. Advance lists it in the rollout's status, which is stored by
// compare-and-swap, so no stale or deposed controller can exceed maxInFlight. Chain.Override then
// gives the listed unit to the new shard, with a mark that is stored in its assignments and
// keeps it there after it has left the list.
package rollout
