package view

import (
	"iter"
	"slices"
	"strings"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// entry is all that a view keeps of an object, hidden or not. There is one for each watched object, so it is kept to 48 bytes.
type entry struct {
	id      string // namespace/name followed by the UID, in one allocation
	version uint64
	// Most objects have one link, which is also their whole chain. Those have only, and others with a link have several.
	only       *[1]assignments.Ref
	several    *linksAndChain
	keyLength  uint16
	client     clientState
	shouldHave bool // whether the client should have the object; valid only while the entry is owed
	ahead      bool // A fetch found a newer version, so the upstream watch will bring the object.
}

type linksAndChain struct{ links, chain []assignments.Ref }

func (e *entry) key() string { return e.id[:e.keyLength] }
func (e *entry) uid() string { return e.id[e.keyLength:] }

func (e *entry) names() (namespace, name string) {
	namespace, name, _ = strings.Cut(e.key(), "/")
	return namespace, name
}

// links returns the owners and roots that the object points at.
func (e *entry) links() []assignments.Ref { return e.refs().links }

// chain returns every owner and root that the links lead to.
func (e *entry) chain() []assignments.Ref { return e.refs().chain }

func (e *entry) refs() linksAndChain {
	switch {
	case e.only != nil:
		return linksAndChain{e.only[:], e.only[:]}
	case e.several != nil:
		return *e.several
	}
	return linksAndChain{}
}

// setRefs keeps the slices, which must never change afterwards.
func (e *entry) setRefs(links, chain []assignments.Ref) {
	e.only, e.several = nil, nil
	if len(links) == 1 && slices.Equal(links, chain) {
		e.only = (*[1]assignments.Ref)(links)
	} else if len(links)+len(chain) > 0 {
		e.several = &linksAndChain{links, chain}
	}
}

// refIndex finds entries by each owner and root in their chains. Most of those have one entry in a view, which then needs no slice.
type refIndex struct {
	first map[assignments.Ref]*entry
	rest  map[assignments.Ref][]*entry
}

func newRefIndex() refIndex {
	return refIndex{first: map[assignments.Ref]*entry{}, rest: map[assignments.Ref][]*entry{}}
}

func (x refIndex) has(ref assignments.Ref) bool { return x.first[ref] != nil }

func (x refIndex) entries(ref assignments.Ref) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if first := x.first[ref]; first != nil && yield(first) {
			slices.Values(x.rest[ref])(yield)
		}
	}
}

func (x refIndex) add(ref assignments.Ref, e *entry) {
	if x.has(ref) {
		x.rest[ref] = append(x.rest[ref], e)
	} else {
		x.first[ref] = e
	}
}

// remove takes out an entry that was added, and puts the last one in its place.
func (x refIndex) remove(ref assignments.Ref, e *entry) {
	rest := x.rest[ref]
	last := len(rest) - 1
	switch {
	case last < 0:
		delete(x.first, ref)
		return
	case x.first[ref] == e:
		x.first[ref] = rest[last]
	default:
		rest[slices.Index(rest, e)] = rest[last]
	}
	if x.rest[ref] = slices.Delete(rest, last, last+1); last == 0 {
		delete(x.rest, ref)
	}
}
