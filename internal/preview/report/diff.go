package report

import (
	"encoding/json"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"golang.org/x/net/html"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/preview/result"
)

const contextLines = 3

// diffOf shows a field's path, and the lines of its value that change.
func diffOf(field result.Field) *html.Node {
	diff := element("div", "diff", leaf("div", "path", field.Path))
	if field.Hidden {
		diff.AppendChild(leaf("div", "gap", "The value changes. Values of Secrets are not shown."))
		return diff
	}
	before, after := linesOf(field.Before), linesOf(field.After)
	groups := difflib.NewMatcher(before, after).GetGroupedOpCodes(contextLines)
	if len(groups) == 0 { // The values differ only in their type, as 1 and "1" do, or in a last line end.
		before, after = []string{compact(field.Before)}, []string{compact(field.After)}
		groups = [][]difflib.OpCode{{{Tag: 'r', I2: 1, J2: 1}}}
	}
	add := func(tag string, lines []string) {
		for _, line := range lines {
			diff.AppendChild(element(tag, "", plain(line)))
		}
	}
	for i, group := range groups {
		if i > 0 {
			diff.AppendChild(leaf("div", "gap", "…"))
		}
		for _, op := range group {
			if op.Tag == 'e' {
				add("span", before[op.I1:op.I2])
				continue
			}
			add("del", before[op.I1:op.I2])
			add("ins", after[op.J1:op.J2])
		}
	}
	return diff
}

// linesOf returns a text as it is, and any other value as YAML.
func linesOf(value json.RawMessage) []string {
	if value == nil {
		return nil
	}
	var text string
	if json.Unmarshal(value, &text) != nil || text == "" {
		encoded, _ := yaml.JSONToYAML(value) // A result holds only valid JSON.
		text = string(encoded)
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}
