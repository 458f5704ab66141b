package rollout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/rules"
)

const (
	barWidth = 30
	// maxRows limits each section of the live display. Lines that scroll off the top of the terminal cannot be redrawn.
	maxRows = 4
)

// Display writes a line for each change of a rollout. On a terminal it keeps a progress bar and the steps below those lines.
type Display struct {
	Out      io.Writer
	Terminal bool
	// Paint may colour the name of a phase.
	Paint func(rules.RolloutPhase) string

	// shown is the rollout that Update was given last, and live is the text that it has drawn below the lines.
	shown *rules.ShardRollout
	live  string
}

// Update shows a rollout that is still going on.
func (d *Display) Update(r *rules.ShardRollout) {
	lines, live := unitChanges(d.shown, r), ""
	if d.shown == nil || headline(d.shown) != headline(r) {
		lines += headline(r)
	}
	if d.Terminal {
		live = clip(d.describe(r, maxRows), d.width())
	}
	switch {
	case !d.Terminal:
		_, _ = fmt.Fprint(d.Out, lines)
	case lines != "" || live != d.live: // Wrapping is turned off, because erase counts lines and would miss a wrapped one.
		_, _ = fmt.Fprint(d.Out, d.erase(), lines, "\x1b[?7l", live, "\x1b[?7h")
	}
	d.shown, d.live = r, live
}

// Finish replaces the live display with a full description, in which no section is cut short.
func (d *Display) Finish(r *rules.ShardRollout) error {
	lines := ""
	if d.shown != nil {
		lines = unitChanges(d.shown, r)
	}
	rows := len(r.Spec.Steps) + len(r.Status.InFlight) + len(r.Status.PassedOver) + len(r.Status.KeptApart) + len(r.Status.Analysis)
	_, err := fmt.Fprint(d.Out, d.erase(), lines, d.describe(r, rows))
	return err
}

// width returns the terminal's width, or 0 if that is not known.
func (d *Display) width() int {
	file, ok := d.Out.(*os.File)
	if !ok {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

var colourCode = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// clip shortens the lines that are too wide. With wrapping off, a terminal would print the rest of such a line in its last column.
func clip(text string, width int) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if plain := []rune(colourCode.ReplaceAllString(line, "")); width > len("...") && len(plain) > width {
			lines[i] = string(plain[:width-len("...")]) + "..."
		}
	}
	return strings.Join(lines, "\n")
}

// erase returns the escape codes that remove the live display.
func (d *Display) erase() string {
	if d.live == "" {
		return ""
	}
	return fmt.Sprintf("\x1b[%dA\x1b[J", strings.Count(d.live, "\n"))
}

func (d *Display) describe(r *rules.ShardRollout, rows int) string {
	var text strings.Builder
	status, units := &r.Status, r.Status.Units
	fmt.Fprintf(&text, "Rollout %s of %s, from %s to %s: %s\n", r.Name, r.Spec.ShardRules, r.Spec.From, r.Spec.To, d.Paint(cmp.Or(status.Phase, rules.PhaseProgressing)))
	fmt.Fprintln(&text, Message(r))
	if force := meta.FindStatusCondition(status.Conditions, rules.ConditionInForce); force != nil && (status.Phase.Final() || r.DeletionTimestamp != nil) && force.Message != "" {
		fmt.Fprintln(&text, force.Message)
	}
	if status.Sequence == 0 {
		return text.String()
	}
	fmt.Fprintf(&text, "%s %d/%d moved, %d in flight, %d passed over\n", bar(units), units.Moved, units.Total, units.InFlight, units.PassedOver)

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	section := func(lines []string) {
		for i, line := range lines {
			if i == rows {
				_, _ = fmt.Fprintf(table, "\t\tand %d more\n", len(lines)-rows)
				break
			}
			_, _ = fmt.Fprintf(table, "\t%s\n", strings.ReplaceAll(line, "\n", " "))
		}
	}
	var steps, flights, passedOver, apart, results []string
	for i, step := range r.Spec.Steps {
		if rows >= len(r.Spec.Steps) || i+1 >= int(status.Step) {
			steps = append(steps, fmt.Sprintf("step %d\t%s\t%s", i+1, stepState(status, i+1), DescribeStep(step)))
		}
	}
	for _, flight := range status.InFlight {
		flights = append(flights, fmt.Sprintf("in flight\t%s\t%s", flight.State, flight.Lead))
	}
	for _, unit := range status.PassedOver {
		passedOver = append(passedOver, fmt.Sprintf("passed over\t%s\t%s: %s", unit.Reason, unit.Lead, unit.Message))
	}
	for _, unit := range status.KeptApart {
		apart = append(apart, fmt.Sprintf("kept apart\tLinked\t%s, from %s", unit.Lead, unit.From))
	}
	for _, result := range status.Analysis {
		results = append(results, fmt.Sprintf("analysis\t%s\t%s, step %d: %s", result.Outcome, result.Name, result.Step, result.Message))
	}
	for _, lines := range [][]string{steps, flights, passedOver, apart, results} {
		section(lines)
	}
	_ = table.Flush()
	return text.String()
}

func bar(units rules.RolloutUnits) string {
	cells := func(n int32) int { return int(n) * barWidth / max(int(units.Total), 1) }
	moved, begun := cells(units.Moved), cells(units.Moved+units.InFlight)
	return "[" + strings.Repeat("#", moved) + strings.Repeat(">", begun-moved) + strings.Repeat(".", max(barWidth-begun, 0)) + "]"
}

func stepState(status *rules.ShardRolloutStatus, number int) string {
	switch {
	case number < int(status.Step) || status.Phase == rules.PhaseCompleted:
		return "passed"
	case status.Aborting:
		return "aborted"
	case number == int(status.Step):
		return "current"
	default:
		return "to come"
	}
}

// DescribeStep gives a step in a few words.
func DescribeStep(step rules.Step) string {
	text := fmt.Sprintf("percent %d", step.Percent)
	if step.Count > 0 {
		text = fmt.Sprintf("count %d", step.Count)
	} else if step.Match != nil {
		match, _ := json.Marshal(step.Match) // It holds only text and numbers.
		text = "match " + string(match)
	}
	if step.Soak != nil {
		text += ", soak " + step.Soak.Duration.String()
	}
	return text
}
