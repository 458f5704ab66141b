package proxies

import (
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"shardgate.dev/shardgate/internal/proxylease"
)

func TestABreakerIsKnownOnlyIfEveryProxyCounts(t *testing.T) {
	limits := []proxylease.Feature{proxylease.FeatureLimits}
	counting := proxylease.Report{Reached: 1, Features: limits, Breaker: &proxylease.Breaker{}}
	for want, report := range map[string]proxylease.Report{
		"":             {},
		"too old":      {Reached: 1},
		"not read it":  {Reached: 1, Features: limits},
		"cannot count": {Reached: 1, Features: limits, Breaker: &proxylease.Breaker{Error: "forbidden"}},
	} {
		shard := Shard{Proxies: []*Proxy{{Lease: &coordinationv1.Lease{}, Report: counting}, {Lease: &coordinationv1.Lease{}, Report: report}}}
		if got := shard.BreakerUnknown(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
