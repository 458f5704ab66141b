package proxylease

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// GapKind says how a gap in the description of the operator has shown itself.
type GapKind string

// The values of GapKind.
const (
	// GapContested is a shared object that several shards keep rewriting.
	GapContested GapKind = "Contested"
	// GapHiddenRead is an object that an operator asks for, and that is in another shard.
	GapHiddenRead GapKind = "HiddenRead"
)

// Gap is something that the operator does and that the rules do not describe.
type Gap struct {
	Kind   GapKind
	Object Object
	// Shards are those that rewrite the object, or that ask for it. They are sorted.
	Shards []string
	// Message says what was seen, and gives the line to add to the rules. It has no counts, so it does not keep changing.
	Message string
}

// Gaps combines the reports of the live proxies of one ShardRules, which are keyed by shard. The result is sorted.
func Gaps(reports map[string][]Report) []Gap {
	writers, readers, reads := map[Object][]string{}, map[Object][]string{}, map[Object]HiddenRead{}
	for _, shard := range slices.Sorted(maps.Keys(reports)) {
		for _, report := range reports[shard] {
			for _, rewrite := range report.Rewrites {
				writers[rewrite.Object] = slices.Compact(append(writers[rewrite.Object], shard))
			}
			for _, read := range report.HiddenReads {
				readers[read.Object] = slices.Compact(append(readers[read.Object], shard))
				if reads[read.Object].Referrer == nil {
					reads[read.Object] = read
				}
			}
		}
	}
	var gaps []Gap
	for object, shards := range writers {
		if len(shards) > 1 {
			gaps = append(gaps, Gap{GapContested, object, shards, describeContest(object, shards)})
		}
	}
	for object, shards := range readers {
		gaps = append(gaps, Gap{GapHiddenRead, object, shards, describeRead(reads[object], shards)})
	}
	slices.SortFunc(gaps, func(a, b Gap) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Object.String(), b.Object.String()))
	})
	return gaps
}

func describeContest(object Object, shards []string) string {
	return fmt.Sprintf("shards %s keep rewriting %s, which is shared: add %s to spec.singletons or, if it belongs to one root, add its label to that kind's childLabels",
		strings.Join(shards, " and "), object,
		flowMapping("group", object.Group, "resource", object.Resource, "namespace", object.Namespace, "name", object.Name))
}

func describeRead(read HiddenRead, shards []string) string {
	seen := fmt.Sprintf("the operator of shard %s asks for %s, which is in shard %s", strings.Join(shards, " and "), read.Object, read.Shard)
	switch referrer := read.Referrer; {
	case referrer != nil:
		return fmt.Sprintf("%s. %s names %s in %s: add %s to the references of %s in spec.roots", seen, referrer.Root, read.Root, referrer.Path,
			flowMapping("path", referrer.Path, "kind", read.Root.Kind, "group", read.Root.Group), referrer.Root.Kind)
	case read.IsRoot:
		return fmt.Sprintf("%s. If another root names it, add %s to the references of that root's kind in spec.roots", seen,
			flowMapping("path", "spec.FIELD", "kind", read.Root.Kind, "group", read.Root.Group))
	}
	return fmt.Sprintf("%s as a child of %s. To let every shard read such objects, add `children: Visible` to spec", seen, read.Root)
}

// flowMapping writes alternating keys and values as one line of YAML in backticks, and leaves out the empty values.
func flowMapping(pairs ...string) string {
	var fields []string
	for pair := range slices.Chunk(pairs, 2) {
		key, value := pair[0], pair[1]
		if value == "" {
			continue
		}
		// A name such as 123, yes or a:b has to be quoted to be read back as the same text.
		if plain, err := yaml.Marshal(value); err != nil || string(plain) != value+"\n" || strings.ContainsAny(value, ",:?[]{}") {
			value = strconv.Quote(value)
		}
		fields = append(fields, key+": "+value)
	}
	return "`{" + strings.Join(fields, ", ") + "}`"
}
