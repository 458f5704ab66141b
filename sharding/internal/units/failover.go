package units

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// Availability is what a failover goes by. It must not be changed. With the zero value no unit fails over and none returns.
type Availability struct {
	// Working has the shards whose operator is at work.
	Working sets.Set[string]
	// Absent says how long each of the other shards has been without one.
	Absent map[string]time.Duration
	// Returning has the leads of the failed-over units whose turn it is to go back.
	Returning sets.Set[rules.RootReference]
}

// failOver gives a unit to another shard of its spread while its own has no operator, and keeps it there until its turn to
// return. The assignment records that, so a new controller does not send all such units back at once.
func (j *Judge) failOver(unit *Unit, present Placement) {
	home := unit.Ruled.Shard
	after, shards := j.Policy.Failover(unit.Ruled.Rule, unit.Lead)
	// A unit that a rollout has taken is in a version that the spread does not have.
	if after == 0 || unit.Target.Shard != home || unit.Target.Rule != unit.Ruled.Rule {
		return
	}
	failed := func(shard string) bool { return j.Availability.Absent[shard] >= after }
	away := present.FailedOverFrom == home && unit.Shard != home
	if !away && !failed(home) || j.Availability.Returning.Has(unit.Lead) {
		return
	}
	shards = slices.DeleteFunc(shards, func(shard string) bool { return !j.Policy.Accepts(shard, unit.Facts) })
	standIn := unit.Shard
	if inSpread := slices.Contains(shards, standIn); !inSpread || failed(standIn) {
		// The unit's own shard comes first, so it goes straight back if that is at work.
		i := slices.IndexFunc(shards, func(shard string) bool { return j.Availability.Working.Has(shard) && unit.Watched(shard) })
		if i >= 0 {
			standIn = shards[i]
		} else if !inSpread {
			return
		}
	}
	if standIn != home {
		unit.Target.Shard, unit.Target.FailedOverFrom = standIn, home
		unit.Target.Reason = fmt.Sprintf("rule %s gives it to %s, which had no operator for %v", unit.Ruled.Rule, home, after)
	}
}
