package rules

import (
	"fmt"
	"strings"
)

// Pin keeps one unit in one shard, whatever the rules and the rollouts say. It can name any root of the unit.
type Pin struct {
	// Group is the API group of the root's kind. It is needed only if two root kinds have the same name.
	// +kubebuilder:validation:MaxLength=253
	Group string `json:"group,omitempty"`
	// Kind is the root's kind, such as Elasticsearch.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Kind string `json:"kind"`
	// Namespace is the root's namespace. Leave it out for a cluster-scoped root.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`
	// Name is the root's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// Shard is the shard that gets the unit, provided that it accepts the unit's version.
	// +kubebuilder:validation:MaxLength=63
	Shard string `json:"shard"`
}

// Root returns the root that the pin names, as it is written. Its group may be missing.
func (p Pin) Root() RootReference {
	return RootReference{GroupKind: GroupKind{Group: p.Group, Kind: p.Kind}, Namespace: p.Namespace, Name: p.Name}
}

// PinnedRoot returns the root that a pin names, with its group. It fails unless the pin fits exactly one root kind.
func (p *Policy) PinnedRoot(pin Pin) (RootReference, error) {
	var known []string
	var found []GroupKind
	for _, root := range p.Operator.Roots {
		known = append(known, root.Kind)
		if root.Kind == pin.Kind && (pin.Group == "" || pin.Group == root.Group) {
			found = append(found, root.GroupKind)
		}
	}
	root := pin.Root()
	switch len(found) {
	case 0:
		return root, fmt.Errorf("%q is not a root kind: choose from %s", strings.TrimSuffix(pin.Kind+"."+pin.Group, "."), strings.Join(known, ", "))
	case 1:
		root.GroupKind = found[0]
		return root, nil
	default:
		return root, fmt.Errorf("several root kinds are called %s: give the pin a group", pin.Kind)
	}
}

// PinsOn returns the pins that name any of these roots, in the order of the roots.
func (p *Policy) PinsOn(roots ...RootReference) (pins []Pin) {
	for _, root := range roots {
		pins = append(pins, p.pins[root]...)
	}
	return pins
}

// compilePins accepts a pin that names no root kind. The controller reports it like a pin whose root does not exist, because
// an invalid spec would stop the other pins from working.
func (p *Policy) compilePins() error {
	p.pins = map[RootReference][]Pin{}
	for i, pin := range p.Spec.Pins {
		if pin.Kind == "" || pin.Name == "" {
			return fmt.Errorf("spec.pins[%d]: name a root, with its kind and its name", i)
		}
		if err := p.checkShard(pin.Shard); err != nil {
			return fmt.Errorf("the pin on %s: %w, or remove the pin", pin.Root(), err)
		}
		if root, err := p.PinnedRoot(pin); err == nil {
			p.pins[root] = append(p.pins[root], pin)
		}
	}
	return nil
}
