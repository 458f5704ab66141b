package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"shardgate.dev/shardgate/internal/preview/result"
)

// fleet has units that all restart for one cause, in which a ConfigMap gets the text.
func fleet(units int, text string) *result.Result {
	r := &result.Result{Next: "operator:2", Running: "operator:1"}
	value, _ := json.Marshal(text)
	for i := range units {
		name := fmt.Sprintf("orders-%d", i)
		r.Units = append(r.Units, result.Unit{Object: result.Object{Kind: "Database", Namespace: "shop", Name: name}, Verdict: result.Restarts, Changes: []result.Change{
			{
				Object: result.Object{Kind: "StatefulSet", Namespace: "shop", Name: name}, Action: result.Update, Verdict: result.Restarts, Reason: "the Pod template changes",
				Fields: []result.Field{{Path: "spec.template.spec.containers[name=" + name + "-main].image", Before: []byte(`"database:1"`), After: []byte(`"database:2"`)}},
			},
			{Object: result.Object{Kind: "ConfigMap", Namespace: "shop", Name: name}, Action: result.Update, Verdict: result.Changes, Fields: []result.Field{{Path: "data.text", After: value}}},
		}})
	}
	r.Notes = []string{text}
	r.Summarize()
	return r
}

func render(t *testing.T, format func(io.Writer, *result.Result) error, r *result.Result) string {
	t.Helper()
	var out strings.Builder
	if err := format(&out, r); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestManyUnitsWithOneCauseReadAsOneFinding(t *testing.T) {
	r := fleet(5000, "plain")
	text, markdown := render(t, Text, r), render(t, Markdown, r)
	for _, out := range []string{text, markdown} {
		if count := strings.Count(out, `"database:1" -> "database:2"`); count != 1 || !strings.Contains(out, "Of 5000 units: 5000 restarts.") {
			t.Errorf("the cause is shown %d times in:\n%s", count, out)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 60 {
		t.Errorf("the text has %d lines", lines)
	}
	const longestComment = 65_536
	if len(markdown) > longestComment {
		t.Errorf("the Markdown has %d bytes, which do not fit in a comment", len(markdown))
	}
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	const text = "</style><script>alert(1)</script>\x1b[2J\n# @team `x` | <img src=x>"
	r := fleet(1, text)

	if out := render(t, Text, r); strings.Contains(out, "\x1b") || strings.Contains(out, "\n# @team") {
		t.Errorf("the text steers the terminal: %q", out)
	}
	_, notes, _ := strings.Cut(render(t, Markdown, r), "### Notes")
	for _, markup := range []string{"<script", "<img", "@team", "\n#", " `x"} {
		if strings.Contains(notes, markup) {
			t.Errorf("the Markdown has %q: %s", markup, notes)
		}
	}

	page, err := html.Parse(strings.NewReader(render(t, HTML, r)))
	if err != nil {
		t.Fatal(err)
	}
	var scripts, texts []string
	for node := range page.Descendants() {
		switch {
		case node.Type == html.TextNode:
			texts = append(texts, node.Data)
		case node.Data == "script":
			scripts = append(scripts, node.FirstChild.Data)
		case slices.ContainsFunc(node.Attr, func(a html.Attribute) bool { return a.Key == "src" || a.Key == "href" }):
			t.Errorf("the page loads something through %s", node.Data)
		}
	}
	if !slices.Equal(scripts, []string{pageScript}) || !slices.Contains(texts, text) {
		t.Errorf("the page has the scripts %q and the texts %q", scripts, texts)
	}
}

func TestLongValuesAreShownWhereTheyDiffer(t *testing.T) {
	same := strings.Repeat(`setting: on\n`, 50)
	field := result.Field{Path: "data.config", Before: []byte(`"` + same + `heap: 1g"`), After: []byte(`"` + same + `heap: 2g"`)}
	if line := describeField(field); !strings.Contains(line, "heap: 1g") || !strings.Contains(line, "heap: 2g") || len(line) > 3*maxValue {
		t.Errorf("the line is %s", line)
	}
	var diff strings.Builder
	if err := html.Render(&diff, diffOf(field)); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(diff.String(), "<del>heap: 1g</del><ins>heap: 2g</ins>") || strings.Count(diff.String(), "setting: on") != contextLines {
		t.Errorf("the diff is %s", &diff)
	}
}
