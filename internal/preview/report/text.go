package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"shardgate.dev/shardgate/internal/preview/result"
)

// Text writes the result for a terminal. It ends with the verdict, which is then what stays on the screen.
func Text(out io.Writer, r *result.Result) error {
	var t text
	t.row("Next:", r.Next)
	t.row("Running:", cmp.Or(r.Running, "not previewed"))
	t.units(r)
	t.findings(r.Findings)
	t.shared(r.Shared)
	t.crds(r.CRDs)
	t.refusals(r.Refusals)
	for i, note := range notesOf(r) {
		t.heading(i, "NOTES")
		t.row("- " + note)
	}
	t.heading(0, fmt.Sprintf("Verdict: %s. %s", r.Verdict, headline(r)))

	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(aligned, t.String())
	return cmp.Or(err, aligned.Flush())
}

// text collects rows of cells.
type text struct{ strings.Builder }

func (t *text) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.WriteString(strings.TrimRight(strings.Join(cells, "\t"), "\t") + "\n")
}

// heading starts a section before the first item of a list, so that an empty list has none.
func (t *text) heading(item int, cells ...string) {
	if item == 0 {
		t.row()
		t.row(cells...)
	}
}

func (t *text) more(count int) {
	if count > 0 {
		t.row(fmt.Sprintf("and %d more: see -o json or --html", count))
	}
}

func (t *text) units(r *result.Result) {
	units, more := head(r.Units, maxRows)
	for i, unit := range units {
		t.heading(i, "UNIT", "VERDICT", "CHANGES")
		t.row(unit.String(), string(unit.Verdict), clip(cmp.Or(summaryOf(unit), "-"), 2*maxValue))
	}
	t.more(more)
}

func (t *text) findings(all []result.Finding) {
	findings, more := head(all, maxRows)
	for i, finding := range findings {
		t.heading(i, "VERDICT", "UNITS", "FINDING")
		t.row(string(finding.Verdict), fmt.Sprint(len(finding.Units)), titleOf(finding))
		t.fields(finding.Fields, "", "")
		suffix := ""
		if finding.Varies && len(finding.Fields) > 0 {
			suffix = " (the values are those of the first)"
		}
		t.row("", "", "  in "+someOf(finding.Units)+suffix)
	}
	t.more(more)
}

// fields puts each field in the column that follows the empty cells.
func (t *text) fields(all []result.Field, empty ...string) {
	fields, more := head(all, maxFields)
	for _, field := range fields {
		t.row(append(empty, "  "+describeField(field))...)
	}
	if more > 0 {
		t.row(append(empty, "  and "+counted(more, "more field"))...)
	}
}

func (t *text) shared(all []result.Change) {
	changes, more := head(all, maxRows)
	for i, change := range changes {
		t.heading(i, "VERDICT", "SHARED OBJECT")
		t.row(string(change.Verdict), describeChange(change))
		t.fields(change.Fields, "")
	}
	t.more(more)
}

func (t *text) crds(all []result.CRDFinding) {
	findings, more := head(all, maxRows)
	for i, finding := range findings {
		t.heading(i, "CRD", "FINDING")
		t.row(severityOf(finding), placeOf(finding)+": "+clip(finding.Message, 4*maxValue))
		if len(finding.Objects) > 0 {
			t.row("", "  in "+someOf(finding.Objects))
		}
	}
	t.more(more)
}

func (t *text) refusals(all []result.Refusal) {
	refusals, more := head(all, maxRows)
	for i, refusal := range refusals {
		t.heading(i, "REFUSED REQUEST", "TIMES", "REASON")
		t.row(describeRefusal(refusal), fmt.Sprint(refusal.Count), clip(refusal.Reason, 4*maxValue))
	}
	t.more(more)
}
