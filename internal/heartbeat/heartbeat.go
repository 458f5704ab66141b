// Package heartbeat interprets status.lastHeartbeatTime of a ShardRules. The controller sets it regularly,
// so that the command line can tell a current status from one that a stopped controller left behind.
package heartbeat

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"shardgate.dev/shardgate/rules"
)

const (
	every = 10 * time.Second
	// stoppedAfter leaves room for a change of leader, or for clocks that differ by some seconds.
	stoppedAfter = 30 * time.Second
)

// Due says whether the controller should set the heartbeat again. One that lies in the future came from a wrong clock, and is due too.
func Due(status *rules.ShardRulesStatus) bool {
	return status.LastHeartbeatTime == nil || time.Since(status.LastHeartbeatTime.Time).Abs() >= every
}

// Stopped says whether several heartbeats have been missed. It is false for the status of an older controller, which has none.
func Stopped(status *rules.ShardRulesStatus) bool {
	return status.LastHeartbeatTime != nil && time.Since(status.LastHeartbeatTime.Time) > stoppedAfter
}

// Age returns the time since the last heartbeat, as kubectl prints an age. The status must have one.
func Age(status *rules.ShardRulesStatus) string {
	return duration.HumanDuration(max(time.Since(status.LastHeartbeatTime.Time), 0))
}
