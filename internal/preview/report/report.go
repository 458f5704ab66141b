// Package report shows the result of a preview to people: as Text for a terminal, as Markdown for a pull request, and
// as HTML with every diff. Names and values come from the cluster, so each format escapes them.
package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"shardgate.dev/shardgate/internal/preview/result"
)

// The text and the Markdown show this much. The JSON and the HTML show everything.
const (
	maxRows   = 30
	maxFields = 6
	maxNames  = 3
	maxValue  = 72
)

// headline answers the first question in one sentence.
func headline(r *result.Result) string {
	var parts []string
	for _, verdict := range worstFirst() {
		if count := r.Count(verdict); count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, verdict))
		}
	}
	text := fmt.Sprintf("Of %s: %s.", counted(len(r.Units), "unit"), cmp.Or(strings.Join(parts, ", "), "nothing is known"))
	if !slices.ContainsFunc(r.Units, func(u result.Unit) bool { return u.Verdict == r.Verdict }) && len(r.Units) > 0 {
		if slices.ContainsFunc(r.Shared, func(c result.Change) bool { return c.Verdict == r.Verdict }) {
			return text + " The verdict is that of a shared object."
		}
		return text + " The next CRDs have a breaking change."
	}
	return text
}

func worstFirst() []result.Verdict {
	verdicts := result.Verdicts()
	slices.Reverse(verdicts)
	return verdicts
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

var participles = map[result.Action]string{
	result.Create: "created", result.Update: "updated", result.Replace: "deleted and created anew", result.Delete: "deleted", result.Evict: "evicted",
}

// happening says what happens to an object or a kind, and why that matters.
func happening(subject string, action result.Action, reason string) string {
	text := subject + " " + cmp.Or(participles[action], string(action))
	// The reason for a delete's verdict only says again that something is deleted.
	if reason != "" && action != result.Delete && action != result.Evict {
		text += ": " + reason
	}
	return text
}

func titleOf(finding result.Finding) string {
	if finding.Kind == "" {
		return cmp.Or(finding.Reason, "the preview did not finish")
	}
	return happening(finding.Kind, finding.Action, finding.Reason)
}

func describeChange(change result.Change) string {
	return happening(change.Object.String(), change.Action, change.Reason)
}

// summaryOf says in a few words what happens to a unit.
func summaryOf(unit result.Unit) string {
	var order []string
	counts := map[string]int{}
	for _, change := range unit.Changes {
		text := happening(change.Kind, change.Action, "")
		if counts[text]++; counts[text] == 1 {
			order = append(order, text)
		}
	}
	for i, text := range order {
		if counts[text] > 1 {
			order[i] = fmt.Sprintf("%s (%d)", text, counts[text])
		}
	}
	order = slices.Concat(unit.Caveats, order)
	if unit.Reason != "" {
		order = slices.Insert(order, 0, unit.Reason)
	}
	return strings.Join(order, ", ")
}

func describeRefusal(refusal result.Refusal) string {
	return strings.TrimSpace(refusal.Verb + " " + refusal.Resource + " " + strings.Trim(refusal.Namespace+"/"+refusal.Name, "/"))
}

func placeOf(finding result.CRDFinding) string {
	return strings.Join(strings.Fields(finding.CRD+" "+finding.Version+" "+finding.Path), " ")
}

func severityOf(finding result.CRDFinding) string {
	if finding.Breaking {
		return "breaking"
	}
	return "differs"
}

// baselineNote is empty unless the running version would make changes too.
func baselineNote(r *result.Result) string {
	count := 0
	for _, unit := range r.Units {
		if len(unit.Baseline) > 0 {
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("The running version would make changes too, in %s. Those do not count towards a verdict. The JSON and the HTML report list them.", counted(count, "unit"))
}

func notesOf(r *result.Result) []string {
	return slices.DeleteFunc(append(slices.Clone(r.Notes), baselineNote(r)), func(note string) bool { return note == "" })
}

// head returns the first items of a list, and how many it leaves out.
func head[T any](items []T, limit int) (first []T, more int) {
	return items[:min(limit, len(items))], max(0, len(items)-limit)
}

// someOf names the first few objects.
func someOf(objects []result.Object) string {
	first, more := head(objects, maxNames)
	names := make([]string, len(first))
	for i, object := range first {
		names[i] = object.String()
	}
	if more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

// affected leaves out the units that are unchanged.
func affected(r *result.Result) []result.Unit {
	return slices.DeleteFunc(slices.Clone(r.Units), func(u result.Unit) bool { return u.Verdict == result.Unchanged })
}

// describeField puts a field and its values on one line.
func describeField(field result.Field) string {
	before, after := []rune(compact(field.Before)), []rune(compact(field.After))
	// Of two long values, the part where they begin to differ is shown.
	same := 0
	for same < min(len(before), len(after)) && before[same] == after[same] {
		same++
	}
	if context := maxValue / 4; max(len(before), len(after)) > maxValue && same > context {
		before, after = append([]rune("..."), before[same-context:]...), append([]rune("..."), after[same-context:]...)
	}
	switch {
	case field.Hidden:
		return field.Path + ": changes (the value is not shown)"
	case field.Before == nil:
		return field.Path + ": added " + clip(string(after), maxValue)
	case field.After == nil:
		return field.Path + ": removed " + clip(string(before), maxValue)
	}
	return field.Path + ": " + clip(string(before), maxValue) + " -> " + clip(string(after), maxValue)
}

func compact(value json.RawMessage) string {
	var out bytes.Buffer
	_ = json.Compact(&out, value) // An absent value stays empty.
	return out.String()
}

func clip(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return text
}

// printable keeps a text on one line, and keeps it from steering a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case unicode.IsSpace(r):
			out.WriteByte(' ')
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
