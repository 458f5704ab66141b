// Package heartbeat tells a ShardRules' status that a controller keeps up to date from one that was left behind.
package heartbeat

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"shardgate.dev/shardgate/rules"
)

const (
	every = 10 * time.Second
	// This leaves room for a change of leader, or for clocks that differ by some seconds.
	stoppedAfter = 30 * time.Second
)

// Due says whether the controller should confirm the status again. A time in the future is from a clock that was wrong.
func Due(status *rules.ShardRulesStatus) bool {
	return status.LastHeartbeatTime == nil || time.Since(status.LastHeartbeatTime.Time).Abs() >= every
}

// Stopped says whether several heartbeats have been missed. It is false for the status of an older controller, which has none.
func Stopped(status *rules.ShardRulesStatus) bool {
	return status.LastHeartbeatTime != nil && time.Since(status.LastHeartbeatTime.Time) > stoppedAfter
}

// Age gives the time since the last heartbeat, as kubectl prints an age. The status must have one.
func Age(status *rules.ShardRulesStatus) string {
	return duration.HumanDuration(max(time.Since(status.LastHeartbeatTime.Time), 0))
}
