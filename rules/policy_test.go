package rules_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/rules"
)

var widget = rules.GroupKind{Group: "example.com", Kind: "Widget"}

// spec fills in what the YAML leaves out: shards a, b and c, the default a, and the root kind Widget.
func spec(t rapid.TB, fields string) *rules.ShardRulesSpec {
	t.Helper()
	s := &rules.ShardRulesSpec{DefaultShard: "a"}
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), s); err != nil {
		t.Fatal(err)
	}
	if s.Shards == nil {
		s.Shards = []rules.Shard{{Name: "a"}, {Name: "b"}, {Name: "c"}}
	}
	if s.Roots == nil && s.Preset == nil {
		s.Roots = []rules.Root{{GroupKind: widget}}
	}
	return s
}

func compile(t rapid.TB, fields string) *rules.Policy {
	t.Helper()
	policy, err := spec(t, fields).Compile()
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func traits(t *testing.T, policy *rules.Policy, fields string) rules.Traits {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	object, err := (&rules.Content{JSON: encoded}).Decode()
	if err != nil {
		t.Fatal(err)
	}
	return policy.Traits(widget, &unstructured.Unstructured{Object: object})
}

func TestCompileNamesTheFault(t *testing.T) {
	for fields, want := range map[string]string{
		`preset: [ekc]`:                                                           `unknown preset "ekc": choose from cass-operator, `,
		`shards: [{name: a}, {name: a}]`:                                          "listed twice",
		`shards: [{name: A}]`:                                                     "not a shard name",
		`children: visible`:                                                       "Hidden or Visible",
		`leases: [kube-system/leader]`:                                            "no namespace",
		`singletons: [{resource: ConfigMap, name: x}]`:                            "lower-case plural",
		`configMaps: [{}]`:                                                        "either a name or matchLabels",
		`configMaps: [{name: operators/settings}]`:                                "with no namespace",
		`configMaps: [{matchLabels: {"a b": c}}]`:                                 "spec.configMaps",
		`roots: [{group: apps/v1, kind: Deployment}]`:                             "no version",
		`roots: [{group: shardgate.dev, kind: ShardAssignment}]`:                  "Shardgate's own",
		`roots: [{kind: Pod, healthy: "self.status =="}]`:                         "healthy does not compile at line 1",
		`roots: [{kind: Pod, groupBy: "spec.a[0]"}]`:                              "not a field path",
		`roots: [{kind: Pod, childLabels: [{name: "app=x"}]}]`:                    "not a label key",
		`roots: [{kind: Pod, references: [{path: a, kind: Node}]}]`:               "Node, which is not a root kind",
		`rules: [{name: r, hold: true, match: {expression: "1 + 1"}}]`:            "rule r: match.expression gives int",
		`rules: [{name: r, hold: true, match: {names: ["a["]}}]`:                  "not a glob",
		`rules: [{name: r, hold: true, match: {namespaces: []}}]`:                 "all or none",
		`rules: [{name: r, hold: true, match: {kinds: [widgets]}}]`:               "choose from Widget",
		`versioning: {annotation: v}, shards: [{name: a, accepts: newest}]`:       "not a version range",
		`versioning: {annotation: v, unmarked: {withChildren: [x], assume: old}}`: "not a version",
		`rules: [{name: r, hold: true, match: {objectSelector: {matchExpressions: [{key: a, operator: in}]}}}]`:  "objectSelector",
		`roots: [{group: x.io, kind: K}, {group: y.io, kind: K}, {kind: Pod, references: [{path: a, kind: K}]}]`: "give the reference a a group",
	} {
		if _, err := spec(t, fields).Compile(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestPresetsCompileAloneAndTogether(t *testing.T) {
	for _, names := range append(rules.Presets(), strings.Join(rules.Presets(), ",")) {
		operator := compile(t, "preset: ["+names+"]").Operator
		electsNoLeader := names == "prometheus-operator" || names == "zalando-postgres"
		if (len(operator.Leases) == 0) != electsNoLeader || slices.ContainsFunc(operator.Roots, func(root rules.Root) bool { return !root.Optional }) {
			t.Errorf("%s: %+v", names, operator)
		}
	}
	if diff := gocmp.Diff(compile(t, "preset: [k8ssandra]").Configuration(), compile(t, "preset: [cass-operator, k8ssandra]").Configuration()); diff != "" {
		t.Errorf("naming a preset that another includes changes the configuration: %s", diff)
	}
}

func TestTheSpecAddsToAPreset(t *testing.T) {
	preset := compile(t, "preset: [eck]").Operator
	merged := compile(t, `preset: [eck], leases: [mine], roots: [
		{group: example.com, kind: Widget, references: [{path: spec.es, kind: Elasticsearch}]},
		{group: elasticsearch.k8s.elastic.co, kind: Elasticsearch, healthy: "true", childLabels: [{name: mine}]}]`).Operator

	preset.Leases = append(preset.Leases, "mine")
	preset.Roots[0].Healthy, preset.Roots[0].ChildLabels = "true", append(preset.Roots[0].ChildLabels, rules.ChildLabel{Name: "mine"})
	preset.Roots = append(preset.Roots, rules.Root{GroupKind: widget, References: []rules.Reference{{Path: "spec.es", Kind: "Elasticsearch", Group: preset.Roots[0].Group}}})
	if diff := gocmp.Diff(preset, merged); diff != "" {
		t.Error(diff)
	}
}

func TestOrderAndDefaultsDoNotChangeTheConfiguration(t *testing.T) {
	one := compile(t, `leases: [p, q], roots: [{kind: Pod, childLabels: [{name: p}, {name: q}]}, {kind: Node}], owners: [{kind: A}, {kind: B}]`)
	other := compile(t, `leases: [q, p], roots: [{kind: Node}, {kind: Pod, childLabels: [{name: q}, {name: p}, {name: q}]}], owners: [{kind: B}, {kind: A}],
		children: Hidden, settle: 1s`)
	if diff := gocmp.Diff(one.Configuration(), other.Configuration()); diff != "" {
		t.Error(diff)
	}
}

func TestReferencesAndGroups(t *testing.T) {
	policy := compile(t, `roots: [{group: example.com, kind: Widget, groupBy: .spec.ring, references: [{path: "spec.peers[*].ref", kind: Widget}]}]`)
	got := traits(t, policy, `metadata: {namespace: own}, spec: {ring: 7, peers: [
		{ref: plain}, {ref: {name: far, namespace: other}}, {ref: [{name: listed, namespace: ""}]}, {ref: {secretName: s}}, {ref: ""}, {ref: 5}, {}, null]}`)
	if want := "[Widget own/plain Widget other/far Widget own/listed]"; fmt.Sprint(got.References) != want || got.Group != "7" {
		t.Errorf("got %+v", got)
	}
}

func TestHealth(t *testing.T) {
	const ready = `{type: Ready, status: "True"`
	for _, test := range []struct {
		expression, status string
		want               bool
	}{
		{"", "", false},
		{"", "conditions: [" + ready + "}]", true},
		{"", `conditions: [{type: Ready, status: "False"}, {type: Synced, status: "True"}]`, false},
		{"", "conditions: [" + ready + ", observedGeneration: 2}]", true},
		{"", "conditions: [" + ready + ", observedGeneration: 1}]", false},
		{"", "observedGeneration: 1, conditions: [" + ready + "}]", false},
		{"self.status.seen == self.metadata.generation", "seen: 2", true},
		{"self.status.seen == self.metadata.generation", "", false},
	} {
		policy := compile(t, fmt.Sprintf("roots: [{group: example.com, kind: Widget, healthy: %q}]", test.expression))
		if got := traits(t, policy, "metadata: {generation: 2}, status: {"+test.status+"}").Healthy; got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestVersionsAreReadAsPeopleWriteThem(t *testing.T) {
	policy := compile(t, "versioning: {annotation: v}")
	for text, want := range map[string]string{
		"v1.2": "1.2.0", "V3": "3.0.0", "0.9.0-SNAPSHOT": "0.9.0", "1.2.3+build.7": "1.2.3", "1.2.3-rc.1\n": "1.2.3", "2024.01.05": "2024.1.5",
		"latest": "", "": "", "1.2.3.4": "",
	} {
		got := traits(t, policy, fmt.Sprintf("metadata: {annotations: {v: %q}}", text))
		if (got.VersionError != nil) != (want == "") || want != "" && got.Version.String() != want {
			t.Errorf("%q: got %v and %v, want %s", text, got.Version, got.VersionError, cmp.Or(want, "an error"))
		}
	}
}

func TestAssignmentNamesAreValidAndDistinct(t *testing.T) {
	part := rapid.OneOf(rapid.StringMatching(`[a.-]{0,3}`), rapid.StringMatching(`[^/]{0,300}`))
	root := rapid.Custom(func(t *rapid.T) rules.RootReference {
		return rules.RootReference{GroupKind: rules.GroupKind{Group: part.Draw(t, "group"), Kind: "K"}, Namespace: part.Draw(t, "namespace"), Name: part.Draw(t, "name")}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := root.Draw(t, "a"), root.Draw(t, "b")
		name := rules.AssignmentName("eck.v3", a)
		if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
			t.Fatalf("%q: %v", name, faults)
		}
		if (name == rules.AssignmentName("eck.v3", b)) != (a == b) || name == rules.AssignmentName("eck-v3", a) {
			t.Fatalf("%q is not its own", name)
		}
	})
}
