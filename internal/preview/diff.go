package preview

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// field is a field whose value changes. Its values are decoded JSON, and nil where the field is absent.
type field struct {
	path          string
	before, after any
	// secret marks a value of a Secret. Both values are then nil.
	secret bool
}

// under says whether the field is the one at a path, or a part of it.
func (f field) under(path string) bool {
	rest, found := strings.CutPrefix(f.path, path)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func (f field) inStatus() bool { return f.under("status") }

// diff appends the fields in which two values differ.
func diff(fields []field, path string, before, after any) []field {
	if reflect.DeepEqual(before, after) {
		return fields
	}
	oldMap, wasMap := before.(map[string]any)
	newMap, isMap := after.(map[string]any)
	if (wasMap || before == nil) && (isMap || after == nil) && len(oldMap)+len(newMap) > 0 {
		for _, name := range sets.List(sets.KeySet(oldMap).Union(sets.KeySet(newMap))) {
			fields = diff(fields, childPath(path, name), oldMap[name], newMap[name])
		}
		return fields
	}
	oldList, wasList := before.([]any)
	newList, isList := after.([]any)
	if wasList && isList {
		if items, told := diffItems(path, oldList, newList); told {
			return append(fields, items...)
		}
	}
	return append(fields, field{path: path, before: before, after: after})
}

var plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]*$`)

func childPath(path, name string) string {
	if !plainName.MatchString(name) {
		return path + "[" + strconv.Quote(name) + "]"
	}
	return strings.TrimPrefix(path+"."+name, ".")
}

// diffItems compares two lists item by item, if it can tell which items belong together.
func diffItems(path string, before, after []any) (fields []field, told bool) {
	for _, key := range []string{"name", "type"} {
		oldNames, oldItems := itemsBy(key, before)
		newNames, newItems := itemsBy(key, after)
		if oldItems == nil || newItems == nil {
			continue
		}
		// A new order of containers or variables restarts Pods. That of conditions means nothing.
		if key == "name" && !slices.Equal(among(oldNames, newItems), among(newNames, oldItems)) {
			return nil, false
		}
		all := maps.Clone(oldItems)
		maps.Copy(all, newItems)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			itemPath := fmt.Sprintf("%s[%s=%s]", path, key, name)
			if oldItems[name] == nil || newItems[name] == nil {
				fields = append(fields, field{path: itemPath, before: oldItems[name], after: newItems[name]})
			} else {
				fields = diff(fields, itemPath, oldItems[name], newItems[name])
			}
		}
		return fields, true
	}
	if len(before) != len(after) {
		return nil, false
	}
	for i := range before {
		fields = diff(fields, fmt.Sprintf("%s[%d]", path, i), before[i], after[i])
	}
	return fields, true
}

// itemsBy returns the items' names in order, and the items by name. Both are nil unless each item has a name of its own.
func itemsBy(key string, list []any) (names []string, items map[string]any) {
	items = map[string]any{}
	for _, item := range list {
		fields, _ := item.(map[string]any)
		name, _ := fields[key].(string)
		if name == "" || items[name] != nil {
			return nil, nil
		}
		names, items[name] = append(names, name), item
	}
	return names, items
}

func among(names []string, items map[string]any) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return items[name] == nil })
}

// mapStrings returns a copy of a JSON value in which each string has been replaced, keys included.
func mapStrings(value any, replace func(string) string) any {
	switch value := value.(type) {
	case string:
		return replace(value)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = mapStrings(item, replace)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(value))
		for _, name := range slices.Sorted(maps.Keys(value)) { // Two keys may become one.
			fields[replace(name)] = mapStrings(value[name], replace)
		}
		return fields
	}
	return value
}

var (
	timeOrUID = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	number    = regexp.MustCompile(`\d+`)
)

// alike says whether two values of the field differ only in what any two runs of one version do: in times, in the UIDs
// of new objects, and in the numbers of a status message, such as the port of a connection that failed.
func (f field) alike(a, b any) bool {
	steady := func(text string) string {
		if text = timeOrUID.ReplaceAllString(text, "*"); f.inStatus() && strings.Contains(text, " ") {
			return number.ReplaceAllString(text, "*")
		}
		return text
	}
	return reflect.DeepEqual(mapStrings(a, steady), mapStrings(b, steady))
}
