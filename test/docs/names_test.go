package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"
)

// TestLinkedNamesAreDeclared keeps the map of the code true. A link such as [`Judge.Unit`](judge.go)
// must lead to the file that declares the last part of the name.
func TestLinkedNamesAreDeclared(t *testing.T) {
	checked := 0
	for _, link := range find(readPages(t)["CONTRIBUTING.md"], blackfriday.Link) {
		file := string(link.Destination)
		if path.Ext(file) != ".go" || len(find(link, blackfriday.Code)) == 0 {
			continue
		}
		checked++
		name := plainText(link)
		if !declarations(t, file)[name[strings.LastIndex(name, ".")+1:]] {
			t.Errorf("CONTRIBUTING.md says that %s is in %s, which does not declare it", name, file)
		}
	}
	if checked == 0 {
		t.Error("CONTRIBUTING.md links to no declaration")
	}
}

// declarations returns the names of a Go file's functions, methods, types, fields and variables.
func declarations(t *testing.T, name string) map[string]bool {
	t.Helper()
	source, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	declared := map[string]bool{}
	for node := range ast.Preorder(file) {
		var names []*ast.Ident
		switch node := node.(type) {
		case *ast.FuncDecl:
			names = []*ast.Ident{node.Name}
		case *ast.TypeSpec:
			names = []*ast.Ident{node.Name}
		case *ast.ValueSpec:
			names = node.Names
		case *ast.Field:
			names = node.Names
		}
		for _, name := range names {
			declared[name.Name] = true
		}
	}
	return declared
}
