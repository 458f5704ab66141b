package units

import (
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// sideOf narrows connected roots to those that form a unit with ref. As a rule that is all of them. But when
// a new link joins a unit that a rollout has taken to one that it has not, either would have to follow the other
// past the rollout's gates. So they remain two units, until the rollout has brought them together.
func (g *Graph) sideOf(ref rules.RootReference, members []Member) []Member {
	recorded := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.recorded() })
	if !slices.ContainsFunc(recorded, func(m Member) bool { return m.marks() != recorded[0].marks() }) {
		return members
	}
	sortLeadFirst(recorded)
	sides := sidesOf(recorded)
	sideOf := func(ref rules.RootReference) int {
		if side, found := g.nearestSide(ref, sides, recorded); found {
			return side
		}
		return sides[recorded[0].Ref]
	}
	own := sideOf(ref)
	other := slices.IndexFunc(recorded, func(m Member) bool { return sides[m.Ref] != own })
	if other < 0 {
		return members
	}
	members = slices.DeleteFunc(members, func(m Member) bool { return sideOf(m.Ref) != own })
	for i := range members {
		members[i].Apart = &recorded[other].Ref
	}
	return members
}

func (m Member) marks() string { return strings.Join(m.Assignment.Spec.Rollouts, ",") }

// bond is something that recorded roots can have in common, and that keeps them on one side. Only one field is set.
type bond struct{ marks, digest, shard string }

// bonds lets roots join if the same rollouts have taken them, if they were one unit already, or if they rest in one shard.
func (m Member) bonds() []bond {
	spec := &m.Assignment.Spec
	bonds := []bond{{marks: m.marks()}}
	if spec.Unit != nil {
		bonds = append(bonds, bond{digest: spec.Unit.Digest})
	}
	if spec.Shard != "" && !m.leaving() {
		bonds = append(bonds, bond{shard: spec.Shard})
	}
	return bonds
}

// sidesOf gives equal numbers to the roots that a chain of bonds connects.
func sidesOf(recorded []Member) map[rules.RootReference]int {
	bound := map[bond][]Member{}
	for _, member := range recorded {
		for _, b := range member.bonds() {
			bound[b] = append(bound[b], member)
		}
	}
	sides := map[rules.RootReference]int{}
	for side, first := range recorded {
		for open := []Member{first}; len(open) > 0; open = open[1:] {
			if _, done := sides[open[0].Ref]; done {
				continue
			}
			sides[open[0].Ref] = side
			for _, b := range open[0].bonds() {
				open = append(open, bound[b]...)
				delete(bound, b)
			}
		}
	}
	return sides
}

// nearestSide returns a root's side. A new root takes that of the nearest recorded root that it points at or is grouped with.
func (g *Graph) nearestSide(ref rules.RootReference, sides map[rules.RootReference]int, recorded []Member) (side int, found bool) {
	seen := map[rules.RootReference]bool{}
	for open := []rules.RootReference{ref}; len(open) > 0; open = open[1:] {
		if side, found = sides[open[0]]; found {
			return side, true
		}
		root := g.roots[open[0]]
		if root == nil || seen[root.Ref] {
			continue
		}
		seen[root.Ref] = true
		open = append(open, root.targets()...)
		if i := slices.IndexFunc(recorded, func(m Member) bool { return root.Group != "" && m.group() == root.group() }); i >= 0 {
			open = append(open, recorded[i].Ref)
		}
	}
	return 0, false
}
