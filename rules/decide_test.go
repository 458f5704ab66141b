package rules_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

func facts(name string) rules.Facts {
	return rules.Facts{
		Lead:            rules.RootReference{GroupKind: widget, Namespace: "dev-1", Name: name},
		Labels:          map[string]string{"tier": "gold"},
		NamespaceLabels: map[string]string{"size": "large"},
		Content:         &rules.Content{JSON: []byte(`{"spec":{"nodes":3,"name":"x"}}`)},
	}
}

func decide(t rapid.TB, policy *rules.Policy, facts rules.Facts) rules.Decision {
	t.Helper()
	decision, err := policy.Decide(facts)
	if err != nil {
		t.Fatal(err)
	}
	return decision
}

func matching(t *testing.T, match string) *rules.Policy {
	return compile(t, "versioning: {annotation: v}, roots: [{group: example.com, kind: Widget}, {kind: Pod}], rules: [{name: r, shard: b, match: {"+match+"}}]")
}

func TestAMatchHoldsWhenAllItsFieldsDo(t *testing.T) {
	for match, want := range map[string]bool{
		``:                                 true,
		`namespaces: [test, "dev-*"]`:      true,
		`namespaces: [dev]`:                false,
		`names: ["m?in"], kinds: [Widget]`: true,
		`names: [main], kinds: [Pod]`:      false,
		`namespaceSelector: {matchLabels: {size: large}}`: true,
		`namespaceSelector: {matchLabels: {tier: gold}}`:  false,
		`objectSelector: {matchLabels: {tier: gold}}`:     true,
		`objectSelector: {matchLabels: {size: large}}`:    false,
		`objectSelector: {}`:                              true,
		`expression: "self.spec.nodes >= 3"`:              true,
		`expression: "has(self.spec.absent)"`:             false,
		`names: [other], expression: "self.spec.absent"`:  false,
		`version: ">=0.0.0"`:                              false,
		`percent: 0`:                                      false,
		`percent: 100`:                                    true,
	} {
		if got := decide(t, matching(t, match), facts("main")).Rule == "r"; got != want {
			t.Errorf("{%s}: got %v", match, got)
		}
	}
}

func TestNoNamespaceMatchHoldsForAClusterScopedLead(t *testing.T) {
	scoped := facts("main")
	scoped.Lead.Namespace, scoped.NamespaceLabels = "", nil
	for _, match := range []string{`namespaces: ["*"]`, `namespaceSelector: {}`} {
		if got := decide(t, matching(t, match), scoped); got.Rule != "" {
			t.Errorf("{%s} holds", match)
		}
	}
}

func TestARuleThatCannotTellIsAnError(t *testing.T) {
	unknown := facts("main")
	unknown.NamespaceLabels = nil
	for match, want := range map[string]string{
		`expression: "self.spec.absent > 1"`: "no such key: absent",
		`expression: "self.spec.name"`:       "gives string",
		`namespaceSelector: {}`:              "namespace dev-1",
	} {
		if _, err := matching(t, match).Decide(unknown); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s}: got %v, want %q", match, err, want)
		}
	}
}

func TestAShardIsGivenOnlyWhatItAccepts(t *testing.T) {
	policy := compile(t, `versioning: {annotation: v}, shards: [{name: a, accepts: ">=1"}, {name: b, accepts: ">=2"}, {name: c, accepts: "<1 >=0.5"}],
		rules: [{name: first, shard: b}, {name: second, match: {version: "<1"}, spread: {b: 1000, c: 1}}]`)
	for _, test := range []struct {
		versions []string
		shard    string
		refused  []string
	}{
		{nil, "b", nil},
		{[]string{"2.0.0"}, "b", nil},
		{[]string{"1.0.0"}, "a", []string{"b"}},
		{[]string{"2.0.0", "1.0.0"}, "a", []string{"b"}},
		{[]string{"0.8.0"}, "c", []string{"b"}},
		{[]string{"0.1.0"}, "", []string{"b", "c", "a"}},
	} {
		unit := facts("main")
		for i, version := range test.versions {
			if i == 0 {
				unit.Version = semver.MustParse(version)
			} else {
				unit.OtherVersions = append(unit.OtherVersions, semver.MustParse(version))
			}
		}
		if got := decide(t, policy, unit); got.Shard != test.shard || !slices.Equal(got.Refused, test.refused) {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestSharesFollowTheirFigures(t *testing.T) {
	const tenants = 4000
	for fields, want := range map[string]float64{
		`rules: [{name: r, spread: {a: 3, b: 1, c: 0}}]`:     0.25,
		`rules: [{name: r, shard: b, match: {percent: 10}}]`: 0.10,
	} {
		policy, counts := compile(t, fields), map[string]float64{}
		for i := range tenants {
			counts[decide(t, policy, facts(fmt.Sprint("tenant-", i))).Shard]++
		}
		if math.Abs(counts["b"]/tenants-want) > 0.02 || counts["c"] > 0 {
			t.Errorf("%s: got %v", fields, counts)
		}
	}
}

func TestChangingAFigureMovesOnlyWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b, c := rapid.IntRange(1, 9).Draw(t, "a"), rapid.IntRange(0, 50).Draw(t, "b"), rapid.IntRange(0, 9).Draw(t, "c")
		more := b + rapid.IntRange(1, 50).Draw(t, "more")
		for _, rule := range []string{fmt.Sprintf("spread: {a: %d, c: %d, b: %%d}", a, c), "shard: b, match: {percent: %d}"} {
			before, after := compile(t, fmt.Sprintf("rules: [{name: r, "+rule+"}]", b)), compile(t, fmt.Sprintf("rules: [{name: renamed, "+rule+"}]", more))
			for i := range 50 {
				unit := facts(fmt.Sprint("tenant-", i))
				if from, to := decide(t, before, unit).Shard, decide(t, after, unit).Shard; from != to && to != "b" {
					t.Fatalf("more for b moved %s from %s to %s", unit.Lead, from, to)
				}
			}
		}
	})
}

// A change of either value would move or duplicate the assignments of every fleet that upgrades.
func TestHashesAreFixed(t *testing.T) {
	lead := facts("main").Lead
	if got, want := fmt.Sprintf("%.6f %s", lead.Share(), rules.AssignmentName("eck", lead)), "0.731425 eck-widget-dev-1-main-b5a27353dc0bd368"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARuleThatMatchesOnlyAnotherRootIsReported(t *testing.T) {
	unit := facts("main")
	unit.OtherRoots = []rules.Facts{facts("front")}
	for match, reported := range map[string]bool{`names: [front]`: true, `names: [main, front]`: false, `names: [other]`: false} {
		decision := decide(t, matching(t, match), unit)
		if strings.Contains(decision.Reason, "rule r matches Widget dev-1/front, but only the lead") != reported || (decision.Overlooked != "") != reported {
			t.Errorf("%s: got %+v, want it reported: %t", match, decision, reported)
		}
	}
}
