package fleet

import (
	"fmt"
	"maps"
	"slices"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const maxSplitsShown = 10

// splitsOf returns what a shard's proxies report, each object once. It leaves out those
// whose roots have since become one unit, which a handover is about to mend.
func (f *fleet) splitsOf(shard string) map[string]proxylease.Split {
	splits := map[string]proxylease.Split{}
	for _, split := range f.live[shard].Splits {
		if slices.ContainsFunc(split.Roots, func(ref rules.RootReference) bool { return f.tally.ofRoot[ref] != f.tally.ofRoot[split.Roots[0]] }) {
			object := rules.RootReference{GroupKind: rules.GroupKind{Kind: split.Resource}, Namespace: split.Namespace, Name: split.Name}
			splits[object.String()] = split
		}
	}
	return splits
}

func (f *fleet) describeSplits() []string {
	splits := map[string]proxylease.Split{}
	for _, shard := range slices.Sorted(maps.Keys(f.live)) {
		maps.Copy(splits, f.splitsOf(shard))
	}
	var texts []string
	for _, object := range slices.Sorted(maps.Keys(splits))[:min(len(splits), maxSplitsShown)] {
		texts = append(texts, fmt.Sprintf("%s %s", object, f.graph.Mend(splits[object].Roots, f.ledger.get)))
	}
	return texts
}
