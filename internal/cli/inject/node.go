package inject

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// node is a mapping in a manifest. Edits go through it rather than through typed objects, which would
// drop the fields that they do not know and add empty ones. Setters delete what they leave empty.
type node map[string]any

// at returns the mapping under a path, or nil.
func (n node) at(path ...string) node {
	for _, key := range path {
		n, _ = n[key].(map[string]any)
	}
	return n
}

// set stores a value under a path. A nil value deletes it.
func (n node) set(value any, path ...string) {
	if len(path) > 1 {
		child := n.at(path[0])
		if child == nil {
			child = node{}
		}
		child.set(value, path[1:]...)
		if value = map[string]any(child); len(child) == 0 {
			value = nil
		}
	}
	if value == nil {
		delete(n, path[0])
		return
	}
	n[path[0]] = value
}

func (n node) items(list string) []any {
	items, _ := n[list].([]any)
	return items
}

func (n node) index(list, key, value string) int {
	return slices.IndexFunc(n.items(list), func(item any) bool {
		mapping, _ := item.(map[string]any)
		return mapping[key] == value
	})
}

// find returns the item of a list whose key has the value, or nil.
func (n node) find(list, key, value string) node {
	if i := n.index(list, key, value); i >= 0 {
		return n.items(list)[i].(map[string]any)
	}
	return nil
}

// put replaces that item, or appends one. A nil item deletes it.
func (n node) put(list, key, value string, item node) {
	items, i := n.items(list), n.index(list, key, value)
	switch {
	case item != nil && i >= 0:
		items[i] = map[string]any(item)
	case item != nil:
		n[list] = append(items, map[string]any(item))
	case i >= 0 && len(items) == 1:
		delete(n, list)
	case i >= 0:
		n[list] = slices.Delete(items, i, i+1)
	}
}

// prependCopy puts a copy of an item at the start of a list.
func (n node) prependCopy(list string, item any) {
	n[list] = slices.Insert(n.items(list), 0, runtime.DeepCopyJSONValue(item))
}

func (n node) clone() node {
	if n == nil {
		return nil
	}
	return runtime.DeepCopyJSON(n)
}
