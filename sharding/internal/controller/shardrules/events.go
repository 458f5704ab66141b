package shardrules

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/rules"
)

// maxNote is the most that the API server takes for the text of an Event.
const maxNote = 1024

// announce records an Event for each thing that needs attention in the stored status, and did not in the earlier one.
func (s *syncer) announce(before *rules.ShardRulesStatus) {
	after := &s.object.Status
	for _, warning := range after.Warnings {
		if !slices.ContainsFunc(before.Warnings, func(old rules.Warning) bool {
			return old.Reason == warning.Reason && old.Shard == warning.Shard && old.Subject == warning.Subject
		}) {
			s.event(corev1.EventTypeWarning, string(warning.Reason), warning.Message)
		}
	}
}

func (s *syncer) event(kind, reason, message string) {
	s.events.Eventf(s.object, nil, kind, reason, "Place", "%s", truncate(message, maxNote))
	s.log.Info("event", "reason", reason, "message", message)
}
