package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

const (
	managedByLabel    = "app.kubernetes.io/managed-by"
	guessFromSiblings = "A guess: other kinds are named in this way, and no object was seen that names this one."
)

// candidate is a label that may name the roots of one kind.
type candidate struct {
	rules.ChildLabel
	kind *kind
	// carriers have the label. Of those, matched name a live root, and confirmed are also owned by that root.
	carriers, matched []*object
	confirmed         int
}

// childLabels finds the labels whose values are the names of roots.
func (e *evidence) childLabels() map[*kind][]Line[rules.ChildLabel] {
	carriers := map[string][]*object{}
	for _, o := range e.objects {
		for key := range o.labels {
			carriers[key] = append(carriers[key], o)
		}
	}
	lines := map[*kind][]Line[rules.ChildLabel]{}
	linked := map[*object]bool{}
	accept := func(c *candidate, doubt string) {
		lines[c.kind] = append(lines[c.kind], Line[rules.ChildLabel]{c.ChildLabel, Why{Evidence: e.evidenceFor(c), Doubt: doubt}})
		for _, o := range c.matched {
			linked[o] = true
		}
	}
	var general []*candidate
	for _, key := range sortedKeys(carriers) {
		label := rules.ChildLabel{Name: key, Namespace: namespaceLabelOf(key, carriers)}
		if !e.isOwnLabel(key) {
			general = append(general, e.narrowed(label, carriers[key])...)
			continue
		}
		for _, c := range e.ownCandidates(label, carriers[key]) {
			doubt := ""
			if len(c.matched) == 0 {
				doubt = guessFromSiblings
			} else if unmatched := len(c.carriers) - len(c.matched); unmatched > 0 {
				doubt = fmt.Sprintf("On %s it names no %s. Check that they are leftovers.", counted(unmatched, "more object"), c.kind.Kind)
			}
			accept(c, doubt)
		}
	}
	for _, c := range e.likeSiblings(lines, carriers) {
		accept(c, guessFromSiblings)
	}
	// A label that others use too can hide a user's object, so it is taken only for children that nothing else links.
	slices.SortStableFunc(general, func(a, b *candidate) int { return cmp.Or(len(b.matched)-len(a.matched), b.rank()-a.rank()) })
	for _, c := range general {
		if slices.ContainsFunc(c.matched, func(o *object) bool { return !linked[o] && e.owningRoot(o) == nil && !linked[e.firstOwner(o)] }) {
			accept(c, "This label is not the operator's own. Check that nothing else, such as a Secret that you wrote, has it together with those under when.")
		}
	}
	return lines
}

// likeSiblings covers the kinds for which the operator has built nothing yet. If several kinds each have a label that is
// their own API group with one ending, the others probably have it too.
func (e *evidence) likeSiblings(lines map[*kind][]Line[rules.ChildLabel], carriers map[string][]*object) (guesses []*candidate) {
	groups := map[string]sets.Set[string]{}
	for k, own := range lines {
		for _, line := range own {
			if ending, found := strings.CutPrefix(line.Value.Name, k.Group+"/"); found && line.Value.When == nil {
				groups[ending] = groups[ending].Union(sets.New(k.Group))
			}
		}
	}
	for _, ending := range sortedKeys(groups) {
		for _, k := range e.kinds {
			if key := k.Group + "/" + ending; len(groups[ending]) > 1 && len(carriers[key]) == 0 {
				guesses = append(guesses, &candidate{ChildLabel: rules.ChildLabel{Name: key}, kind: k})
			}
		}
	}
	return guesses
}

func (e *evidence) firstOwner(o *object) *object {
	if len(o.owners) == 0 {
		return nil
	}
	return e.byUID[o.owners[0].UID]
}

// isOwnLabel says whether a key's prefix is in the domain of one of the operator's API groups.
func (e *evidence) isOwnLabel(key string) bool {
	domain := func(name string) string {
		parts := strings.Split(name, ".")
		if base := strings.Join(parts[max(0, len(parts)-2):], "."); base != "k8s.io" && base != "kubernetes.io" && base != "x-k8s.io" {
			return base
		}
		return name
	}
	prefix, _, prefixed := strings.Cut(key, "/")
	return prefixed && slices.ContainsFunc(e.kinds, func(k *kind) bool { return domain(k.Group) == domain(prefix) })
}

// namespaceLabelOf returns the key that is to namespaces what this one is to names, if any object has it.
func namespaceLabelOf(key string, carriers map[string][]*object) string {
	for _, other := range []string{key + "space", key + "-namespace"} {
		if len(carriers[other]) > 0 {
			return other
		}
	}
	return ""
}

