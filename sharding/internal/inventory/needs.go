package inventory

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// The controller keeps only what it has derived from a root, so that its memory does not grow with the root's size. What is
// derived changes in these steps, during which the watch of the kind goes on and the rules in force keep working:
//
//  1. [Roots.Want] names the policies and the rollouts' matches. Every object that arrives afterwards is read for them.
//  2. If the stored objects were read for less, [Kind.Unread] is true. A separate list passes each to [Kind.Reread].
//  3. An object that has changed since that list began is not taken from it, because the watch brings that version.
//  4. Once no object is left that was read for less, [Roots.ReadFor] is true, and a policy may come into force.

// needs says what to derive from the objects of one kind. It is not changed. Nil stands for keeping them whole.
type needs struct {
	readers []*units.Reader
	// matchers have one expression each, and no two have the same.
	matchers []*rules.Matcher
}

// wanted is the arguments of Roots.Want.
type wanted struct {
	policies []*rules.Policy
	rollouts []*rules.Matcher
}

func (w wanted) of(kind rules.GroupKind) *needs {
	n, matchers := &needs{}, slices.Clone(w.rollouts)
	for _, policy := range w.policies {
		if policy == nil || !policy.IsRoot(kind) {
			continue
		}
		if reader := units.NewReader(policy); n.indexOf(reader) < 0 {
			n.readers = append(n.readers, reader)
		}
		matchers = append(matchers, policy.Matchers()...)
	}
	for _, matcher := range matchers {
		if matcher.Expression() != "" && !n.evaluates(matcher) {
			n.matchers = append(n.matchers, matcher)
		}
	}
	return n
}

func (n *needs) indexOf(reader *units.Reader) int {
	return slices.IndexFunc(n.readers, reader.ReadsLike)
}

func (n *needs) evaluates(matcher *rules.Matcher) bool {
	return slices.ContainsFunc(n.matchers, func(own *rules.Matcher) bool { return own.Expression() == matcher.Expression() })
}

// covers says whether an object that was read for n has all that other asks for.
func (n *needs) covers(other *needs) bool {
	return n == nil || n == other || other != nil &&
		!slices.ContainsFunc(other.readers, func(reader *units.Reader) bool { return n.indexOf(reader) < 0 }) &&
		!slices.ContainsFunc(other.matchers, func(matcher *rules.Matcher) bool { return !n.evaluates(matcher) })
}

// derived is what has been made of one version of an object.
type derived struct {
	needs *needs
	// roots has one entry for each of needs.readers. They are not changed, and they share the object's Content.
	roots []*units.Root
}

// derive evaluates expressions, so no lock may be held. It adds to what was derived earlier from the same version, if anything
// was. The records of units share the Content, and so get the new outcomes without being judged again.
func (n *needs) derive(kind rules.GroupKind, object *unstructured.Unstructured, content *rules.Content, earlier derived) derived {
	units.Trim(object)
	content.Evaluate(object.Object, n.matchers)
	result := derived{needs: n, roots: make([]*units.Root, len(n.readers))}
	for i, reader := range n.readers {
		if result.roots[i] = earlier.by(reader); result.roots[i] == nil {
			result.roots[i] = reader.Read(kind, object, content)
		}
	}
	return result
}

// by returns the root as a reader has read it, or nil.
func (d derived) by(reader *units.Reader) *units.Root {
	if d.needs != nil {
		if i := d.needs.indexOf(reader); i >= 0 {
			return d.roots[i]
		}
	}
	return nil
}

// Want has only that kept of roots which these policies and these matches of rollouts need. The policies may be nil, and must
// include the one in force. An inventory on which it is never called keeps roots whole. Only one goroutine may call it.
func (r *Roots) Want(policies []*rules.Policy, rollouts []*rules.Matcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = &wanted{policies, rollouts}
	for _, kind := range r.kinds {
		if next := r.kept.of(kind.GroupKind); !next.covers(kind.needs) || !kind.needs.covers(next) {
			kind.needs = next
			kind.wake()
		}
	}
}

// ReadFor says whether every root has been read for a policy. That stays true for as long as the policy is wanted.
func (r *Roots) ReadFor(policy *rules.Policy) bool {
	return r.readFor(wanted{policies: []*rules.Policy{policy}}, policy)
}

// Evaluated says whether every root of the rules in force has been read for these matches of rollouts.
func (r *Roots) Evaluated(matchers []*rules.Matcher) bool {
	r.mu.RLock()
	policy := r.policy
	r.mu.RUnlock()
	return policy != nil && r.readFor(wanted{rollouts: matchers}, policy)
}

func (r *Roots) readFor(w wanted, kindsOf *rules.Policy) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, kind := range r.kinds {
		if !kindsOf.IsRoot(kind.GroupKind) {
			continue
		}
		asked := w.of(kind.GroupKind)
		if !kind.needs.covers(asked) || !kind.rereading.covers(asked) || !allCover(kind.stored, asked) || !allCover(kind.arriving, asked) {
			return false
		}
	}
	return true
}

func allCover(counts Counts[*needs], asked *needs) bool {
	for held := range counts {
		if !held.covers(asked) {
			return false
		}
	}
	return true
}

// Unread says whether some stored objects were read for less than is wanted now.
func (k *Kind) Unread() bool {
	k.roots.mu.RLock()
	defer k.roots.mu.RUnlock()
	return !allCover(k.stored, k.needs)
}

// UnreadChanged receives a value when Unread may have become true, or when what is wanted has changed.
func (k *Kind) UnreadChanged() <-chan struct{} { return k.unreadChanged }

func (k *Kind) wake() {
	select {
	case k.unreadChanged <- struct{}{}:
	default:
	}
}

// Reread derives what is lacking from an object, if that very version is stored. Only one goroutine may call it.
func (k *Kind) Reread(object *unstructured.Unstructured) {
	r, name := k.roots, nameOf(units.RefOf(k.GroupKind, object))
	r.mu.Lock()
	defer r.mu.Unlock()
	stored, needs := k.objects[name], k.needs
	if stored.resourceVersion != object.GetResourceVersion() || stored.needs.covers(needs) {
		return
	}
	k.rereading = needs
	r.mu.Unlock()
	stored.derived = needs.derive(k.GroupKind, object, stored.content, stored.derived)
	r.mu.Lock()
	k.rereading = nil
	if k.objects[name].content == stored.content { // Otherwise the watch has brought a later version, or a deletion.
		k.put(name, stored)
	}
}

// read returns the object as a reader reads it. It evaluates expressions if the object is whole, so no lock may be held.
func (o Object) read(reader *units.Reader) (*units.Root, error) {
	if o.derived.needs == nil {
		return reader.Unpack(o.Ref.GroupKind, o.Content)
	}
	if root := o.derived.by(reader); root != nil {
		return root, nil
	}
	return nil, fmt.Errorf("%s has not been read for these rules", o.Ref)
}
