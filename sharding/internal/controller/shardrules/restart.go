package shardrules

import (
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
)

const reasonCannotRestart = "CannotRestart"

// withRestarts completes the reason and the message of the Ready condition for `handover: Restart`.
func (s state) withRestarts(configuration *rules.Configuration, reason, message string) (string, string) {
	// An operator stays cut off even if the rules go back to Live.
	for _, name := range configuration.Shards {
		for _, proxy := range s.proxies.Live[name].Proxies {
			if restart := proxy.Report.Restart; restart != nil && restart.CutOff != "" && !slices.Contains(stalledReasons, reason) {
				return reasonCannotRestart, proxy.String() + " refuses every request, because " + restart.CutOff
			}
		}
	}
	if configuration.Handover != rules.HandoverRestart {
		return reason, message
	}
	switch reason {
	case reasonMoving, reasonChangingLinks, reasonChangingDefault:
		drains := func(shard string) bool { return configuration.Draining || s.units.Moving[shard] > 0 }
		if awaited := s.proxies.All.AwaitedForRestart(drains, time.Now()); awaited != "" {
			message += ": waiting for " + awaited
		}
	case reasonPlaced: // Users should learn of it before the move that they need, which may be an abort.
		for _, name := range configuration.Shards {
			if lacks := s.proxies.Live[name].LacksForRestart(); lacks != "" {
				return reasonCannotRestart, "no unit can leave or enter shard " + name + ": waiting for " + lacks
			}
		}
	}
	return reason, message
}
