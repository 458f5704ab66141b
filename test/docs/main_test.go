// Package docs checks the Markdown of the repository: that its links resolve, that its examples are valid,
// and that the map of the code names real declarations.
package docs

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"
)

var repository = os.DirFS("../..")

// readPages parses every Markdown file, and returns them by their paths in the repository.
func readPages(t *testing.T) map[string]*blackfriday.Node {
	t.Helper()
	pages := map[string]*blackfriday.Node{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == ".git" || name == "bin" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		pages[name] = blackfriday.New(blackfriday.WithExtensions(blackfriday.Tables | blackfriday.FencedCode | blackfriday.NoIntraEmphasis)).Parse(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if pages["README.md"] == nil {
		t.Fatal("found no README.md")
	}
	return pages
}

// find returns the nodes of one type, in the order of the page.
func find(parent *blackfriday.Node, nodeType blackfriday.NodeType) []*blackfriday.Node {
	var found []*blackfriday.Node
	parent.Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		if entering && node.Type == nodeType {
			found = append(found, node)
		}
		return blackfriday.GoToNext
	})
	return found
}

// plainText returns the text of a node without its markup.
func plainText(parent *blackfriday.Node) string {
	var text strings.Builder
	parent.Walk(func(node *blackfriday.Node, _ bool) blackfriday.WalkStatus {
		text.Write(node.Literal)
		return blackfriday.GoToNext
	})
	return text.String()
}
