package shardrules

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

// maxNote is the most that the API server takes for the text of an Event.
const maxNote = 1024

// announce records an Event for each thing that needs attention in the stored status, and did not in the earlier one.
func (s *syncer) announce(before *rules.ShardRulesStatus) {
	after := &s.object.Status
	if edit := after.PendingEdit; edit != nil && (before.PendingEdit == nil || before.PendingEdit.Generation != edit.Generation) {
		s.event(corev1.EventTypeWarning, reasonAwaitingApproval, describePending(s.object.Name, after))
	}
	for _, warning := range after.Warnings {
		if !slices.ContainsFunc(before.Warnings, func(old rules.Warning) bool {
			return old.Reason == warning.Reason && old.Shard == warning.Shard && old.Subject == warning.Subject
		}) {
			s.event(corev1.EventTypeWarning, string(warning.Reason), warning.Message)
		}
	}
}

// announceMoves records an Event for an edit that has just come into force, if it moves any unit.
func (s *syncer) announceMoves(moves inventory.Moves) {
	if total := moves.ByRules.Total() + moves.ByPins.Total(); total > 0 {
		s.event(corev1.EventTypeNormal, "UnitsMoving", fmt.Sprintf("generation %d moves %s: %s",
			s.specs.generation, plural(int(total), "unit", "units"), inventory.DescribeRoutes(moves.ByRules, moves.ByPins)))
	}
}

func (s *syncer) event(kind, reason, message string) {
	s.events.Eventf(s.object, nil, kind, reason, "Place", "%s", truncate(message, maxNote))
	s.log.Info("event", "reason", reason, "message", message)
}
