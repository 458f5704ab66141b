package proxies

import (
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/sharding/internal/handover"
)

// LargeUnits says whether the shard's proxies understand the records of a large unit.
func (s Shard) LargeUnits() (support handover.Support) {
	for _, proxy := range s.Proxies {
		switch {
		case proxy.Report.Implements(proxylease.FeatureLargeUnits):
			support = handover.SupportFull
		case proxy.Report.Reached > 0: // Until then, a proxy of any release may report nothing.
			return handover.SupportLacking
		}
	}
	return support
}
