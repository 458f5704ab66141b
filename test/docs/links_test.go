package docs

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"
)

func TestRelativeLinksResolve(t *testing.T) {
	pages := readPages(t)
	linked := map[string]bool{"README.md": true}
	for name, page := range pages {
		for _, link := range append(find(page, blackfriday.Link), find(page, blackfriday.Image)...) {
			target, err := url.Parse(string(link.Destination))
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			file := name
			if target.Path != "" {
				file = path.Join(path.Dir(name), target.Path)
				linked[file] = true
			}
			if _, err := fs.Stat(repository, file); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if target.Fragment != "" && (pages[file] == nil || !anchors(pages[file])[target.Fragment]) {
				t.Errorf("%s links to %s, but %s has no such heading", name, target, file)
			}
		}
	}
	for name := range pages {
		if !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

// anchors returns the anchors that GitHub gives to the headings of a page.
func anchors(page *blackfriday.Node) map[string]bool {
	all := map[string]bool{}
	for _, heading := range find(page, blackfriday.Heading) {
		base := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(plainText(heading)), ""), " ", "-")
		anchor := base
		for i := 1; all[anchor]; i++ {
			anchor = fmt.Sprintf("%s-%d", base, i)
		}
		all[anchor] = true
	}
	return all
}
