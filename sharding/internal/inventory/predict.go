package inventory

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// ReadUnstored reads a root that is not in the cluster yet. The result is a batch of one, for the lookups that it may need.
func (inv *Inventory) ReadUnstored(object *unstructured.Unstructured) (Lookups, error) {
	if !inv.Units.Summary().Loaded {
		return Lookups{}, errors.New("it has not read all roots yet")
	}
	inv.Roots.mu.RLock()
	batch := Lookups{Policy: inv.Roots.policy, Reader: inv.Roots.reader}
	inv.Roots.mu.RUnlock()

	kind := rules.GroupKind(object.GroupVersionKind().GroupKind())
	if !batch.Policy.IsRoot(kind) {
		return Lookups{}, fmt.Errorf("%s is not a root kind", kind.Kind)
	}
	if namespace := object.GetNamespace(); namespace != "" && inv.Namespaces.Labels(namespace) == nil {
		return Lookups{}, errors.New("it has not seen the root's namespace yet")
	}
	content, err := units.Pack(object)
	if err != nil {
		return Lookups{}, err
	}
	root, err := batch.Reader.Unpack(kind, content)
	batch.Members = []units.Member{{Root: root}}
	return batch, err
}

// UnitWith returns the members of the unit that a root would be in, the lead first. It leaves the roots as they were.
func (r *Roots) UnitWith(root *units.Root) []units.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stored := r.graph.Get(root.Ref); stored != nil {
		defer r.graph.Put(stored)
	} else {
		defer r.graph.Remove(root.Ref)
	}
	r.graph.Put(root)
	return r.graph.Unit(root.Ref, r.assignments.Get)
}
