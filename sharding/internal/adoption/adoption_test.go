package adoption

import (
	"slices"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

func TestAdoptionEndsWhenTheKeepingShardHasHeldEveryLease(t *testing.T) {
	config := &rules.Configuration{KeepLeases: "stable", Leases: []string{"first", "second"}}
	holds := func(shard string, leases ...string) map[string]proxies.Shard {
		return map[string]proxies.Shard{shard: {Report: proxylease.Report{Acquired: leases}}}
	}
	for name, c := range map[string]struct {
		before   *rules.Adoption
		live     map[string]proxies.Shard
		occupied []string
		awaited  string
	}{
		"no proxy":                  {nil, nil, []string{"stable"}, "first and second"},
		"one of two leases":         {nil, holds("stable", "first"), nil, "second"},
		"another shard's leases":    {nil, holds("canary", "first", "second"), nil, "first and second"},
		"one lease after the other": {&rules.Adoption{Acquired: []string{"first"}}, holds("stable", "second"), nil, ""},
		"a proxy that has gone":     {&rules.Adoption{Complete: true}, nil, nil, ""},
		"units in another shard":    {nil, nil, []string{"canary"}, ""},
	} {
		state := Next(config, c.before, c.live, slices.Values(c.occupied))
		_, awaited, _ := strings.Cut(Describe(config, state), "acquire ")
		if awaited != c.awaited || (OnlyShard(config, state) == "stable") != (c.awaited != "") {
			t.Errorf("%s: the state is %+v, and it waits for %q", name, state, awaited)
		}
	}
}
