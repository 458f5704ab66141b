// Package digest packs the verdicts of a preview into the spec of a ShardRollout (Pack), and looks them up there (Index).
package digest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// MaxRoots is the most roots that fit. They take 400 kB, and the API server stores objects of up to 1.5 MiB.
const MaxRoots = 50_000

const hashSize = 6

// hash stands for a root. Two roots with one hash share the worse verdict, so a collision never frees a unit that is destroyed.
type hash [hashSize]byte

// hashOf leaves out the API group, which a result need not have.
func hashOf(kind, namespace, name string) hash {
	sum := sha256.Sum256([]byte(kind + "/" + namespace + "/" + name))
	return hash(sum[:hashSize])
}

func lists(preview *rules.RolloutPreview) map[result.Verdict]*[]byte {
	return map[result.Verdict]*[]byte{
		result.Unchanged: &preview.Unchanged, result.Changes: &preview.Changes, result.Restarts: &preview.Restarts, result.Destroys: &preview.Destroys,
	}
}

// Pack returns the verdicts in the form that a rollout stores. It has every root of each unit, because a unit can split or get
// another lead. An inconclusive unit is left out, since that says as little as no verdict.
func Pack(found *result.Result) (*rules.RolloutPreview, error) {
	preview := &rules.RolloutPreview{}
	byVerdict, roots := lists(preview), 0
	for _, unit := range slices.SortedFunc(slices.Values(found.Units), func(a, b result.Unit) int { return a.Compare(b.Object) }) {
		list := byVerdict[unit.Verdict]
		if list == nil {
			continue
		}
		for _, root := range unit.Roots() {
			sum := hashOf(root.Kind, root.Namespace, root.Name)
			*list = append(*list, sum[:]...)
			roots++
		}
	}
	if roots > MaxRoots {
		return nil, fmt.Errorf("it has verdicts on %d roots, and a rollout can hold %d: preview fewer namespaces", roots, MaxRoots)
	}
	return preview, nil
}

// Validate fails for a list that has been cut or edited, in which no root might be found any more.
func Validate(preview *rules.RolloutPreview) error {
	for _, list := range lists(preview) {
		if len(*list)%hashSize != 0 {
			return errors.New("a list of spec.preview is damaged: write it again with `shardgate rollout resume --preview FILE`")
		}
	}
	return nil
}

// Index has the verdict on each root.
type Index map[hash]result.Verdict

// NewIndex unpacks a rollout's spec.preview.
func NewIndex(preview *rules.RolloutPreview) Index {
	index, byVerdict := Index{}, lists(preview)
	for _, verdict := range result.Verdicts() { // The worse verdict comes later, and wins.
		if list := byVerdict[verdict]; list != nil {
			for rest := *list; len(rest) >= hashSize; rest = rest[hashSize:] {
				index[hash(rest)] = verdict
			}
		}
	}
	return index
}

// Verdict returns the worst verdict on any of a unit's roots, or Inconclusive if there is none.
func (i Index) Verdict(roots ...rules.RootReference) result.Verdict {
	var verdicts []result.Verdict
	for _, root := range roots {
		if verdict, found := i[hashOf(root.Kind, root.Namespace, root.Name)]; found {
			verdicts = append(verdicts, verdict)
		}
	}
	if len(verdicts) == 0 {
		return result.Inconclusive
	}
	return result.Worst(verdicts...)
}
