package main

import (
	"regexp"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestDemoShowsEachMove(t *testing.T) {
	var out strings.Builder
	defer func() { t.Log(out.String()) }()

	(&demo{t: t, out: &out}).play()

	var history []string
	for _, row := range regexp.MustCompile(`(?m)^staging/orders +(\w+) +example.com/database:(\S+) +(\d+)$`).FindAllStringSubmatch(out.String(), -1) {
		history = append(history, strings.Join(row[1:], " "))
	}
	const want = "stable 1.0.0 0, canary 2.0.0 1, stable 1.0.0 2, stable 1.0.0 2, canary 2.0.0 3, canary 2.0.0 3"
	if got := strings.Join(history, ", "); got != want {
		t.Errorf("the tables show staging/orders as\n%s, want\n%s", got, want)
	}
	if !strings.Contains(out.String(), "Of 6 units: 6 restarts.") {
		t.Error("the preview has not foretold the restarts")
	}
}
