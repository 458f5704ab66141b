package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/rules"
)

// warningChecks says under which check, and how gravely, each warning of a ShardRules' status is reported.
// A reason that is not listed, such as one of a later release, is a Warning under rules.
var warningChecks = map[rules.WarningReason]Finding{
	rules.WarningPinUnknownUnit:    {Check: "pins", Level: Warning},
	rules.WarningPinBlocked:        {Check: "pins", Level: Problem, Remedy: "change the unit's pins with `shardgate move` or `shardgate unpin`"},
	rules.WarningRuleOverridden:    {Check: "rollouts", Level: Warning},
	rules.WarningFailedOver:        {Check: "failover", Level: Warning},
	rules.WarningBreakerFailing:    {Check: "limits", Level: Problem, Remedy: "correct that error"},
	rules.WarningLimitsNotEnforced: {Check: "limits", Level: Problem, Remedy: "replace that Pod with one that has this release's proxy"},
	rules.WarningContestedObject:   {Check: "description", Level: Warning},
	rules.WarningHiddenRead:        {Check: "description", Level: Warning},
	rules.WarningLargeUnit:         {Check: "description", Level: Warning},
	rules.WarningBusyUnknown:       {Check: "description", Level: Warning},
}

// checkWarnings passes on what the controller has found.
func (e *examination) checkWarnings(r *rules.ShardRules) {
	if edit := r.Status.PendingEdit; edit != nil {
		e.add("limits", Problem, fmt.Sprintf("undo the edit, or approve it with `kubectl patch shardrules %s --type merge -p '{\"spec\": {\"approvedGeneration\": %d}}'`", r.Name, edit.Generation),
			"generation %d of ShardRules %s is not in force, because it would move %d units (%s)", edit.Generation, r.Name, edit.Moves, edit.Summary)
	}
	for _, warning := range r.Status.Warnings {
		// checkBreakers reads the breakers themselves, and so needs no controller.
		if warning.Reason != rules.WarningBreakerTripped {
			as := warningChecks[warning.Reason]
			e.add(cmp.Or(as.Check, "rules"), cmp.Or(as.Level, Warning), as.Remedy, "%s: %s", r.Name, warning.Message)
		}
	}
	for _, shard := range r.Status.Shards {
		if shard.Pinned > 0 {
			e.add("pins", OK, "", "shard %s of %s has pinned units: %d", shard.Name, r.Name, shard.Pinned)
		}
	}
}

// checkBreakers reports on each shard that has a limit on destructive writes.
func (e *examination) checkBreakers(r *rules.ShardRules) {
	for _, shard := range r.Status.Configuration.Shards {
		limit := r.Status.Configuration.Limits[shard].Destructive
		if limit == nil {
			continue
		}
		var state breaker.State
		var err error
		if i := slices.IndexFunc(e.systemLeases, func(l coordinationv1.Lease) bool { return l.Name == breaker.LeaseName(r.Name, shard) }); i >= 0 {
			state, err = breaker.Read(&e.systemLeases[i])
		}
		reset := fmt.Sprintf("run `shardgate breaker reset %s --shard %s`", r.Name, shard)
		switch {
		case err != nil:
			e.add("limits", Problem, reset, "the breaker of shard %s of %s cannot be read: %v", shard, r.Name, err)
		case state.Trip != nil:
			e.add("limits", Problem, "stop or replace that shard's operator, and then "+reset,
				"the destructive writes of shard %s of %s are refused: %s. It had deleted %s", shard, r.Name, state.Trip, describeDeletes(state.Deletes))
		default:
			e.add("limits", OK, "", "the breaker of shard %s of %s has not tripped, and allows %d deletes in %s", shard, r.Name, limit.Max, limit.Per.Duration)
		}
	}
}

// maxDeletesNamed keeps a finding to a line or two. `shardgate breaker reset` names them all.
const maxDeletesNamed = 10

func describeDeletes(deletes []breaker.Delete) string {
	var names []string
	for _, deleted := range deletes[:min(len(deletes), maxDeletesNamed)] {
		names = append(names, deleted.Object)
	}
	if len(deletes) > maxDeletesNamed {
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}
