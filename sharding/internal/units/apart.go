package units

import (
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// sideOf narrows a set of connected roots to those that form a unit with ref. Usually that is all of them.
//
// The exception is a new reference that joins a unit which a rollout has moved to one that it has not. If they became one unit,
// one of them would change shard without passing the rollout's gates. So they stay two units, called sides here, until the
// rollout has moved both.
func (g *Graph) sideOf(ref rules.RootReference, members []Member) []Member {
	recorded := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.hasRecord() })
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

// sideKey is something that roots can have in common, and that puts them on the same side. Only one field is set.
type sideKey struct{ marks, digest, shard string }

// sideKeys puts two roots on one side if the same rollouts have moved them, if they were one unit already, or if they are in
// one shard and not leaving it.
func (m Member) sideKeys() []sideKey {
	spec := &m.Assignment.Spec
	keys := []sideKey{{marks: m.marks()}}
	if spec.Unit != nil {
		keys = append(keys, sideKey{digest: spec.Unit.Digest})
	}
	if spec.Shard != "" && !m.leaving() {
		keys = append(keys, sideKey{shard: spec.Shard})
	}
	return keys
}

// sidesOf numbers the sides. Roots get the same number if shared keys connect them, directly or through other roots.
func sidesOf(recorded []Member) map[rules.RootReference]int {
	byKey := map[sideKey][]Member{}
	for _, member := range recorded {
		for _, b := range member.sideKeys() {
			byKey[b] = append(byKey[b], member)
		}
	}
	sides := map[rules.RootReference]int{}
	for side, first := range recorded {
		for open := []Member{first}; len(open) > 0; open = open[1:] {
			if _, done := sides[open[0].Ref]; done {
				continue
			}
			sides[open[0].Ref] = side
			for _, b := range open[0].sideKeys() {
				open = append(open, byKey[b]...)
				delete(byKey, b)
			}
		}
	}
	return sides
}

// nearestSide returns the number of a root's side. A new root joins the side of the nearest assigned root that it refers to or
// is grouped with.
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
		open = append(open, root.Targets()...)
		if i := slices.IndexFunc(recorded, func(m Member) bool { return root.Group != "" && m.group() == root.group() }); i >= 0 {
			open = append(open, recorded[i].Ref)
		}
	}
	return 0, false
}
