package units

import (
	"errors"
	"fmt"
	"testing"

	"shardgate.dev/shardgate/rules"
)

// star returns a lead and roots that refer to it. shardOf says where each is, or "" for a root that has no assignment.
func star(size int, shardOf func(i int) string) (members []Member) {
	for i := range size {
		member := Member{Root: root(fmt.Sprint("r", i), 0, 0, "", "r0")}
		member.ReferencePaths = []string{"spec.hub"}
		if shard := shardOf(i); shard != "" {
			member.Assignment = &rules.ShardAssignment{Spec: rules.ShardAssignmentSpec{Root: member.Ref, Shard: shard}}
		}
		members = append(members, member)
	}
	return members
}

func allToC(t *testing.T, pins ...rules.Pin) *rules.Policy {
	policy, err := (&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a"}, {Name: "b"}, {Name: "c"}}, DefaultShard: "c", Pins: pins,
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: rules.GroupKind{Kind: "K"}, GroupBy: "spec.team"}}},
	}).Compile()
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestAUnitOverTheLimitStaysWhereMostOfItIs(t *testing.T) {
	in := func(lead, others string) func(int) string {
		return func(i int) string {
			if i == 0 {
				return lead
			}
			return others
		}
	}
	pin := rules.Pin{Kind: "K", Namespace: "ns", Name: "r1", Shard: "b"}
	for name, c := range map[string]struct {
		size    int
		shardOf func(int) string
		pins    []rules.Pin
		want    string
	}{
		"at the limit it moves":             {MaxRoots, in("a", "a"), nil, "c"},
		"over the limit it stays":           {MaxRoots + 1, in("a", "a"), nil, "a"},
		"a pin does not move it":            {MaxRoots + 1, in("a", "a"), []rules.Pin{pin}, "a"},
		"a new lead joins it":               {MaxRoots + 1, in("", "a"), nil, "a"},
		"a lead from elsewhere joins it":    {MaxRoots + 1, in("b", "a"), nil, "a"},
		"the rules give it its first shard": {MaxRoots + 1, in("", ""), nil, "c"},
	} {
		judge := Judge{Policy: allToC(t, c.pins...), NamespaceLabels: func(string) map[string]string { return nil }, Lacks: func(string) string { return "" }}
		unit := judge.Unit(star(c.size, c.shardOf))
		if unit.Target.Shard != c.want || unit.Target.Scattered || errors.Is(unit.Doubt, ErrTooLarge) != (c.size > MaxRoots) {
			t.Errorf("%s: its target is %+v, and its doubt %v", name, unit.Target, unit.Doubt)
		}
	}
}

func TestOnlyAUnitWithMuchOfTheFleetIsLarge(t *testing.T) {
	for sizes, want := range map[[2]int]bool{{100, 100}: false, {101, 404}: true, {101, 405}: false, {5000, 100_000}: false, {5001, 100_000}: true} {
		if IsLarge(sizes[0], sizes[1]) != want {
			t.Errorf("%d of %d roots: want %v", sizes[0], sizes[1], want)
		}
	}
}

func TestTheJointsThatJoinMostAreNamed(t *testing.T) {
	members := star(10, func(int) string { return "" })
	for _, member := range members[1:5] {
		member.Group = "red"
	}
	members[5].Parents, members[6].Parents = []rules.RootReference{ref("r1"), ref("absent")}, []rules.RootReference{ref("r1")}
	members[7].Traced = &Traced{Roots: []rules.RootReference{ref("r2")}}
	const want = `9 of kind K refer to K ns/r0 by spec.hub; 4 of kind K have the value "red" at groupBy spec.team; ` +
		`2 of kind K refer to K ns/r1 by an ownerReference or a child label; and 1 more`
	if got := DescribeJoints(allToC(t), members); got != want {
		t.Errorf("got %q", got)
	}
}
