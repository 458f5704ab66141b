package report

import (
	"fmt"
	"io"
	"strings"

	"shardgate.dev/shardgate/internal/preview/result"
)

// maxSection keeps the six sections together below the 65,536 characters that GitHub allows a comment.
const maxSection = 10_000

// Markdown writes the result as a comment for a pull request.
func Markdown(out io.Writer, r *result.Result) error {
	var m markdown
	fmt.Fprintf(&m, "## Upgrade preview: %s\n\n%s\n\n- Next: %s\n", r.Verdict, headline(r), code(r.Next))
	if r.Running != "" {
		fmt.Fprintf(&m, "- Running: %s\n", code(r.Running))
	}
	section(&m, "### Findings\n\n", r.Findings, func(f result.Finding) string {
		return fmt.Sprintf("- **%s**, %s: %s\n  - In %s\n%s", prose(string(f.Verdict)), counted(len(f.Units), "unit"), prose(titleOf(f)), code(someOf(f.Units)), fieldList(f.Fields))
	})
	section(&m, "### Shared objects\n\n", r.Shared, func(c result.Change) string {
		return fmt.Sprintf("- **%s**: %s\n%s", prose(string(c.Verdict)), happening(code(c.Object.String()), c.Action, prose(c.Reason)), fieldList(c.Fields))
	})
	section(&m, "### CRDs\n\n", r.CRDs, func(f result.CRDFinding) string {
		item := fmt.Sprintf("- **%s**: %s: %s\n", severityOf(f), code(placeOf(f)), prose(f.Message))
		if len(f.Objects) > 0 {
			item += "  - In " + code(someOf(f.Objects)) + "\n"
		}
		return item
	})
	section(&m, "### Refused requests\n\n", r.Refusals, func(refusal result.Refusal) string {
		return fmt.Sprintf("- %s, %s: %s\n", code(describeRefusal(refusal)), counted(refusal.Count, "time"), prose(refusal.Reason))
	})
	section(&m, "### Notes\n\n", notesOf(r), func(note string) string { return "- " + prose(note) + "\n" })
	if units := affected(r); len(units) > 0 {
		fmt.Fprintf(&m, "\n<details><summary>%s not unchanged</summary>\n", counted(len(units), "unit"))
		section(&m, "| Unit | Verdict | Changes |\n|---|---|---|\n", units, func(u result.Unit) string {
			return fmt.Sprintf("| %s | %s | %s |\n", strings.ReplaceAll(code(u.String()), "|", `\|`), u.Verdict, prose(summaryOf(u)))
		})
		m.WriteString("\n</details>\n")
	}
	_, err := io.WriteString(out, m.String())
	return err
}

type markdown struct{ strings.Builder }

// section writes a heading and as many items as fit. It writes nothing if there are no items.
func section[T any](m *markdown, heading string, items []T, format func(T) string) {
	if len(items) == 0 {
		return
	}
	m.WriteString("\n" + heading)
	end := m.Len() + maxSection
	for i, item := range items {
		text := format(item)
		if m.Len()+len(text) > end {
			fmt.Fprintf(m, "\nAnd %d more, which the JSON and the HTML report have.\n", len(items)-i)
			return
		}
		m.WriteString(text)
	}
}

func fieldList(all []result.Field) string {
	var list strings.Builder
	fields, more := head(all, maxFields)
	for _, field := range fields {
		list.WriteString("  - " + code(describeField(field)) + "\n")
	}
	if more > 0 {
		list.WriteString("  - And " + counted(more, "more field") + "\n")
	}
	return list.String()
}

const maxPhrase = 800

// code shows a text as it is. Its fence is longer than any run of backticks in it.
func code(text string) string {
	text = clip(printable(text), maxPhrase)
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 || text == "" {
		text = " " + text + " "
	}
	return fence + text + fence
}

// prose escapes what Markdown would interpret. A word joiner keeps @ and # from notifying someone or linking an issue.
func prose(text string) string { return markdownEscaper.Replace(clip(printable(text), maxPhrase)) }

var markdownEscaper = strings.NewReplacer(
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`,
	"<", "&lt;", ">", "&gt;", "&", "&amp;", "@", "@&#8288;", "#", `\#&#8288;`,
)
