package result

import (
	"cmp"
	"slices"
)

// Verdict says what the next version would do to a unit or an object.
type Verdict string

// The verdicts, from the mildest to the worst.
const (
	// Unchanged means that the next version reconciled the unit, and changed nothing that the running one would not.
	Unchanged Verdict = "unchanged"
	// Changes means that objects change, and that nothing restarts or is lost.
	Changes Verdict = "changes"
	// Restarts means that a Pod template changes, or that a Pod is deleted or evicted.
	Restarts Verdict = "restarts"
	// Inconclusive means that the next version never reconciled the unit, or did not come to rest.
	Inconclusive Verdict = "inconclusive"
	// Destroys means that a volume claim, a workload or a Secret is deleted, or that replicas go down.
	Destroys Verdict = "destroys"
)

// Verdicts lists every verdict, from the mildest to the worst.
func Verdicts() []Verdict { return []Verdict{Unchanged, Changes, Restarts, Inconclusive, Destroys} }

// Compare is negative if v is milder than other, and positive if it is worse.
func (v Verdict) Compare(other Verdict) int {
	return cmp.Compare(slices.Index(Verdicts(), v), slices.Index(Verdicts(), other))
}

// Worst returns the worst of the verdicts, or Unchanged if there are none.
func Worst(verdicts ...Verdict) Verdict {
	return slices.MaxFunc(append([]Verdict{Unchanged}, verdicts...), Verdict.Compare)
}

// ExitCode is the exit code of a preview whose worst verdict is v.
func (v Verdict) ExitCode() int {
	switch v {
	case Unchanged, Changes:
		return 0
	case Restarts:
		return 3
	case Destroys:
		return 5
	default:
		return 4
	}
}