// ownCandidates returns the kind that one of the operator's own labels names. It returns several if a second label
// holds the kind.
func (e *evidence) ownCandidates(label rules.ChildLabel, carriers []*object) (found []*candidate) {
	if kindLabel := strings.TrimSuffix(label.Name, "name") + "kind"; carriers[0].labels[kindLabel] != "" {
		for _, k := range e.kinds {
			label.When = map[string]string{kindLabel: k.Kind}
			if c := e.try(label, k, carriers); c.fits() || len(c.carriers) == 0 {
				found = append(found, c)
			}
		}
		if !slices.ContainsFunc(found, (*candidate).fits) {
			return nil
		}
		return found
	}
	for _, k := range e.kinds {
		if c := e.try(label, k, carriers); c.fits() {
			found = append(found, c)
		}
	}
	if len(found) == 0 {
		return nil
	}
	// Roots of several kinds often have one name.
	return []*candidate{slices.MaxFunc(found, func(a, b *candidate) int {
		return cmp.Or(a.rank()-b.rank(), len(a.matched)-len(b.matched), a.confirmed-b.confirmed)
	})}
}

// narrowed returns the ways to use a general label, each with a second label that only the operator's children have.
func (e *evidence) narrowed(label rules.ChildLabel, carriers []*object) (found []*candidate) {
	for _, k := range e.kinds {
		made := slices.DeleteFunc(e.try(label, k, carriers).matched, func(o *object) bool { return !e.madeByOperator(o) })
		if len(made) == 0 {
			continue
		}
		// A value that a user has written into a root would not hold for the next root.
		written := sets.New[string]()
		for _, root := range k.objects {
			written.Insert(root.Name).Insert(slices.Collect(maps.Values(root.labels))...)
			mentions := map[string][]mention{}
			collectMentions(root, "spec", root.fields.Object["spec"], mentions)
			for _, m := range slices.Concat(slices.Collect(maps.Values(mentions))...) {
				written.Insert(m.name)
			}
		}
		var best []*candidate
		for _, key := range append([]string{managedByLabel}, sortedKeys(made[0].labels)...) {
			values := sets.New[string]()
			for _, o := range made {
				values.Insert(o.labels[key])
			}
			if values.Has("") || written.HasAny(values.UnsortedList()...) {
				continue
			}
			var ways []*candidate
			for _, value := range sets.List(values) {
				label.When = map[string]string{key: value}
				ways = append(ways, e.try(label, k, carriers))
			}
			if !slices.ContainsFunc(ways, func(c *candidate) bool { return !c.fits() }) && (best == nil || cmp.Or(reach(ways)-reach(best), len(ways)-len(best)) < 0) {
				best = ways
			}
		}
		found = append(found, best...)
	}
	return found
}

func reach(candidates []*candidate) (objects int) {
	for _, c := range candidates {
		objects += len(c.carriers)
	}
	return objects
}

func (e *evidence) try(label rules.ChildLabel, k *kind, carriers []*object) *candidate {
	c := &candidate{ChildLabel: label, kind: k}
	for _, o := range carriers {
		root := k.find(cmp.Or(o.labels[label.Namespace], o.Namespace), o.labels[label.Name])
		if root == o || slices.ContainsFunc(slices.Collect(maps.Keys(label.When)), func(key string) bool { return o.labels[key] != label.When[key] }) {
			continue
		}
		if c.carriers = append(c.carriers, o); root != nil {
			c.matched = append(c.matched, o)
			if e.owningRoot(o) == root {
				c.confirmed++
			}
		}
	}
	return c
}

// fits allows for the leftovers of deleted roots, such as retained volume claims.
func (c *candidate) fits() bool { return len(c.matched) > 0 && 3*len(c.matched) >= 2*len(c.carriers) }

// rank is how far the key's own words point at the kind. The part after the slash says most, as in example.com/cluster-name.
func (c *candidate) rank() int {
	prefix, name, _ := strings.Cut(c.Name, "/")
	name = strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(name, "-", "")), "name")
	first, _, _ := strings.Cut(prefix, ".")
	rank := 4 * int(c.kind.likeness(name))
	if prefix == c.kind.Group {
		rank += 2
	}
	if own, _, _ := strings.Cut(c.kind.Group, "."); strings.HasPrefix(first, own) {
		rank++
	}
	return rank
}

func (e *evidence) evidenceFor(c *candidate) string {
	if len(c.matched) == 0 {
		return ""
	}
	text := fmt.Sprintf("On %s its value is the name of a live %s.", counted(len(c.matched), "object"), c.kind.Kind)
	if unowned := slices.DeleteFunc(slices.Clone(c.matched), func(o *object) bool { return e.owningRoot(o) != nil }); len(unowned) > 0 {
		text += fmt.Sprintf(" No ownerReference links %d of them, such as %s.", len(unowned), unowned[0])
	}
	return text
}
