package units

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// Graph holds the roots, and the references and groups that join them. The cost of each operation depends on the size of one
// unit, and not on the number of roots. It is not safe for concurrent use.
type Graph struct {
	roots map[rules.RootReference]*Root
	// referrers lists the roots that refer to each root. That root need not exist: when it is created, it joins those that
	// already refer to it.
	referrers   index[rules.RootReference]
	groups      index[group]
	byNamespace index[string]
}

type group struct{ namespace, value string }

// index holds pointers and not references, which take eight times the memory.
type index[K comparable] map[K]sets.Set[*Root]

func (x index[K]) add(key K, root *Root) {
	if x[key] == nil {
		x[key] = sets.New[*Root]()
	}
	x[key].Insert(root)
}

func (x index[K]) remove(key K, root *Root) {
	if x[key].Delete(root).Len() == 0 {
		delete(x, key)
	}
}

// NewGraph returns an empty graph.
func NewGraph() *Graph {
	return &Graph{roots: map[rules.RootReference]*Root{}, referrers: index[rules.RootReference]{}, groups: index[group]{}, byNamespace: index[string]{}}
}

// Get returns a root, or nil.
func (g *Graph) Get(ref rules.RootReference) *Root { return g.roots[ref] }

// All yields every root.
func (g *Graph) All() iter.Seq[*Root] { return maps.Values(g.roots) }

// InNamespace yields the roots of a namespace.
func (g *Graph) InNamespace(namespace string) iter.Seq[*Root] {
	return maps.Keys(g.byNamespace[namespace])
}

// Put adds or replaces a root. The caller must not change the root's references afterwards, because the indexes are built from
// them.
func (g *Graph) Put(root *Root) {
	g.Remove(root.Ref)
	g.roots[root.Ref] = root
	g.byNamespace.add(root.Ref.Namespace, root)
	for _, target := range root.Targets() {
		g.referrers.add(target, root)
	}
	if root.Group != "" {
		g.groups.add(root.group(), root)
	}
}

// Remove drops a root, if it is there.
func (g *Graph) Remove(ref rules.RootReference) {
	root := g.roots[ref]
	if root == nil {
		return
	}
	delete(g.roots, ref)
	g.byNamespace.remove(ref.Namespace, root)
	for _, target := range root.Targets() {
		g.referrers.remove(target, root)
	}
	g.groups.remove(root.group(), root)
}

func (r *Root) group() group { return group{r.Ref.Namespace, r.Group} }

// Targets lists the other roots that this one may refer to. It does not know whether their kinds are namespaced, so it lists
// each with and without its namespace. At most one of the two can exist.
func (r *Root) Targets() []rules.RootReference {
	targets := slices.Concat(r.References, r.Parents)
	if r.Traced != nil {
		targets = append(targets, r.Traced.Roots...)
	}
	for _, target := range targets {
		target.Namespace = ""
		targets = append(targets, target)
	}
	return slices.DeleteFunc(targets, func(target rules.RootReference) bool { return target == r.Ref })
}

// Unit returns the members of the unit that a root is in, the lead first, or nil if there is no such root.
func (g *Graph) Unit(ref rules.RootReference, assignment func(rules.RootReference) *rules.ShardAssignment) []Member {
	members := g.connected(ref, assignment)
	if len(members) > 1 {
		members = g.sideOf(ref, members)
		sortLeadFirst(members)
	}
	return members
}

// connected returns a root, and all those that links lead to from it in either direction.
func (g *Graph) connected(ref rules.RootReference, assignment func(rules.RootReference) *rules.ShardAssignment) (members []Member) {
	seen, seenGroups := sets.New[rules.RootReference](), sets.New[group]()
	visit := func(ref rules.RootReference) {
		if root := g.roots[ref]; root != nil && !seen.Has(ref) {
			seen.Insert(ref)
			members = append(members, Member{Root: root, Assignment: assignment(ref)})
		}
	}
	visit(ref)
	for explored := 0; explored < len(members); explored++ { //nolint:intrange // members grows in the loop.
		root := members[explored]
		for _, target := range root.Targets() {
			visit(target)
		}
		for referrer := range g.referrers[root.Ref] {
			visit(referrer.Ref)
		}
		if root.Group != "" && !seenGroups.Has(root.group()) {
			seenGroups.Insert(root.group())
			for peer := range g.groups[root.group()] {
				visit(peer.Ref)
			}
		}
	}
	return members
}

// sortLeadFirst orders the members of a unit. A root that refers to no other member comes first, then the earliest kind in
// spec.roots, then the oldest root. Creation times have only whole seconds, so among equally old roots the current lead stays
// the lead.
func sortLeadFirst(members []Member) {
	inUnit, points := sets.New[rules.RootReference](), sets.New[rules.RootReference]()
	for _, member := range members {
		inUnit.Insert(member.Ref)
	}
	for _, member := range members {
		if inUnit.HasAny(member.Targets()...) {
			points.Insert(member.Ref)
		}
	}
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(
			trueFirst(!points.Has(a.Ref), !points.Has(b.Ref)),
			cmp.Compare(a.Rank, b.Rank),
			a.Created.Compare(b.Created),
			trueFirst(a.leads(), b.leads()),
			cmp.Compare(a.Ref.Namespace, b.Ref.Namespace),
			cmp.Compare(a.Ref.Name, b.Ref.Name),
		)
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
