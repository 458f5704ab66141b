package rules

import (
	"cmp"
	"embed"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

//go:embed presets/*.yaml
var presetFiles embed.FS

// Presets returns the names of the built-in operator descriptions.
func Presets() []string {
	entries, _ := presetFiles.ReadDir("presets") // The folder is embedded, so reading it cannot fail.
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".yaml")
	}
	return names
}

// EffectiveOperator merges the presets, in order, and then the spec's own fields. In the result each root kind appears
// once, and each reference has its group filled in.
func (s *ShardRulesSpec) EffectiveOperator() (Operator, error) {
	var parts []*Operator
	for _, name := range s.Preset {
		preset, err := loadPreset(name)
		if err != nil {
			return Operator{}, err
		}
		parts = append(parts, preset)
	}
	own := s.Operator.DeepCopy()
	parts = append(parts, own)

	var all []Root
	for _, part := range parts {
		all = append(all, part.Roots...)
	}
	var merged Operator
	for _, part := range parts {
		for _, root := range part.Roots {
			written := root.References
			root.References = nil
			for _, reference := range written {
				target, err := referredKind(root, reference, all)
				if err != nil && part == own {
					return Operator{}, err
				}
				// A preset may refer to a kind from a preset that is not selected. Such a reference is dropped.
				if err == nil {
					reference.Group = target.Group
					root.References = append(root.References, reference)
				}
			}
			merged.addRoot(root)
		}
		merged.Leases = appendNew(merged.Leases, part.Leases)
		merged.Singletons = appendNew(merged.Singletons, part.Singletons)
		merged.ConfigMaps = appendNew(merged.ConfigMaps, part.ConfigMaps)
		merged.Owners = appendNew(merged.Owners, part.Owners)
		merged.Children = cmp.Or(part.Children, merged.Children)
		merged.Handover = cmp.Or(part.Handover, merged.Handover)
		merged.Settle = cmp.Or(part.Settle, merged.Settle)
		merged.Webhook = part.Webhook.or(merged.Webhook)
	}
	return merged, nil
}

func loadPreset(name string) (*Operator, error) {
	text, err := presetFiles.ReadFile("presets/" + name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("spec.preset: unknown preset %q: choose from %s", name, strings.Join(Presets(), ", "))
	}
	var preset Operator
	if err := yaml.UnmarshalStrict(text, &preset); err != nil {
		return nil, fmt.Errorf("preset %s: %w", name, err)
	}
	for i := range preset.Roots {
		preset.Roots[i].Optional = true
	}
	return &preset, nil
}

// referredKind finds the root kind that a reference names. If several have that name, it prefers the one in the
// referring root's own group.
func referredKind(from Root, reference Reference, roots []Root) (GroupKind, error) {
	var found []GroupKind
	for _, root := range roots {
		if root.Kind == reference.Kind && (reference.Group == "" || reference.Group == root.Group) {
			found = appendNew(found, []GroupKind{root.GroupKind})
		}
	}
	sibling := GroupKind{Group: from.Group, Kind: reference.Kind}
	switch {
	case len(found) == 1:
		return found[0], nil
	case slices.Contains(found, sibling):
		return sibling, nil
	case len(found) == 0:
		return GroupKind{}, fmt.Errorf("root %s: the reference %s names %s, which is not a root kind: add it to spec.roots", from.Kind, reference.Path, reference.Kind)
	default:
		return GroupKind{}, fmt.Errorf("root %s: several root kinds are called %s: give the reference %s a group", from.Kind, reference.Kind, reference.Path)
	}
}

// addRoot merges a root into the entry for its kind. Lists are added to, and a single value replaces the earlier one.
func (o *Operator) addRoot(root Root) {
	i := slices.IndexFunc(o.Roots, func(known Root) bool { return known.GroupKind == root.GroupKind })
	if i < 0 {
		i = len(o.Roots)
		o.Roots = append(o.Roots, Root{GroupKind: root.GroupKind})
	}
	known := &o.Roots[i]
	known.Optional = known.Optional || root.Optional
	known.Passive = known.Passive || root.Passive
	known.ChildLabels = appendNew(known.ChildLabels, root.ChildLabels)
	known.References = appendNew(known.References, root.References)
	known.GroupBy = cmp.Or(root.GroupBy, known.GroupBy)
	known.Healthy = cmp.Or(root.Healthy, known.Healthy)
	known.Busy = cmp.Or(root.Busy, known.Busy)
}

// appendNew appends the items that the list does not have yet.
func appendNew[T any](list, more []T) []T {
	for _, item := range more {
		if !slices.ContainsFunc(list, func(known T) bool { return reflect.DeepEqual(known, item) }) {
			list = append(list, item)
		}
	}
	return list
}
