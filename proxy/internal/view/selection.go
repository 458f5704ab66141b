package view

import (
	"strings"

	"k8s.io/apimachinery/pkg/fields"
)

// The costs here are those of the API server, counted in listed objects of a few kilobytes.
const (
	// objectsPerRequest is the cost of one more request.
	objectsPerRequest = 12
	// exclusionsPerObject is how many names a field selector can exclude for the cost of one object.
	exclusionsPerObject = 8
	// maxExclusions bounds the length of those names, because a server on the way may refuse a URL of 8 KiB.
	maxExclusions = 4 << 10
	// scannedPerFetch bounds the entries that are looked at for each wanted object. Looking at that many takes
	// less time than a request does, and so a small move never pays for the size of the view.
	scannedPerFetch = 1000
)

// selection is some lists that bring the wanted objects of a view between them, and perhaps others.
type selection struct {
	lists []query
	cost  int
}

// namespaceGroup is the objects of one namespace, as a selection treats them.
type namespaceGroup struct {
	wanted     []string
	exclusions []string // the terms of a field selector, for the objects that are not wanted
	length     int      // of those terms
	surplus    int      // the objects that are not wanted, and that there was no room to exclude
}

func (g *namespaceGroup) exclude(name string) {
	if g.length > maxExclusions {
		g.surplus++
		return
	}
	term := fields.OneTermNotEqualSelector("metadata.name", name).String()
	g.exclusions, g.length = append(g.exclusions, term), g.length+len(term)
}

// selectObjects finds the cheapest way to list some of the objects of q. A field selector can ask for only one name, but
// can exclude many. So the objects of a namespace share one list if that can leave out enough of the others.
func (s *state) selectObjects(q query, wanted map[*entry]struct{}) selection {
	groups := map[string]*namespaceGroup{}
	for e := range wanted {
		namespace, name := e.names()
		if groups[namespace] == nil {
			groups[namespace] = &namespaceGroup{}
		}
		groups[namespace].wanted = append(groups[namespace].wanted, name)
	}
	mayShare := len(groups) < len(wanted) && len(s.entries) <= len(wanted)*scannedPerFetch
	if mayShare {
		for _, e := range s.entries {
			namespace, name := e.names()
			if group := groups[namespace]; group != nil && len(group.wanted) > 1 {
				if _, isWanted := wanted[e]; !isWanted {
					group.exclude(name)
				}
			}
		}
	}
	chosen := selection{cost: len(wanted)}
	for namespace, group := range groups {
		within := q
		within.Namespace = namespace
		together, apart := objectsPerRequest+len(group.exclusions)/exclusionsPerObject+group.surplus, len(group.wanted)*objectsPerRequest
		if mayShare && together < apart {
			chosen.lists, chosen.cost = append(chosen.lists, within.withFields(strings.Join(group.exclusions, ","))), chosen.cost+together
			continue
		}
		chosen.cost += apart
		for _, name := range group.wanted {
			chosen.lists = append(chosen.lists, within.named(name))
		}
	}
	if whole := objectsPerRequest + len(s.entries); whole < chosen.cost {
		return selection{lists: []query{q}, cost: whole}
	}
	return chosen
}
