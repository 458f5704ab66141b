package result

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Finding is one cause, with all the units that it affects.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	// Kind and Action are those of the changed objects. Both are empty if the finding is a unit's Reason.
	Kind   string `json:"kind,omitempty"`
	Action Action `json:"action,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Fields are those of the first of the changed objects.
	Fields []Field `json:"fields,omitempty"`
	// Varies is set if the other objects have other values, or other keys in the paths.
	Varies bool `json:"varies,omitempty"`
	// Objects counts the changed objects.
	Objects int      `json:"objects,omitempty"`
	Units   []Object `json:"units"`
}

// cause is what the changes of one finding have in common.
type cause struct {
	verdict Verdict
	kind    string
	action  Action
	reason  string
	paths   string
}

// group makes one finding of all changes to the same fields of one kind, whatever their values.
func group(units []Unit) []Finding {
	var findings []Finding
	places := map[cause]int{}
	add := func(unit Unit, key cause, fields []Field) *Finding {
		place, known := places[key]
		if !known {
			place, places[key] = len(findings), len(findings)
			findings = append(findings, Finding{Verdict: key.verdict, Kind: key.kind, Action: key.action, Reason: key.reason, Fields: fields})
		}
		finding := &findings[place]
		if len(finding.Units) == 0 || finding.Units[len(finding.Units)-1] != unit.Object {
			finding.Units = append(finding.Units, unit.Object)
		}
		finding.Varies = finding.Varies || !slices.EqualFunc(finding.Fields, fields, sameField)
		return finding
	}
	for _, unit := range units {
		if unit.Reason != "" || unit.Verdict == Inconclusive {
			add(unit, cause{verdict: Inconclusive, reason: unit.Reason}, nil)
		}
		for _, change := range unit.Changes {
			key := cause{verdict: change.Verdict, kind: change.Kind, action: change.Action, reason: change.Reason}
			if change.Action == Update {
				key.paths = shape(change.Fields, unit)
			}
			add(unit, key, change.Fields).Objects++
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(b.Verdict.Compare(a.Verdict), cmp.Compare(len(b.Units), len(a.Units)), cmp.Compare(a.Kind, b.Kind))
	})
	return findings
}

func sameField(a, b Field) bool {
	return a.Path == b.Path && bytes.Equal(a.Before, b.Before) && bytes.Equal(a.After, b.After)
}

var (
	listIndex = regexp.MustCompile(`\[\d+\]`)
	pathKey   = regexp.MustCompile(`\[[^\]]*\]`)
)

// shape returns the paths without what differs from unit to unit for one cause: positions in lists, and keys that
// are made from the name of a root.
func shape(fields []Field, unit Unit) string {
	paths := make([]string, len(fields))
	for i, field := range fields {
		paths[i] = pathKey.ReplaceAllStringFunc(listIndex.ReplaceAllString(field.Path, "[]"), func(key string) string {
			for _, root := range unit.Roots() {
				for _, opening := range []string{`=`, `["`, `[`} {
					key = strings.Replace(key, opening+root.Name+"-", opening+"*-", 1)
				}
			}
			return key
		})
	}
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), "\n")
}
