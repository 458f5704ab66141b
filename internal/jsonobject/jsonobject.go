// Package jsonobject edits Kubernetes objects as decoded JSON. Editing a typed object instead would drop the fields
// that this version of the Go types does not know, and add empty ones.
package jsonobject

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// Object is a JSON object. Its setters delete the objects and lists that they leave empty.
type Object map[string]any

// At returns the object under a path, or nil.
func (o Object) At(path ...string) Object {
	for _, key := range path {
		o, _ = o[key].(map[string]any)
	}
	return o
}

// Set stores a value under a path. A nil value deletes it.
func (o Object) Set(value any, path ...string) {
	switch {
	case len(path) > 1:
		o.Edit(path[0], func(child Object) { child.Set(value, path[1:]...) })
	case value == nil:
		delete(o, path[0])
	default:
		o[path[0]] = value
	}
}

// Edit calls edit with the object under a key, which need not exist yet.
func (o Object) Edit(key string, edit func(Object)) {
	child := o.At(key)
	if child == nil {
		child = Object{}
	}
	edit(child)
	if o[key] = map[string]any(child); len(child) == 0 {
		delete(o, key)
	}
}

// Items returns the list under a key.
func (o Object) Items(list string) []any {
	items, _ := o[list].([]any)
	return items
}

func (o Object) index(list, key, value string) int {
	return slices.IndexFunc(o.Items(list), func(item any) bool {
		fields, _ := item.(map[string]any)
		return fields[key] == value
	})
}

// Find returns the first item of a list whose key has the value, or nil.
func (o Object) Find(list, key, value string) Object {
	if i := o.index(list, key, value); i >= 0 {
		return o.Items(list)[i].(map[string]any)
	}
	return nil
}

// Put replaces the item that Find would return, or appends one. A nil item deletes it.
func (o Object) Put(list, key, value string, item Object) {
	items, i := o.Items(list), o.index(list, key, value)
	switch {
	case item != nil && i >= 0:
		items[i] = map[string]any(item)
	case item != nil:
		o[list] = append(items, map[string]any(item))
	case i >= 0 && len(items) == 1:
		delete(o, list)
	case i >= 0:
		o[list] = slices.Delete(items, i, i+1)
	}
}

// Insert puts a copy of an item into a list, at an index.
func (o Object) Insert(list string, index int, item any) {
	o[list] = slices.Insert(o.Items(list), index, runtime.DeepCopyJSONValue(item))
}
