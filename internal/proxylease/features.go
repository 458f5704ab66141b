package proxylease

import "slices"

// Feature is something that the controller can ask of a proxy, and that an older proxy would not understand.
type Feature string

// The values of Feature.
const (
	// FeatureLimits is a shard's limits: writesPerSecond and the breaker.
	FeatureLimits Feature = "limits"
	// FeatureLargeUnits is the form of rules.Unit in which only the lead's assignment has the size.
	FeatureLargeUnits Feature = "largeUnits"
)

// IsOlder says whether the proxy is of a release that does not describe its operator. A newer one
// does not do so either until it has read the assignments.
func (r Report) IsOlder() bool { return r.Operator == nil && r.Reached > 0 }

// Implements says whether the proxy has a feature. An older proxy has none.
func (r Report) Implements(feature Feature) bool { return slices.Contains(r.Features, feature) }
