package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// table collects lines of text, and writes them with the cells of neighbouring rows aligned.
type table struct{ lines strings.Builder }

func (t *table) row(cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			t.lines.WriteByte('\t')
		}
		fmt.Fprint(&t.lines, cell)
	}
	t.lines.WriteByte('\n')
}

// paragraph adds a row after a blank line, which also starts a new set of columns.
func (t *table) paragraph(cells ...any) {
	if t.lines.Len() > 0 {
		t.row()
	}
	t.row(cells...)
}

func (t *table) write(out io.Writer) error {
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(aligned, t.lines.String())
	return cmp.Or(err, aligned.Flush())
}

// shardText names a shard for people. A unit with no shard is held.
func shardText(shard string) string { return cmp.Or(shard, "(held)") }
