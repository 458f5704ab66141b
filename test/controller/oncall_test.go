package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/doctor"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// onUnit runs a command about one object of the scene.
func (s *scene) onUnit(line string) harness.Result {
	s.t.Helper()
	return s.Shardgate(s.t, append(strings.Fields(line), "-n", s.namespace, "--rules", s.rules.Name)...)
}

func (s *scene) stored() *rules.ShardRules {
	s.t.Helper()
	stored := &rules.ShardRules{}
	harness.Check(s.t, s.Client.Get(s.t.Context(), client.ObjectKeyFromObject(s.rules), stored))
	return stored
}

func (s *scene) wantPins(want ...rules.Pin) {
	s.t.Helper()
	if got := s.stored().Spec.Pins; !slices.Equal(got, want) {
		s.t.Errorf("the pins are %+v, want %+v", got, want)
	}
}

func (s *scene) setHealth(root *unstructured.Unstructured, health string) {
	s.t.Helper()
	patch := client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"status": {"health": %q}}`, health))
	harness.Check(s.t, s.Client.Status().Patch(s.t.Context(), root, patch))
}

// wantFinding checks that doctor reports something under a check and at a level.
func (s *scene) wantFinding(check string, level doctor.Level, parts ...string) {
	s.t.Helper()
	report := decode[doctor.Report](s.t, s.Shardgate(s.t, "doctor", s.rules.Name, "-o", "json"))
	if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Level == level && containsAll(f.Message+f.Remedy, parts)
	}) {
		s.t.Errorf("doctor has no %s under %s with %q: %+v", level, check, parts, report)
	}
}

func TestUnitsListsFiltersAndWatches(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.rules.Spec.Roots[0].Healthy = "self.status.health == 'green'"
	s.rules.Spec.Rules = []rules.Rule{{Name: "try", Match: rules.Match{Names: []string{"lead"}}, Shard: canary}}
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	lead, other, far := s.root("lead"), s.root("other"), s.kind.New(s.Namespace(t, "zone"), "far")
	s.Create(t, far)
	s.link(other, lead)
	s.setHealth(lead, "green")
	s.setHealth(other, "yellow")
	s.setHealth(far, "green")
	s.waitShard(other, canary)
	s.waitShard(far, stable)

	wantText(t, s.Shardgate(t, "units", s.rules.Name), "NAMESPACE UNIT SHARD FOR HEALTHY REASON", s.namespace+" widget/lead canary",
		"no rule try matches. Unhealthy: Widget "+s.namespace+"/other: status.health is yellow", "widget/far stable")
	for flags, want := range map[string]string{
		"": "lead canary false,far stable true", "--unhealthy": "lead canary false", "--shard stable": "far stable true",
		"-n " + far.GetNamespace(): "far stable true", "--unhealthy --shard stable": "",
	} {
		var got []string
		for _, unit := range decode[struct{ Items []sharding.Unit }](t, s.Shardgate(t, strings.Fields("units -o json "+s.rules.Name+" "+flags)...)).Items {
			got = append(got, fmt.Sprint(unit.Name, " ", unit.Shard, " ", unit.Healthy))
		}
		if diff := cmp.Diff(want, strings.Join(got, ",")); diff != "" {
			t.Errorf("with %q: %s", flags, diff)
		}
	}
	wantFailure(t, s.Shardgate(t, "units", s.rules.Name, "--shard", "canry"), 1, `"canry"`, "canary, stable")
	wantFailure(t, s.Shardgate(t, "units", "absent"), 1, `"absent"`, s.rules.Name)

	watch := harness.StartProgram(t, "units", harness.Build(t, "cmd/shardgate"), []string{"units", s.rules.Name, "--unhealthy", "--watch", "--kubeconfig", s.Kubeconfig})
	watch.WaitLog(t, "status.health is yellow")
	s.setHealth(far, "red")
	watch.WaitLog(t, `widget/far .* status.health is red`)
	s.setHealth(other, "green")
	watch.WaitLog(t, `widget/lead +canary +\S+ +yes`)
	harness.Check(t, s.Client.Delete(t.Context(), far))
	watch.WaitLog(t, `widget/far .* deleted`)
	if code := watch.Stop(t); code != 0 || strings.Count(watch.FullLog(), "yellow") != 1 {
		t.Errorf("--watch ended with %d, and should print no unchanged unit twice:\n%s", code, watch.FullLog())
	}
}

func TestMoveAndUnpinTakeAnyRootOfAUnit(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.start()
	loser := s.proxy(stable, proxylease.Report{})
	s.prompt(canary)
	lead, other := s.root("lead"), s.root("other")
	s.link(other, lead)

	// The old shard does not let go, so the wait must not end well.
	if said := s.WaitInVain(t, "move", "widget/other", "--to=canary", "-n", s.namespace, "--rules", s.rules.Name); !strings.Contains(said, "spec.pins stays") {
		t.Errorf("while the drain lasts, --wait says %s", said)
	}
	s.wantPins(pin(other, canary))
	loser.says(func(report *proxylease.Report) { report.Reached = everything })
	wantText(t, s.onUnit("move widget/lead --to canary --wait"), "Removed the pin of Widget "+s.namespace+"/other", "the operator of canary may write it")
	s.wantPins(pin(lead, canary))

	refusal := proxylease.Refusal{
		Object: proxylease.Object{Resource: "secrets", Namespace: s.namespace, Name: "certs"},
		Root:   rules.RootReference{GroupKind: s.kind.Root().GroupKind, Namespace: s.namespace, Name: "other"},
		Verb:   "delete", Reason: "foreign", Count: 3, Last: time.Now(),
	}
	unrelated := refusal
	unrelated.Root.Name, unrelated.Object.Name = "stranger", "strange"
	loser.says(func(report *proxylease.Report) { report.Refusals = []proxylease.Refusal{refusal, unrelated} })
	explained := s.onUnit("explain widget/lead")
	wantText(t, explained, "Pin: Widget "+s.namespace+"/lead to canary", "from stable to canary: a pin on", "to stable: delete secrets "+s.namespace+"/certs (foreign, x3)")
	if strings.Contains(explained.Stdout, "strange") {
		t.Errorf("explain shows another unit's refusal:\n%s", explained.Stdout)
	}

	wantText(t, s.onUnit("unpin widget/other --wait"), "goes from canary to stable", "the operator of stable may write it")
	s.wantPins()
	wantText(t, s.onUnit("unpin widget/other"), "has no pin")

	s.setPins(pin(s.kind.New(s.namespace, "gone"), canary))
	wantText(t, s.onUnit("unpin widget/gone"), "Removed the pin")
	s.wantPins()
}

func TestMoveRefusesBadInputAndChangesNothing(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Versioning = &rules.Versioning{Annotation: "example.com/version"}
	s.rules.Spec.Shards = append(s.rules.Spec.Shards, rules.Shard{Name: "modern", Accepts: ">=2"}, rules.Shard{Name: "idle"})
	s.start()
	s.prompt(stable)
	s.prompt("modern")
	s.proxy("idle", proxylease.Report{Reached: everything, Operator: &proxylease.Operator{}})
	root := s.root("a")
	s.Patch(t, root, `{"metadata": {"annotations": {"example.com/version": "1.0.0"}}}`)
	s.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "child", OwnerReferences: harness.OwnedBy(root)}})
	s.waitShard(root, stable)
	before := s.stored().Generation

	for line, parts := range map[string][]string{
		"move widget/typo --to stable": {"/typo does not exist", "shardgate units"},
		"unpin widget/typo":            {"/typo does not exist", "shardgate units"},
		"move gizmo/a --to stable":     {`"gizmo"`, "api-resources"},
		"move cm/child --to stable":    {"is not a root", "shardgate explain"},
		"move widget/a --to canry":     {`no shard called "canry"`, "canary"},
		"move widget/a --to=":          {`no shard called ""`, "canary"},
		"move widget/a --to canary":    {"no proxy of it is live", "start its operator"},
		"move widget/a --to idle":      {"nothing lists or watches", "start its operator"},
		"move widget/a --to modern":    {`">=2"`, "has 1.0.0", "name another shard"},
	} {
		wantFailure(t, s.onUnit(line), 1, parts...)
	}
	wantFailure(t, s.onUnit("move a --to stable"), 2, "KIND/NAME")
	wantFailure(t, s.onUnit("move widget/a"), 2, `"to"`)
	if after := s.stored(); after.Generation != before {
		t.Errorf("the spec has become %+v", after.Spec)
	}
}

func TestMoveMendsPinsThatDisagreeAndPassesAHeldBackEdit(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.rules.Spec.MaxMovesPerEdit = new(int32(1))
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	lead, other, bystander := s.root("lead"), s.root("other"), s.root("bystander")
	s.link(other, lead)
	s.waitShard(s.root("third"), stable)

	s.setPins(pin(lead, canary), pin(other, stable))
	s.waitWarning(rules.WarningPinBlocked)
	if status := s.Shardgate(t, "status", s.rules.Name); strings.Count(status.Stdout, "they are one unit: remove one") != 1 {
		t.Errorf("status should say once that the pins disagree:\n%s", status.Stdout)
	}
	s.wantFinding("pins", doctor.Problem, "they are one unit", "shardgate move")

	s.sendAll(canary)
	s.WaitRules(t, s.rules.Name, "holds the edit back", func(status rules.ShardRulesStatus) bool { return status.PendingEdit != nil })
	wantText(t, s.onUnit("move widget/other --to canary --wait"), "Removed the pin", "the operator of canary may write it")
	s.wantPins(pin(other, canary))
	wantText(t, s.Shardgate(t, "status", s.rules.Name), "would move 2 units", "approvedGeneration", "Pin: Widget "+s.namespace+"/other to canary")
	s.wantFinding("limits", doctor.Problem, "would move 2 units", "approvedGeneration")
	if assignment := s.waitShard(bystander, stable); assignment.Spec.Grant != 1 {
		t.Errorf("move has let the held-back edit through: %+v", assignment.Spec)
	}
}

func TestStatusAndDoctorGiveTheLineThatClosesAGap(t *testing.T) {
	s := newScene(t)
	s.start()
	licence := []proxylease.Rewrite{{Object: proxylease.Object{Resource: "configmaps", Namespace: "system", Name: "licence"}, Count: 9}}
	s.proxy(stable, proxylease.Report{Reached: everything, Rewrites: licence})
	s.proxy(canary, proxylease.Report{Reached: everything, Rewrites: licence, HiddenReads: []proxylease.HiddenRead{{
		Object: proxylease.Object{Resource: "secrets", Namespace: "shop", Name: "ca"}, Shard: stable,
		Root: rules.RootReference{GroupKind: s.kind.Root().GroupKind, Namespace: "shop", Name: "a"},
	}}})
	const singleton, visible = "{resource: configmaps, namespace: system, name: licence}", "children: Visible"
	s.waitWarning(rules.WarningContestedObject)
	s.waitWarning(rules.WarningHiddenRead)

	wantText(t, s.Shardgate(t, "status", s.rules.Name), "ContestedObject: ", singleton, "HiddenRead: ", visible)
	s.wantFinding("description", doctor.Warning, singleton)
	s.wantFinding("description", doctor.Warning, visible)
}
