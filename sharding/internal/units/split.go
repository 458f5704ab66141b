package units

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

// DescribeSplit describes a split object, which links to roots in several shards. It suggests the reference that would keep those roots
// in one unit. fieldsOf returns nil for a root that does not exist.
func DescribeSplit(refs []rules.RootReference, assignment func(rules.RootReference) *rules.ShardAssignment, fieldsOf func(rules.RootReference) (map[string]any, error)) string {
	refs = slices.SortedFunc(slices.Values(refs), func(a, b rules.RootReference) int { return strings.Compare(a.String(), b.String()) })
	shards := map[rules.RootReference]string{}
	var places []string
	for _, ref := range refs {
		if assigned := assignment(ref); assigned != nil && assigned.Spec.Shard != "" {
			shards[ref] = assigned.Spec.Shard
			places = append(places, fmt.Sprintf("%s in %s", ref, shards[ref]))
		} else {
			places = append(places, fmt.Sprintf("%s in no shard", ref))
		}
	}
	problem := "links to " + strings.Join(places, " and ")
	finding := "no field of one names another"
	for _, from := range refs {
		for _, to := range refs {
			if shards[from] == shards[to] {
				continue
			}
			fields, err := fieldsOf(from)
			if err != nil {
				finding = "not all of them could be read"
			} else if path := pathTo(to, "spec", fields["spec"], from.Namespace); path != "" {
				return fmt.Sprintf("%s: give root %s the reference {path: %s, kind: %s}", problem, from.Kind, path, to.Kind)
			}
		}
	}
	return fmt.Sprintf("%s: %s, so join them with groupBy, a reference from %s to %s, or a rule", problem, finding, refs[len(refs)-1].Kind, refs[0].Kind)
}

// pathTo returns the path of a field that, as a reference, would lead to the target.
func pathTo(target rules.RootReference, path string, value any, ownNamespace string) string {
	near := target.Namespace == "" || target.Namespace == ownNamespace
	switch value := value.(type) {
	case string:
		if value == target.Name && near {
			return path
		}
	case []any:
		for _, item := range value {
			if found := pathTo(target, path, item, ownNamespace); found != "" {
				return found
			}
		}
	case map[string]any:
		if namespace, _ := value["namespace"].(string); value["name"] == target.Name && path != "spec" {
			if namespace == target.Namespace || namespace == "" && near {
				return path
			}
			return ""
		}
		for _, field := range slices.Sorted(maps.Keys(value)) {
			if found := pathTo(target, path+"."+field, value[field], ownNamespace); found != "" {
				return found
			}
		}
	}
	return ""
}
