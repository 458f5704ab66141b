package conformance_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// waitGaps waits until the proxies' reports show gaps for exactly these objects, whose messages all have a text.
func (f *fleet) waitGaps(t *testing.T, text string, names ...string) (gaps []proxylease.Gap) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the gaps are ", names), func() error {
		gaps = proxylease.Gaps(map[string][]proxylease.Report{harness.Stable: f.reports(t, harness.Stable), harness.Canary: f.reports(t, harness.Canary)})
		if !slices.EqualFunc(gaps, names, func(gap proxylease.Gap, name string) bool {
			return gap.Object.Name == name && strings.Contains(gap.Message, text)
		}) {
			return fmt.Errorf("they are %+v", gaps)
		}
		return nil
	})
	return gaps
}

// advised reads the line that a gap's message says to add.
func advised[T rules.Singleton | rules.Reference](t *testing.T, gap proxylease.Gap) (line T) {
	t.Helper()
	harness.Check(t, yaml.UnmarshalStrict([]byte(regexp.MustCompile("`(.*?)`").FindStringSubmatch(gap.Message)[1]), &line))
	return line
}

func TestAnObjectThatShardsKeepRewritingIsReported(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Create(t, f.configMap("contested", ""), f.configMap("agreed", ""), f.configMap("busy", ""), f.configMap("tried", ""))
	for round := range 5 {
		for _, name := range []string{harness.Stable, harness.Canary} {
			set := func(object, value string) request {
				return patch(f.configMaps(object), mergePatch, `{"data":{"version":"`+value+`"}}`)
			}
			f.shard(name).expect(t, set("agreed", fmt.Sprint(round)), http.StatusOK) // The second shard's write changes nothing.
			f.shard(name).expect(t, set("tried", name).where("dryRun=All"), http.StatusOK)
			f.stable.expect(t, set("busy", name), http.StatusOK)
			f.shard(name).do(t, remove(f.configMaps("recreated")))
			f.shard(name).Create(t, f.configMap("recreated", ""))
			checkEqual(t, f.shard(name).read(t, set("contested", name).as(asProtobuf)).names(), "contested")
		}
	}
	gaps := f.waitGaps(t, "spec.singletons", "contested", "recreated")
	f.WaitRules(t, f.rules, "gives the line to add", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Warnings, func(w rules.Warning) bool { return w.Message == gaps[0].Message })
	})
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Singletons = []rules.Singleton{advised[rules.Singleton](t, gaps[0])}
	})
	f.waitGaps(t, "", "recreated")
}

func TestAGetOfAHiddenObjectIsReportedWithTheReferenceToAdd(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine, theirs := f.pair(t)
	left, needed := f.root(t, "left", f.stable), f.root(t, "needed", f.stable)
	f.Patch(t, mine, `{"spec":{"aside":{"name":"theirs","namespace":"other"},"note":{"kind":"Secret","name":"theirs"},"sources":[{"ref":{"name":"theirs"}}],"upstream":"needed"}}`)
	f.Create(t, f.configMap("settings", "theirs"), f.kind.New(f.namespace, "held"))
	f.move(t, left, harness.Canary)
	f.move(t, needed, harness.Canary)
	f.stable.waitKnows(t, left, harness.Canary)
	f.stable.waitKnows(t, needed, harness.Canary)

	// An operator looks for what it has just lost, which shows a gap only if one of its roots names that.
	for range 3 {
		for _, name := range []string{"left", "held", "absent", "needed"} {
			f.stable.refuses(t, get(f.widgets(name)), http.StatusNotFound)
		}
	}
	f.stable.refuses(t, get(f.widgets("theirs")), http.StatusNotFound)
	f.stable.refuses(t, get(f.configMaps("settings")), http.StatusNotFound)
	gaps := f.waitGaps(t, f.namespace+"/mine names", "settings", "needed", "theirs")
	if count := f.stable.Metric(t, "shardgate_hidden_reads_total", harness.Labels{"resource": "widgets"}); count != 7 {
		t.Errorf("the metric counts %v gets, want 7", count)
	}

	references := []rules.Reference{advised[rules.Reference](t, gaps[1]), advised[rules.Reference](t, gaps[2])}
	checkEqual(t, []string{references[0].Path, references[1].Path}, "spec.upstream", "spec.sources.ref")
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.Roots[0].References = references })
	f.canary.waitOpen(t, mine)
	f.canary.waitOpen(t, theirs)
	f.waitGaps(t, "")
}
