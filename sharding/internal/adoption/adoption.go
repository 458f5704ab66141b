// Package adoption decides when an operator that ran before Shardgate is known to be behind a proxy.
//
// That operator sees and writes every unit until it is replaced. The shard with keepLeases competes for its leader leases
// under their original names, so once that shard holds them all, the old operator has stopped. No other shard gets a unit before.
package adoption

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// Next returns the state of adoption, or nil if the configuration calls for none. Occupied yields the shards that have
// an assignment. If another shard has one, the units are sharded already, and are not pulled back.
func Next(config *rules.Configuration, before *rules.Adoption, live map[string]proxies.Shard, occupied iter.Seq[string]) *rules.Adoption {
	if config.KeepLeases == "" || len(config.Leases) == 0 {
		return nil
	}
	acquired := live[config.KeepLeases].Acquired
	if before != nil {
		if before.Complete {
			return before
		}
		acquired = slices.Concat(acquired, before.Acquired)
	}
	next := &rules.Adoption{}
	for _, lease := range config.Leases {
		if slices.Contains(acquired, lease) {
			next.Acquired = append(next.Acquired, lease)
		}
	}
	next.Complete = len(next.Acquired) == len(config.Leases)
	for shard := range occupied {
		next.Complete = next.Complete || shard != config.KeepLeases
	}
	return next
}

// OnlyShard returns the one shard that may be given units, or "" once all may.
func OnlyShard(config *rules.Configuration, state *rules.Adoption) string {
	if state == nil || state.Complete {
		return ""
	}
	return config.KeepLeases
}

// Describe says what the adoption waits for, or returns "" if it waits for nothing.
func Describe(config *rules.Configuration, state *rules.Adoption) string {
	if OnlyShard(config, state) == "" {
		return ""
	}
	awaited := sets.List(sets.New(config.Leases...).Delete(state.Acquired...))
	return fmt.Sprintf("No other shard gets a unit until a proxy of %s has seen its operator acquire %s", config.KeepLeases, strings.Join(awaited, " and "))
}
