package proxies

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/proxylease"
)

// BreakerUnknown returns the value of units.Operator.BreakerUnknown for a shard that has a breaker.
func (s Shard) BreakerUnknown() string {
	var causes []string
	for _, proxy := range s.Proxies {
		pod := cmp.Or(ptr.Deref(proxy.Lease.Spec.HolderIdentity, ""), proxy.Lease.Name)
		switch report := proxy.Report; {
		case report.Reached == 0: // It has not read the assignments, and so lets no write through.
		case !report.Implements(proxylease.FeatureLimits):
			causes = append(causes, fmt.Sprintf("the proxy %s is too old to have one: upgrade that proxy", pod))
		case report.Breaker == nil:
			causes = append(causes, fmt.Sprintf("the proxy %s has not read it yet", pod))
		case report.Breaker.Error != "":
			causes = append(causes, fmt.Sprintf("the proxy %s cannot count destructive writes: see the warning BreakerFailing of the ShardRules", pod))
		}
	}
	if len(causes) == 0 {
		return ""
	}
	return slices.Min(causes)
}
