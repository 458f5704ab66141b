package rollout

import (
	"testing"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

func TestWhenAWatchHasReachedALiveRead(t *testing.T) {
	type versions = map[rules.RootReference]uint64
	a, b, c := rules.RootReference{Name: "a"}, rules.RootReference{Name: "b"}, rules.RootReference{Name: "c"}
	live := cluster.Versions{Roots: versions{a: 5, b: 7}, At: 10}
	for name, test := range map[string]struct {
		known   versions
		reached bool
	}{
		"the same versions": {versions{a: 5, b: 7}, true},
		"a later change":    {versions{a: 11}, true},
		"a missed change":   {versions{a: 5, b: 6}, false},
		"a missed creation": {versions{a: 5}, false},
		"a missed deletion": {versions{a: 5, b: 7, c: 3}, false},
	} {
		if hasReached(test.known, live) != test.reached {
			t.Errorf("%s: reached is %v", name, !test.reached)
		}
	}
}
