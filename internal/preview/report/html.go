package report

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"

	"golang.org/x/net/html"

	"shardgate.dev/shardgate/internal/preview/result"
)

var (
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string
)

// openFindings is how many findings show their diffs before a click.
const openFindings = 3

// HTML writes the whole result as one page that loads nothing else.
func HTML(out io.Writer, r *result.Result) error {
	digest := sha256.Sum256([]byte(pageScript))
	policy := "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'"
	page := &html.Node{Type: html.DocumentNode}
	page.AppendChild(&html.Node{Type: html.DoctypeNode, Data: "html"})
	page.AppendChild(with(element("html", "",
		element("head", "",
			with(element("meta", ""), "charset", "utf-8"),
			with(element("meta", ""), "name", "viewport", "content", "width=device-width, initial-scale=1"),
			with(element("meta", ""), "http-equiv", "Content-Security-Policy", "content", policy),
			leaf("title", "", "Upgrade preview: "+string(r.Verdict)),
			leaf("style", "", pageStyle),
		),
		element("body", "",
			header(r),
			titled("Findings", findingList(r.Findings)),
			titled("Shared objects", each("div", "list", r.Shared, sharedChange)),
			titled("CRDs", each("div", "list", r.CRDs, crdFinding)),
			titled("Refused requests", each("div", "list", r.Refusals, refusedRequest)),
			titled("Notes", each("ul", "notes", r.Notes, func(note string) *html.Node { return element("li", "", plain(note)) })),
			titled("Units", unitList(r)),
			leaf("script", "", pageScript),
		),
	), "lang", "en"))
	return html.Render(out, page)
}

func titled(title string, content *html.Node) *html.Node {
	if content == nil {
		return nil
	}
	return element("section", "", leaf("h2", "", title), content)
}

func badge[T ~string](word T) *html.Node { return leaf("span", "badge "+string(word), string(word)) }

func header(r *result.Result) *html.Node {
	facts := element("dl", "")
	add := func(name, value string) {
		if value != "" {
			facts.AppendChild(leaf("dt", "", name))
			facts.AppendChild(leaf("dd", "", value))
		}
	}
	add("Next", r.Next)
	add("Running", cmp.Or(r.Running, "not previewed"))
	add("Rules", r.Rules)
	if !r.Time.IsZero() {
		add("Time", r.Time.UTC().Format("2006-01-02 15:04 MST"))
	}
	return element("header", "",
		element("h1", "", plain("Upgrade preview "), badge(r.Verdict)),
		leaf("p", "", headline(r)),
		each("div", "tiles", worstFirst(), func(verdict result.Verdict) *html.Node {
			class := "tile"
			if r.Count(verdict) > 0 {
				class += " " + string(verdict)
			}
			return element("div", class, leaf("b", "", fmt.Sprint(r.Count(verdict))), plain(string(verdict)))
		}),
		facts,
	)
}

// row is an entry of a list, which opens if it has any content.
func row(summary []*html.Node, content ...*html.Node) *html.Node {
	body := element("div", "body", content...)
	if body.FirstChild == nil {
		return element("div", "row", element("div", "summary", summary...))
	}
	return element("details", "row", element("summary", "summary", summary...), body)
}

func line(mark *html.Node, title, aside string) []*html.Node {
	return []*html.Node{mark, leaf("span", "title", title), leaf("span", "aside", aside)}
}

func objectList(objects []result.Object) *html.Node {
	return each("ul", "names", objects, func(object result.Object) *html.Node { return leaf("li", "", object.String()) })
}

func diffs(fields []result.Field) *html.Node { return each("div", "", fields, diffOf) }

func findingList(findings []result.Finding) *html.Node {
	shown := 0
	return each("div", "list", findings, func(finding result.Finding) *html.Node {
		var remark *html.Node
		if finding.Varies && len(finding.Fields) > 0 {
			remark = leaf("p", "aside", "The values are those of "+finding.Units[0].String()+". Each unit below has its own.")
		}
		node := row(line(badge(finding.Verdict), titleOf(finding), counted(len(finding.Units), "unit")), diffs(finding.Fields), remark, objectList(finding.Units))
		if shown++; shown <= openFindings {
			with(node, "open", "")
		}
		return node
	})
}

func sharedChange(change result.Change) *html.Node {
	return row(line(badge(change.Verdict), describeChange(change), ""), diffs(change.Fields))
}

func crdFinding(finding result.CRDFinding) *html.Node {
	aside := ""
	if len(finding.Objects) > 0 {
		aside = counted(len(finding.Objects), "object")
	}
	return row(line(badge(severityOf(finding)), placeOf(finding)+": "+finding.Message, aside), objectList(finding.Objects))
}

func refusedRequest(refusal result.Refusal) *html.Node {
	return row(line(badge("refused"), describeRefusal(refusal)+": "+refusal.Reason, counted(refusal.Count, "time")))
}

func unitList(r *result.Result) *html.Node {
	options := append([]result.Verdict{""}, worstFirst()...)
	return element("div", "",
		// The script shows the filter, which would do nothing without it.
		with(element("div", "",
			with(element("input", ""), "type", "search", "placeholder", "Filter by name or field", "aria-label", "Filter by name or field"),
			with(each("select", "", options, func(verdict result.Verdict) *html.Node {
				return with(leaf("option", "", cmp.Or(string(verdict), "all verdicts")), "value", string(verdict))
			}), "aria-label", "Verdict"),
			element("output", "aside"),
		), "id", "filter", "hidden", ""),
		each("div", "list units", r.Units, unitRow),
	)
}

func unitRow(unit result.Unit) *html.Node {
	changes := func(list []result.Change) *html.Node {
		return each("div", "", list, func(change result.Change) *html.Node {
			return element("div", "", leaf("h3", "", describeChange(change)), diffs(change.Fields))
		})
	}
	var otherRoots, baseline *html.Node
	if len(unit.OtherRoots) > 0 {
		otherRoots = element("div", "", leaf("h3", "", "Other roots of the unit"), objectList(unit.OtherRoots))
	}
	if len(unit.Baseline) > 0 {
		baseline = element("details", "baseline", leaf("summary", "aside", "The running version would change "+counted(len(unit.Baseline), "object")+" too, which does not count"), changes(unit.Baseline))
	}
	return with(row(line(badge(unit.Verdict), unit.String(), summaryOf(unit)), changes(unit.Changes), otherRoots, baseline), "data-verdict", string(unit.Verdict))
}
