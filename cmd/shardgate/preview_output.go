package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/report"
	"shardgate.dev/shardgate/internal/preview/result"
)

// previewFormat is the value of preview's flag -o, which has Markdown besides the formats of the other commands.
type previewFormat struct{ outputFormat }

var previewFormats = []string{"json", "yaml", "markdown"}

func (f *previewFormat) Set(value string) error {
	if !slices.Contains(previewFormats, value) {
		return errors.New("use json, yaml or markdown")
	}
	f.outputFormat = outputFormat(value)
	return nil
}

func (f *previewFormat) print(out io.Writer, found *result.Result) error {
	if f.outputFormat == "markdown" {
		return report.Markdown(out, found)
	}
	return f.outputFormat.print(out, found, func(out io.Writer) error { return report.Text(out, found) })
}

func writeHTML(file string, found *result.Result) error {
	if file == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.HTML(&page, found); err != nil {
		return err
	}
	return os.WriteFile(file, page.Bytes(), 0o644)
}

// progressInterval spaces the lines of progress in a log. On a terminal there is one line, which is rewritten.
const progressInterval = 5 * time.Second

// previewProgress shows how far each version has come.
type previewProgress struct {
	out           io.Writer
	next, running preview.Progress
	shownAt       time.Time
}

func (p *previewProgress) show(now preview.Progress) {
	known := &p.next
	if now.Running {
		known = &p.running
	}
	finished := now.Reconciled == now.Units && known.Reconciled < now.Units
	*known = now
	line := fmt.Sprintf("Next version: %d of %d units reconciled (dry runs: %d).", p.next.Reconciled, now.Units, p.next.Writes)
	if p.running.Running {
		line += fmt.Sprintf(" Running version: %d reconciled.", p.running.Reconciled)
	}
	switch {
	case isTerminal(p.out):
		// Wrapping is turned off, because a carriage return goes back only to the start of the last row.
		_, _ = fmt.Fprintf(p.out, "\r\x1b[K\x1b[?7l%s\x1b[?7h", line)
	case finished || time.Since(p.shownAt) >= progressInterval:
		_, _ = fmt.Fprintln(p.out, line)
		p.shownAt = time.Now()
	}
}

// end clears the line on a terminal.
func (p *previewProgress) end() {
	if isTerminal(p.out) {
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
	}
}
