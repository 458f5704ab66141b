package fence

import (
	"slices"
	"strings"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/rules"
)

// checkNamesakes refuses a delete that may be clean-up after a root which has only moved. An operator that gets DELETED
// may clean up by name, and so reach objects that the links do not tie to the root. There are two sorts:
//
//   - An orphan whose label has the name of a root in another namespace, which the label does not say.
//   - A shared object that is named after a root which has left this shard.
//
// This is a guess, so it only ever refuses, and gives way if one of the shard's own roots fits the object better.
func (w *write) checkNamesakes(in intent) error {
	if !in.removes || in.leaseOrEvent || w.isForeignSingleton() || w.stored == nil || slices.ContainsFunc(in.stored, func(root linkedRoot) bool {
		return root.uid != "" || w.Assignments.RootState(root.ref).UID != "" // The root exists, or has just been deleted.
	}) {
		return nil
	}
	isLinked := func(root rules.RootReference) bool {
		return slices.ContainsFunc(in.stored, func(linked linkedRoot) bool {
			return linked.ref.Value().GroupKind == root.GroupKind && linked.ref.Value().Name == root.Name
		})
	}
	var foreign assignments.Ref
	var ownFit, foreignFit int
	for ref, state := range w.Assignments.RootsWhere(func(root rules.RootReference) bool { return isLinked(root) || isNamedAfter(w.name, root.Name) }) {
		switch fit := w.fit(ref.Value()); {
		case state.Ours && !state.RootWaits:
			ownFit = max(ownFit, fit)
		case state.Assigned && (isLinked(ref.Value()) || !state.Lost.IsZero()) && fit > foreignFit:
			foreign, foreignFit = ref, fit
		}
	}
	if foreignFit == 0 || ownFit > foreignFit {
		return nil
	}
	refused := refuse(reasonNamesake, w.Assignments.Shard(), "may not delete this object, which seems to belong to %s. That root still exists, and this shard does not have it", foreign.Value())
	refused.notFound = true // As for the children of a hidden root, the operator must not retry.
	return w.errorOf(intent{stored: []linkedRoot{{ref: foreign}}}, refused)
}

// fit ranks the roots that an object may be named after. A longer name fits better, as orders-2 does for
// orders-2-password. Among roots of one name, the one whose namespace the object has, or mentions, fits best.
func (w *write) fit(root rules.RootReference) int {
	fit := 2 * len(root.Name)
	if root.Namespace != "" && (root.Namespace == w.Namespace || isNamedAfter(w.name, root.Namespace)) {
		fit++
	}
	return fit
}

// isNamedAfter says whether a name has another in it, as whole words.
func isNamedAfter(name, other string) bool {
	if !strings.Contains(name, other) { // This spares nearly every root the replacements.
		return false
	}
	return strings.Contains("-"+separators.Replace(name)+"-", "-"+separators.Replace(other)+"-")
}

var separators = strings.NewReplacer(".", "-", ":", "-", "_", "-")
