package rules

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// globs is a compiled list of globs. Plain names go in a set, because long lists of them are common and the list is
// tried on every unit.
type globs struct {
	names    sets.Set[string]
	patterns []string
}

func compileGlobs(list []string) (globs, error) {
	compiled := globs{names: sets.New[string]()}
	for _, glob := range list {
		if _, err := path.Match(glob, ""); err != nil || glob == "" || strings.Contains(glob, "/") {
			return globs{}, fmt.Errorf("%q is not a glob: write a name, with * ? or [a-z] for the parts that vary", glob)
		}
		if strings.ContainsAny(glob, `*?[\`) {
			compiled.patterns = append(compiled.patterns, glob)
		} else {
			compiled.names.Insert(glob)
		}
	}
	return compiled, nil
}

func (g globs) match(name string) bool {
	return g.names.Has(name) || name != "" && slices.ContainsFunc(g.patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // compileGlobs has checked the pattern.
		return matched
	})
}
