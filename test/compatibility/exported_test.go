package compatibility

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"shardgate.dev/shardgate/internal/test/harness"
)

const module = "shardgate.dev/shardgate"

func TestExportedNamesStillCompile(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		before := importablePackages(t, released)
		if len(before.Packages) == 0 {
			t.Fatal("the release has no package that users can import")
		}
		for _, change := range apidiff.ModuleChanges(before, importablePackages(t, current)).Changes {
			if !change.Compatible {
				t.Error(change.Message)
			}
		}
	})
}

// importablePackages type-checks the packages that another module can import.
func importablePackages(t *testing.T, b build) *apidiff.Module {
	t.Helper()
	paths := strings.Fields(mustRun(t, b.source, nil, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."))
	paths = slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") })

	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Dir: b.source, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	harness.Check(t, err)
	var checked []*types.Package
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			t.Fatalf("%s in %s: %v", pkg.PkgPath, b.source, pkg.Errors)
		}
		checked = append(checked, pkg.Types)
	}
	return &apidiff.Module{Path: module, Packages: checked}
}
