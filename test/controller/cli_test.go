package controller_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// wantFailure checks for an exit code, and one message that has all the parts.
func wantFailure(t *testing.T, result harness.Result, code int, parts ...string) {
	t.Helper()
	if result.ExitCode != code || result.Stdout != "" || !strings.HasPrefix(result.Stderr, "error: ") ||
		strings.Count(result.Stderr, "\n") != code || !containsAll(result.Stderr, parts) {
		t.Errorf("got %+v, want exit code %d and %q", result, code, parts)
	}
}

func wantText(t *testing.T, result harness.Result, parts ...string) {
	t.Helper()
	if result.ExitCode != 0 || strings.Contains(result.Stdout, "\x1b") || !containsAll(strings.Join(strings.Fields(result.Stdout), " "), parts) {
		t.Errorf("exit code %d, want %q in:\n%s%s", result.ExitCode, parts, result.Stdout, result.Stderr)
	}
}

func decode[T any](t *testing.T, result harness.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	return value
}

func testNothingIsInstalled(t *testing.T, c *harness.Cluster) {
	port, err := controlplane.FreePort(t.Context())
	harness.Check(t, err)
	nowhere := harness.Kubeconfig(t, &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: "unused"}, "")
	for _, args := range [][]string{{"controller"}, {"status"}} {
		wantFailure(t, c.Shardgate(t, args...), 1, "CRDs", "shardgate install")
		wantFailure(t, c.Shardgate(t, append(args, "--kubeconfig", nowhere)...), 1, "cannot reach", port, "--kubeconfig")
	}
	wantText(t, c.Shardgate(t, "install", "--print", "--kubeconfig", nowhere), "kind: Namespace", "name: shardrules.shardgate.dev")
	c.Install(t)
	wantText(t, c.Shardgate(t, "install"), "shardassignments.shardgate.dev applied")
	wantFailure(t, c.Shardgate(t, "controller", "--system-namespace=absent"), 1, "namespace absent", "shardgate install")
	wantText(t, c.Shardgate(t, "status"), "no ShardRules")
}

func TestStatus(t *testing.T) {
	s := newScene(t)
	s.start()
	s.prompt(stable)
	s.root("a")
	s.WaitRules(t, s.rules.Name, "counts the unit", func(status rules.ShardRulesStatus) bool {
		return slices.Contains(status.Shards, rules.ShardStatus{Name: stable, Units: 1, Unhealthy: 1, LiveProxies: 1})
	})
	s.WaitReady(t, s.rules.Name)

	wantText(t, s.Shardgate(t, "status", s.rules.Name), s.rules.Name+": Ready", "stable (default) 1 1 0 1 connected", "0 moving, 0 held")
	if got := decode[rules.ShardRules](t, s.Shardgate(t, "status", s.rules.Name, "-o", "json")); got.Kind != "ShardRules" || len(got.Status.Shards) != 2 {
		t.Errorf("-o json gives %+v", got)
	}
	wantFailure(t, s.Shardgate(t, "status", "absent"), 1, `"absent"`, s.rules.Name)

	watch := harness.StartProgram(t, "status", harness.Build(t, "cmd/shardgate"), []string{"status", s.rules.Name, "--watch", "--kubeconfig", s.Kubeconfig})
	watch.WaitLog(t, "0 held")
	s.sendAll(held)
	watch.WaitLog(t, "1 held")
	if code := watch.Stop(t); code != 0 {
		t.Errorf("--watch ended with %d", code)
	}
}

func TestExplain(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Roots[0].References = []rules.Reference{{Path: "spec.peer", Kind: "Widget"}}
	s.rules.Spec.Singletons = []rules.Singleton{{Resource: "configmaps", Name: "licence"}}
	s.start()
	s.prompt(canary)
	lead, follower := s.root("lead"), s.kind.New(s.namespace, "follower")
	follower.Object["spec"] = map[string]any{"peer": "lead"}
	s.Create(t, follower)
	s.waitShard(follower, stable)
	s.Route(t, s.rules.Name, rules.Rule{Name: "first", Match: rules.Match{Names: []string{"lead"}}, Shard: canary},
		rules.Rule{Name: "frozen", Match: rules.Match{Names: []string{"frozen"}}, Hold: true})
	s.waitShard(s.root("frozen"), held)

	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: s.namespace, Name: name} }
	labels := map[string]string{"app": "a"}
	set := &appsv1.StatefulSet{ObjectMeta: named("set"), Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}},
	}}
	set.Labels = map[string]string{s.kind.ChildLabel(): "follower"}
	s.Create(t, set)
	child, orphan, split := &corev1.ConfigMap{ObjectMeta: named("child")}, &corev1.ConfigMap{ObjectMeta: named("orphan")}, &corev1.ConfigMap{ObjectMeta: named("split")}
	child.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set.Name, UID: set.UID}}
	orphan.Labels = map[string]string{s.kind.ChildLabel(): "absent"}
	split.Labels, split.OwnerReferences = map[string]string{s.kind.ChildLabel(): "frozen"}, harness.OwnedBy(lead)
	s.Create(t, child, orphan, split, &corev1.ConfigMap{ObjectMeta: named("licence")}, &corev1.ConfigMap{ObjectMeta: named("plain")})

	wantText(t, s.Shardgate(t, "explain", "cm/child", "-n", s.namespace),
		fmt.Sprintf("Link: ownerReference to StatefulSet %s/set, then label %s to Widget %[1]s/follower", s.namespace, s.kind.ChildLabel()),
		"Lead: Widget "+s.namespace+"/lead Rule: first Shard: canary Reason: rule first matches Before: stable")
	for object, want := range map[string]string{
		"Widget." + s.kind.Group + "/follower": "root canary",
		"widgets." + s.kind.Group + "/frozen":  "root ",
		"sts/set":                              "child canary",
		"ConfigMap/orphan":                     "orphan stable",
		"configmaps/split":                     "split ",
		"cm/licence":                           "singleton stable",
		"cm/plain":                             "shared ",
	} {
		got := decode[map[string]any](t, s.Shardgate(t, "explain", object, "-n", s.namespace, "--rules", s.rules.Name, "-o", "json"))
		if fmt.Sprint(got["role"], " ", got["shard"]) != want || got["reason"] == "" {
			t.Errorf("%s: %v, want %q", object, got, want)
		}
	}
	wantFailure(t, s.Shardgate(t, "explain", "cm/child"), 1, "default/child does not exist", "-n")
	wantFailure(t, s.Shardgate(t, "explain", "gizmo/a"), 1, `"gizmo"`, "api-resources")
	wantFailure(t, s.Shardgate(t, "explain", "child"), 2, "KIND/NAME")
}

