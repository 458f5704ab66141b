package pods_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
)

// TestTutorial runs the commands of docs/upgrade.md as they are written. Only the blocks that set the page's
// variables are replaced, so that it upgrades the sample operator. That is a StatefulSet here, as ECK is.
func TestTutorial(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "tutorial", shape{statefulSet: true})
	helm{o}.deploy(t, v1)
	f := newFleet(t, o, "staging", v1)
	before := o.listEverything(t, o.name)
	page := readSections(t, "upgrade.md")
	upgradeTo := func(r release) string {
		return fmt.Sprintf("NAMESPACE=%[1]s RELEASE=%[1]s NAME=%[1]s WORKLOAD=%s OPERATOR=(--rules-file %q) CHART=%q NEXT_VERSION=%s\n",
			o.name, o.workloads()[0], o.rulesFile(t), o.chart(t, r.version), r.version)
	}
	variables := upgradeTo(v2)
	follow := func(heading string) {
		t.Helper()
		if len(page) == 0 || page[0].heading != heading {
			t.Fatalf("want the section %q next, but the sections with commands that remain are %q", heading, page)
		}
		o.run(t, "bash", "-euo", "pipefail", "-c", variables+page[0].commands)
		page = page[1:]
	}

	follow("Adopt the operator")
	f.expectAll(t, v1)
	follow("Begin the upgrade")
	follow("Upgrade the operator")
	o.waitReconciling(t, v2)
	f.expectAll(t, v1)
	follow("Move the units")
	f.expectAll(t, v2)
	follow("Finish")
	f.expectAll(t, v2)

	variables = upgradeTo(v3)
	follow("The next upgrade")
	f.expect(t, v3, v2)
	follow("Cancel an upgrade")
	f.expectAll(t, v2)

	follow("Remove Shardgate")
	o.expectNothingLeft(t, o.name, before)
	f.expectAll(t, v2)
	if len(page) > 0 {
		t.Errorf("these sections were not run: %q", page)
	}
}

// section is the commands under one heading.
type section struct{ heading, commands string }

var headingOrBlock = regexp.MustCompile("(?ms)^## ([^\n]+)$|^(<!-- test: replace -->\\s+)?```(\\w*)\n(.*?)^```$")

// readSections returns the sections of a page in docs that have sh blocks, without the blocks that are marked to be replaced.
func readSections(t *testing.T, file string) []section {
	t.Helper()
	page, err := os.ReadFile(checkout + "/docs/" + file)
	harness.Check(t, err)
	var sections []section
	var current string
	for _, match := range headingOrBlock.FindAllStringSubmatch(string(page), -1) {
		heading, replaced, language, commands := match[1], match[2] != "", match[3], match[4]
		switch {
		case heading != "":
			current = strings.TrimSpace(heading)
		case replaced || language != "sh":
		case len(sections) > 0 && sections[len(sections)-1].heading == current:
			sections[len(sections)-1].commands += commands
		default:
			sections = append(sections, section{current, commands})
		}
	}
	return sections
}
