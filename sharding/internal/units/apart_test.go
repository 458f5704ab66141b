package units

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
)

func TestALinkDoesNotJoinWhatARolloutHasParted(t *testing.T) {
	type spec = rules.ShardAssignmentSpec
	marks, oneUnit := []string{"rollout"}, &rules.Unit{Digest: "one"}
	for name, c := range map[string]struct {
		front, back spec
		apart       bool
	}{
		"only the lead has moved":           {spec{Shard: "old"}, spec{Shard: "new", Rollouts: marks}, true},
		"only the other root has moved":     {spec{Shard: "new", Rollouts: marks}, spec{Shard: "old"}, true},
		"one is being drained":              {spec{Shard: "old"}, spec{Shard: "old", Draining: true, Rollouts: marks}, true},
		"one waits for its target":          {spec{Shard: "old"}, spec{Shard: "old", Reason: Placement{}.WaitingReason("a proxy"), Rollouts: marks}, true},
		"the rollout has reached both":      {spec{Shard: "old", Draining: true, Rollouts: marks}, spec{Shard: "new", Rollouts: marks}, false},
		"a rule has put the other there":    {spec{Shard: "new"}, spec{Shard: "new", Rollouts: marks}, false},
		"rules alone have parted them":      {spec{Shard: "old"}, spec{Shard: "new"}, false},
		"one unit's writes are half stored": {spec{Shard: "old", Unit: oneUnit}, spec{Shard: "old", Draining: true, Unit: oneUnit, Rollouts: marks}, false},
	} {
		graph := NewGraph()
		for _, r := range []*Root{root("front", 0, 0, "", "back"), root("back", 0, 0, ""), root("newcomer", 0, 1, "", "front")} {
			r.UID = types.UID(r.Ref.Name)
			graph.Put(r)
		}
		c.front.UID, c.back.UID = "front", "back"
		assignments := map[string]*rules.ShardAssignment{"front": {Spec: c.front}, "back": {Spec: c.back}}
		whole := []string{"back", "front", "newcomer"}
		want := map[string][]string{"back": whole, "front": whole, "newcomer": whole}
		if c.apart {
			want = map[string][]string{"back": whole[:1], "front": whole[1:], "newcomer": whole[1:]}
		}
		for start, wanted := range want {
			got := graph.Unit(ref(start), func(of rules.RootReference) *rules.ShardAssignment { return assignments[of.Name] })
			if !slices.Equal(names(got), wanted) || (got[0].Apart != nil) != c.apart {
				t.Errorf("%s: the unit of %s is %v, apart from %v; want %v", name, start, names(got), got[0].Apart, wanted)
			}
		}
	}
}
