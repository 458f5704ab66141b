package chaos

import (
	"maps"
	"math/rand/v2"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

const reservedLabel = "chaos.example.com/reserved"

var lanes = []string{"a", "b", "c", "d", "e", "f", "g", "h"}

// routing is where the test wants units to be, worked out without the controller's code.
type routing struct {
	shards []string
	// byLane gives each lane a shard, or none to hold it.
	byLane map[string]string
	// pins give units a shard, whatever else is said here.
	pins map[*unit]string
	// reserved namespaces go to the last shard, whatever their units' lanes.
	reserved map[string]bool
}

func (r routing) target(u *unit) string {
	shard, routed := r.byLane[u.lane]
	switch {
	case r.pins[u] != "":
		return r.pins[u]
	case r.reserved[u.namespace]:
		return r.shards[len(r.shards)-1]
	case routed:
		return shard
	default:
		return r.shards[0]
	}
}

// flipped moves most lanes to another shard, and holds one now and then.
func (r routing) flipped(random *rand.Rand) routing {
	before := r.byLane
	r.byLane = maps.Clone(before)
	for _, lane := range lanes {
		switch dice := random.IntN(20); {
		case dice == 0:
			r.byLane[lane] = ""
		case dice > 1:
			r.byLane[lane] = pick(random, slices.DeleteFunc(slices.Clone(r.shards), func(shard string) bool { return shard == before[lane] }))
		}
	}
	return r
}

// allTo gives every lane to one shard.
func (r routing) allTo(shard string) routing {
	r.byLane = map[string]string{}
	for _, lane := range lanes {
		r.byLane[lane] = shard
	}
	return r
}

func (r routing) rules() []rules.Rule {
	selector := func(label, value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{label: value}}
	}
	list := []rules.Rule{{Name: "reserved", Match: rules.Match{NamespaceSelector: selector(reservedLabel, "true")}, Shard: r.shards[len(r.shards)-1]}}
	for _, lane := range lanes {
		if shard, routed := r.byLane[lane]; routed {
			list = append(list, rules.Rule{Name: lane, Match: rules.Match{ObjectSelector: selector(laneLabel, lane)}, Shard: shard, Hold: shard == ""})
		}
	}
	return list
}
