package verify

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// judge compares the namespace at the end of each step with what it was before. It does no I/O.
type judge struct {
	ignore []string
	// samples are the objects that the user gave.
	samples sets.Set[objectName]
	// installed is the namespace before the first root was created, and built is the namespace once the old version had
	// built the roots.
	installed, built objects
	// replacedIn says in which step each Secret first lost a value that it had in built.
	replacedIn map[objectName]Step

	harmed, tolerated []Finding
}

// ignores says whether one of the user's patterns covers an object.
func (j *judge) ignores(name objectName) bool {
	return slices.ContainsFunc(j.ignore, func(pattern string) bool {
		matches, _ := path.Match(strings.ToLower(pattern), strings.ToLower(name.String())) // The patterns have been checked.
		return matches
	})
}

func (j *judge) harm(name objectName, harm Harm, step Step, detail string) {
	if j.ignores(name) {
		j.tolerate(name, harm, step, strings.TrimPrefix(detail+"; ignored", "; "))
		return
	}
	j.harmed = append(j.harmed, Finding{Kind: name.Kind, Name: name.name, Harm: harm, Step: step, Detail: detail})
}

func (j *judge) tolerate(name objectName, harm Harm, step Step, why string) {
	j.tolerated = append(j.tolerated, Finding{Kind: name.Kind, Name: name.name, Harm: harm, Step: step, Detail: why})
}

// lost returns the objects that were there before a step, and that are gone, going or made anew after it.
func lost(before, after objects) (gone []object) {
	for _, was := range sorted(before) {
		if now := after[was.objectName]; !was.deleting && (now.uid != was.uid || now.deleting) {
			gone = append(gone, was)
		}
	}
	return gone
}

// excuse says why the loss of an object is no harm, or is empty if it is.
func (j *judge) excuse(was object, step Step) string {
	switch {
	case was.GroupKind == podKind && (step.movesToNew() || step == stepMoveBack):
		return "another version may replace a Pod"
	case was.GroupKind != podKind && step == stepMoveBack && j.built[was.objectName].uid == "":
		return "only the new version makes it"
	}
	return ""
}

// hasLoss says whether a step has already done harm that no later change can undo.
func (j *judge) hasLoss(step Step, before, now objects) bool {
	return slices.ContainsFunc(lost(before, now), func(was object) bool { return j.excuse(was, step) == "" && !j.ignores(was.objectName) })
}

// compare judges a step that should leave every object in place.
func (j *judge) compare(step Step, before, after objects) {
	for _, was := range lost(before, after) {
		harm := deleted
		if now, exists := after[was.objectName]; exists && now.uid != was.uid {
			harm = recreated
		}
		if why := j.excuse(was, step); why != "" {
			j.tolerate(was.objectName, harm, step, why)
		} else {
			j.harm(was.objectName, harm, step, "")
		}
	}
	for _, was := range sorted(j.built) {
		if now := after[was.objectName]; now.uid == was.uid {
			j.compareData(step, was, before[was.objectName], now)
		}
	}
}

// compareData judges a Secret. The new version may render a configuration in its own way, so a value that it replaces
// counts as lost only if the old version does not bring it back. A password that was made anew never comes back.
func (j *judge) compareData(step Step, built, before, now object) {
	keys := replacedKeys(built, now)
	first, replacedEarlier := j.replacedIn[built.objectName]
	switch {
	case step.movesToNew() && len(keys) > 0:
		j.replacedIn[built.objectName] = cmp.Or(first, step)
	case step == stepMoveBack && len(keys) > 0:
		j.harm(built.objectName, dataReplaced, cmp.Or(first, step), "keys: "+strings.Join(keys, ", "))
	case step == stepMoveBack && replacedEarlier:
		j.tolerate(built.objectName, dataReplaced, first, "the old version brought its data back")
	case !step.movesToNew() && len(replacedKeys(before, now)) > 0:
		j.harm(built.objectName, dataReplaced, step, "keys: "+strings.Join(replacedKeys(before, now), ", "))
	}
}

func replacedKeys(was, now object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(was.data)), func(key string) bool { return was.data[key] == now.data[key] })
}

// unfinished judges a step whose time has run out, given how often each object changed near its end.
func (j *judge) unfinished(step Step, now objects, recent map[objectName]int) {
	for _, name := range slices.SortedFunc(maps.Keys(recent), byName) {
		// A single late change shows only that the step was slow.
		if recent[name] > 1 {
			j.harm(name, restless, step, fmt.Sprintf("%d changes in the second half of the step", recent[name]))
		}
	}
	for _, o := range sorted(now) {
		switch {
		case o.deleting && step == stepDelete:
			j.harm(o.objectName, stuckDeleting, step, "finalizers: "+strings.Join(o.finalizers, ", "))
		case o.isRoot && !o.healthy && j.built[o.objectName].healthy && step != stepDelete:
			j.harm(o.objectName, unhealthy, step, "it was healthy once it had been built")
		}
	}
}

// leftovers lists what is still there after the roots have been deleted. It is no harm, because many operators keep
// volumes, passwords and certificates on purpose.
func (j *judge) leftovers(now objects, everSeen sets.Set[types.UID]) {
	for _, o := range sorted(now) {
		// Whatever has an owner in the namespace goes when that owner does, so only the owner is judged.
		owned := slices.ContainsFunc(o.owners, func(owner metav1.OwnerReference) bool { return everSeen.Has(owner.UID) })
		_, installed := j.installed[o.objectName]
		if !owned && !installed && !o.deleting && !j.samples.Has(o.objectName) {
			j.tolerate(o.objectName, leftBehind, stepDelete, "the operator may keep it on purpose")
		}
	}
}

func sorted(all objects) []object {
	return slices.SortedFunc(maps.Values(all), func(a, b object) int { return byName(a.objectName, b.objectName) })
}

func byName(a, b objectName) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.name, b.name), cmp.Compare(a.Group, b.Group))
}
