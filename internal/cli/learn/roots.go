package learn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

func (e *evidence) rootLine(k *kind) Line[rules.GroupKind] {
	line := Line[rules.GroupKind]{Value: k.GroupKind, Why: Why{Evidence: fmt.Sprintf("%s. The cluster has %d.", cmp.Or(k.granted, "The operator may watch them"), len(k.objects))}}
	if k.granted == "" {
		line.Doubt = "It may not write their status, so it may only read them."
	} else if len(k.objects) == 0 {
		line.Doubt = "With no object to look at, its child labels are unknown."
	}
	return line
}

// leaveOutInputs takes out the kinds that configure many roots. As roots they would be hidden from the other shards,
// or would join the whole fleet into one unit.
func (e *evidence) leaveOutInputs() {
	labels := e.childLabels()
	reasons := map[*kind]string{}
	for _, k := range e.kinds {
		if slices.ContainsFunc(e.objects, func(o *object) bool { return e.isOwnedBy(o, k) }) {
			continue
		}
		if reasons[k] = e.selectsRoots(k); reasons[k] == "" && !slices.ContainsFunc(labels[k], func(l Line[rules.ChildLabel]) bool { return l.Evidence != "" }) {
			reasons[k] = e.whyInput(k)
		}
	}
	if !slices.ContainsFunc(e.kinds, func(k *kind) bool { return reasons[k] == "" }) {
		return
	}
	for _, k := range e.kinds {
		if reasons[k] != "" {
			e.doubt("%s is left shared, because %s. Every shard will reconcile it: if that does harm, make it a root.", k.Kind, reasons[k])
			for _, o := range k.objects {
				o.root = nil
			}
		}
	}
	e.kinds = slices.DeleteFunc(e.kinds, func(k *kind) bool { return reasons[k] != "" })
}

func (e *evidence) isOwnedBy(o *object, k *kind) bool {
	root := e.owningRoot(o)
	return root != nil && root.root == k
}

// whyInput returns the sign that a kind with no children is an input, or "".
func (e *evidence) whyInput(k *kind) string {
	if slices.ContainsFunc(e.objects, func(o *object) bool { return o.root == k && e.owningRoot(o) != nil }) {
		return ""
	}
	var referrer *kind
	for _, other := range e.kinds {
		if path := other.selectorFor(k); path != "" {
			return fmt.Sprintf("%s selects it by label, in %s", other.Kind, path)
		}
		if other != k && slices.ContainsFunc(e.references(other), func(r Line[rules.Reference]) bool { return r.Value.Kind == k.Kind && r.Doubt == "" }) {
			referrer = other
		}
	}
	_, hasStatus := k.schemaOf("status")
	switch refers := len(e.references(k)) > 0; {
	case refers:
		return ""
	case referrer != nil:
		return fmt.Sprintf("it has no children, and %s refers to it", referrer.Kind)
	case !k.namespaced() && slices.ContainsFunc(e.kinds, (*kind).namespaced):
		return "it has no children and no namespace"
	case !hasStatus && k.version.Subresources == nil:
		return "it has no children and no status"
	}
	return ""
}

// selectsRoots returns a reason if a kind applies to whichever objects a label selector in its spec picks, as a policy does.
// A selector that is named after a kind picks that kind's own inputs instead, and a plain one picks its Pods.
func (e *evidence) selectsRoots(k *kind) string {
	spec, _ := k.schemaOf("spec")
	for _, name := range sortedKeys(spec.Properties) {
		subject := strings.ToLower(strings.TrimSuffix(name, "Selector"))
		isNamed := slices.ContainsFunc([]string{"selector", "pod", "node", "namespace"}, func(word string) bool { return strings.HasSuffix(subject, word) }) ||
			slices.ContainsFunc(e.installed, func(other *kind) bool { return other.likeness(subject) > unlike })
		if isLabelSelector(spec.Properties[name]) && !isNamed {
			return "it applies to whatever spec." + name + " selects"
		}
	}
	return ""
}

// selectorFor returns the path of a label selector that is named after another kind, or "".
func (k *kind) selectorFor(target *kind) string {
	spec, _ := k.schemaOf("spec")
	for _, name := range sortedKeys(spec.Properties) {
		if subject, isSelector := strings.CutSuffix(name, "Selector"); isSelector && k != target && isLabelSelector(spec.Properties[name]) && target.likeness(subject) > unlike {
			return "spec." + name
		}
	}
	return ""
}

func isLabelSelector(props apiextensionsv1.JSONSchemaProps) bool {
	_, has := props.Properties["matchLabels"]
	return has
}

// owners returns the kinds that were seen between a root and its children, and that links would not pass through.
func (e *evidence) owners() (lines []Line[rules.GroupKind]) {
	for _, o := range e.objects {
		between, root := e.ownerChain(o)
		for _, owner := range between {
			if !slices.Contains(ownership.BuiltinOwners, owner.GroupKind) && !slices.Contains(values(lines), owner.GroupKind) {
				lines = append(lines, Line[rules.GroupKind]{owner.GroupKind, Why{Evidence: fmt.Sprintf("%s belongs to %s through %s.", o, root, owner)}})
			}
		}
	}
	return lines
}