func TestPlanForetellsTheController(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Roots[0].GroupBy = "spec.team"
	s.start()
	for i := range 12 {
		root := s.kind.New(s.namespace, fmt.Sprint("w", i))
		root.Object["spec"] = map[string]any{"team": fmt.Sprint(min(i, 9))}
		s.Create(t, root)
		s.waitShard(root, stable)
	}
	next := s.rules.DeepCopy()
	next.ManagedFields = nil
	next.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRules"))
	next.Spec.Rules = []rules.Rule{
		{Name: "frozen", Match: rules.Match{Names: []string{"w0"}}, Hold: true},
		{Name: "typo", Match: rules.Match{Namespaces: []string{"absent"}}, Shard: canary},
		{Name: "one", Match: rules.Match{Names: []string{"w1"}}, Shard: canary},
		{Name: "even", Spread: map[string]int32{stable: 1, canary: 1}},
		{Name: "late", Match: rules.Match{Names: []string{"w2"}}, Shard: canary},
	}
	encoded, err := yaml.Marshal(next)
	harness.Check(t, err)
	clean := string(encoded)
	plan := func(text string, args ...string) harness.Result {
		return s.ShardgateWithInput(t, text, append([]string{"plan", "-f", "-"}, args...)...)
	}

	want := decode[sharding.Preview](t, plan(clean, "-o", "json"))
	wantText(t, plan(clean), "/w0 1 stable (held) held by rule frozen", "match nothing: typo", "rule late places nothing", "would wait for a live proxy of canary", "LARGEST UNITS")
	if got := want.Rules[0]; got.Units != 10 || len(got.Largest) != 1 || got.Largest[0].Roots != 3 {
		t.Errorf("the plan is %+v", got)
	}
	asJSON, err := json.Marshal(next)
	harness.Check(t, err)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll("# ours\n---\n\n---\napiVersion: v1\nkind: Secret\n--- # rules\n"+clean+"---\n", "\n", "\r\n"),
		`{"apiVersion":"v1","kind":"List","items":[` + string(asJSON) + `]}`,
	} {
		if diff := cmp.Diff(want, decode[sharding.Preview](t, plan(text, "-o", "json"))); diff != "" {
			t.Errorf("for %q: %s", text, diff)
		}
	}
	wantFailure(t, plan(strings.Replace(clean, "defaultShard:", "defaultshard:", 1)), 1, `unknown field "spec.defaultshard"`)
	wantFailure(t, plan(strings.Replace(clean, "shard: canary", "shard: canry", 1)), 1, `unknown shard "canry"`, "canary, stable")
	wantFailure(t, plan(strings.Replace(clean, "kind: Widget", "kind: Wigdet", 1)), 1, "Wigdet", "not installed")
	wantText(t, plan(strings.Replace(clean, "\nspec:\n", "\nspec:\n  maxMovesPerEdit: 1\n", 1)), fmt.Sprintf("moves %d units, and maxMovesPerEdit is 1", len(want.Rules[0].Moves)))
	wantFailure(t, plan("# nothing\n"), 1, "no ShardRules")
	wantText(t, plan(clean+"---\n"+fmt.Sprintf(`
apiVersion: shardgate.dev/v1alpha1
kind: ShardRollout
metadata: {name: next}
spec: {shardRules: %s, from: canary, to: stable, steps: [{percent: 100}]}`, s.rules.Name)), "ShardRollout next: from canary to stable", "/w1 passed over")

	s.prompt(stable)
	s.prompt(canary)
	s.Route(t, s.rules.Name, next.Spec.Rules...)
	status := s.WaitReady(t, s.rules.Name).Status
	for _, count := range want.Rules[0].Shards {
		i := slices.IndexFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.Name == count.Shard })
		if i < 0 && int(status.Held) != count.After || i >= 0 && int(status.Shards[i].Units) != count.After {
			t.Errorf("planned %+v, but the status is %+v", count, status)
		}
	}
	for _, move := range want.Rules[0].Moves {
		s.waitAssignment(s.kind.New(s.namespace, move.Lead.Name), "is as planned", func(spec rules.ShardAssignmentSpec) bool {
			return spec.Shard == move.To && spec.Reason == move.Reason
		})
	}
}
