package controller_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func (s *scene) configuration() *rules.Configuration {
	s.t.Helper()
	return s.WaitRules(s.t, s.rules.Name, "is observed", func(rules.ShardRulesStatus) bool { return true }).Status.Configuration
}

func TestLinksChangeOnlyAfterEveryProxyHasDrained(t *testing.T) {
	s := newScene(t)
	s.start()
	gadgets := s.NewKind(t, "Gadget")
	gadget := gadgets.New(s.namespace, "a")
	s.Create(t, gadget)
	proxies := []*proxy{s.prompt(stable), s.prompt(canary)}
	acknowledge := func(p *proxy) {
		revision := s.waitNotReady("ChangingLinks").Configuration.Revision
		p.says(func(r *proxylease.Report) { r.Configuration = revision })
	}

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots = append(spec.Roots, gadgets.Root()) })
	acknowledge(proxies[0])
	s.stays(s.waitShard(gadget, stable))
	if config := s.waitNotReady("ChangingLinks", "1 proxy of canary").Configuration; !config.Draining || len(config.Links.Roots) != 1 {
		t.Fatalf("with one proxy still to drain: %+v", config)
	}
	acknowledge(proxies[1])
	config := s.WaitReady(t, s.rules.Name).Status.Configuration
	if config.Draining || len(config.Links.Roots) != 2 {
		t.Fatalf("after all have drained: %+v", config)
	}

	s.edit(func(spec *rules.ShardRulesSpec) { slices.Reverse(spec.Roots) })
	if got := s.WaitReady(t, s.rules.Name).Status.Configuration.Revision; got != config.Revision {
		t.Errorf("reordering the roots made revision %s", got)
	}

	assignment := s.waitShard(gadget, stable)
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots = []rules.Root{s.kind.Root()} })
	acknowledge(proxies[0])
	s.stays(assignment)
	acknowledge(proxies[1])
	s.waitAssignment(gadget, "is retired", deleted)
}

func TestTheDefaultShardChangesOnlyAfterEveryProxyHasDrained(t *testing.T) {
	s := newScene(t)
	s.start()
	old := s.prompt(stable)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.DefaultShard = canary })
	if config := s.configuration(); !config.Draining || config.DefaultShard != stable {
		t.Fatalf("while the old default shard may still be writing: %+v", config)
	}
	draining := s.waitNotReady("ChangingDefaultShard", "1 proxy of stable").Configuration
	old.says(func(r *proxylease.Report) { r.Configuration = draining.Revision })
	if config := s.WaitReady(t, s.rules.Name).Status.Configuration; config.Draining || config.DefaultShard != canary {
		t.Errorf("after it has drained: %+v", config)
	}
}

func TestALockInAConfigMapWaitsForNewerProxies(t *testing.T) {
	s := newScene(t)
	s.start()
	older := s.prompt(stable)
	older.says(func(r *proxylease.Report) { r.Operator = nil })
	s.WaitRules(t, s.rules.Name, "has seen the older proxy", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(shard rules.ShardStatus) bool { return shard.NoClientSince != nil })
	})

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Leases = []string{"configmaps/leader"} })
	if got := s.waitNotReady("InvalidRules", "configmaps/leader", "shard stable").Configuration.Leases; len(got) > 0 {
		t.Errorf("published %v", got)
	}
	older.leave()
	if got := s.WaitReady(t, s.rules.Name).Status.Configuration.Leases; len(got) != 1 {
		t.Errorf("published %v", got)
	}
}

func TestARemovedShardStaysUntilItIsEmpty(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.DefaultShard = canary
	s.start()
	root, gone := s.root("a"), s.root("gone")
	s.waitShard(root, canary)
	s.waitShard(gone, canary)
	s.remove(gone)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Shards, spec.DefaultShard = spec.Shards[:1], stable })
	if got := s.waitNotReady("Waiting").Configuration; !slices.Contains(got.Shards, canary) || got.DefaultShard != stable {
		t.Errorf("while it has a unit: %+v", got)
	}
	s.prompt(stable)
	s.WaitRules(t, s.rules.Name, "has dropped the shard", func(status rules.ShardRulesStatus) bool {
		return slices.Equal(status.Configuration.Shards, []string{stable})
	})
	s.waitShard(root, stable)
}

func TestTheAPIServerRefusesBadRules(t *testing.T) {
	s := newScene(t)
	rule := func(rule rules.Rule) func(*rules.ShardRulesSpec) {
		return func(spec *rules.ShardRulesSpec) { spec.Rules = append(spec.Rules, rule) }
	}
	limits := func(limits rules.ShardLimits) func(*rules.ShardRulesSpec) {
		return func(spec *rules.ShardRulesSpec) { spec.Shards[0].Limits = &limits }
	}
	minute := metav1.Duration{Duration: time.Minute}
	for want, edit := range map[string]func(*rules.ShardRulesSpec){
		"or remove the pin":          func(spec *rules.ShardRulesSpec) { spec.Pins = []rules.Pin{{Kind: "Widget", Name: "a", Shard: "canry"}} },
		"maxMovesPerEdit":            func(spec *rules.ShardRulesSpec) { spec.MaxMovesPerEdit = new(int32(0)) },
		"write 1 or more":            limits(rules.ShardLimits{WritesPerSecond: new(int32(0))}),
		"write 1 to 1000":            limits(rules.ShardLimits{Destructive: &rules.DestructiveLimit{Per: minute}}),
		"from 1s to 24h":             limits(rules.ShardLimits{Destructive: &rules.DestructiveLimit{Max: 3}}),
		"needs a spread":             rule(rules.Rule{Name: "a", Shard: canary, FailoverAfter: &minute}),
		"to have no failover":        rule(rules.Rule{Name: "a", Spread: map[string]int32{stable: 1, canary: 1}, FailoverAfter: &metav1.Duration{}}),
		"nightly":                    func(spec *rules.ShardRulesSpec) { spec.DefaultShard = "nightly" },
		"canry":                      rule(rules.Rule{Name: "a", Shard: "canry"}),
		"unknown shard":              rule(rules.Rule{Name: "a", Spread: map[string]int32{"canry": 1}}),
		"exactly one of":             rule(rules.Rule{Name: "a", Shard: canary, Hold: true}),
		"one must be above 0":        rule(rules.Rule{Name: "a", Spread: map[string]int32{canary: 0}}),
		"percent":                    rule(rules.Rule{Name: "a", Hold: true, Match: rules.Match{Percent: new(int32(101))}}),
		"spec.versioning":            rule(rules.Rule{Name: "a", Hold: true, Match: rules.Match{Version: "<1"}}),
		"a name of its own":          func(spec *rules.ShardRulesSpec) { spec.Rules = slices.Repeat([]rules.Rule{{Name: "a", Hold: true}}, 2) },
		"at most one shard may have": func(spec *rules.ShardRulesSpec) { spec.Shards[0].KeepLeases, spec.Shards[1].KeepLeases = true, true },
		"preset or":                  func(spec *rules.ShardRulesSpec) { spec.Roots = nil },
		"duration":                   func(spec *rules.ShardRulesSpec) { spec.Settle.Duration = -1 },
	} {
		bad := s.rules.DeepCopy()
		edit(&bad.Spec)
		if err := s.Client.Create(t.Context(), bad, client.DryRunAll); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the API server says %v, want %q", err, want)
		}
		if _, err := bad.Spec.Compile(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("plan would say %v, want %q", err, want)
		}
	}
}

func TestAnExpressionThatFailsLeavesTheUnitWhereItIs(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Rules = []rules.Rule{{Name: "big", Match: rules.Match{Expression: "self.spec.size > 3"}, Shard: canary}}
	s.start()
	s.prompt(stable)
	big := s.kind.New(s.namespace, "big")
	big.Object["spec"] = map[string]any{"size": int64(5)}
	s.Create(t, big)
	s.waitShard(big, canary)

	s.Patch(t, big, `{"spec":{"size":null}}`)
	s.waitNotReady("Undecided", "rule big", "no such key: size", "has()")
	if got := s.waitShard(big, canary).Spec; got.Grant != 1 || !strings.Contains(got.Reason, "no such key") {
		t.Errorf("the assigned unit: %+v", got)
	}
	fresh := s.root("fresh")
	if got := s.waitShard(fresh, held).Spec; !strings.Contains(got.Reason, "no such key") {
		t.Errorf("the new unit: %+v", got)
	}
	s.Patch(t, fresh, `{"spec":{"size":1}}`)
	s.waitShard(fresh, stable)
}

func TestAKindThatIsNotInstalled(t *testing.T) {
	s := newScene(t)
	later, optional := harness.Kind{Group: s.kind.Group, Kind: "Later"}, harness.Kind{Group: harness.UniqueGroup(), Kind: "Optional"}
	s.rules.Spec.Roots = []rules.Root{later.Root()}
	s.Create(t, s.rules)
	if status := s.waitNotReady("InvalidRules", "Later."+later.Group+" is not installed", "optional: true"); status.Configuration != nil {
		t.Errorf("with no kind installed: %+v", status.Configuration)
	}

	skipped := optional.Root()
	skipped.Optional = true
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots = []rules.Root{s.kind.Root(), later.Root(), skipped} })
	s.waitNotReady("KindNotInstalled", "Later")
	assignment := s.waitShard(s.root("a"), stable)
	for _, kind := range []harness.Kind{later, optional} {
		s.InstallCRD(t, kind.CRD())
		root := kind.New(s.namespace, "a")
		s.Create(t, root)
		s.waitShard(root, stable)
		s.WaitPlaced(t, s.rules.Name)
	}

	before := s.configuration()
	s.edit(func(spec *rules.ShardRulesSpec) { spec.Roots[0].Kind = "Wigdet" })
	if got := s.waitNotReady("InvalidRules", "Wigdet", "last good").Configuration; got.Revision != before.Revision {
		t.Errorf("a typo made the configuration %+v", got)
	}
	s.stays(assignment)
}

// The cases that need a controller of their own share one control plane, and so run in turn.
func TestWithAControllerOfItsOwn(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *harness.Cluster)
	}{
		{"nothing is installed", testNothingIsInstalled},
		{"a missing permission is named", testAMissingPermissionIsNamed},
		{"a restart changes nothing, even with invalid rules", testRestart},
		{"an edit waits for approval across restarts", testApprovalAcrossRestarts},
		{"a status without a controller is stale", testAStatusWithoutAControllerIsStale},
		{"a deposed controller writes nothing", testDeposed},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c) })
	}
}

func testAMissingPermissionIsNamed(t *testing.T, c *harness.Cluster) {
	c.Install(t)
	s := sceneIn(t, c)
	grant := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"*"}}
	}
	account := c.ServiceAccount(t, s.namespace, "controller", grant("shardgate.dev", "*"), grant("coordination.k8s.io", "leases"))
	allow := func(rule rbacv1.PolicyRule) {
		name := metav1.ObjectMeta{Name: harness.UniqueName("more")}
		c.Create(t, &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{rule}}, &rbacv1.ClusterRoleBinding{
			ObjectMeta: name,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: s.namespace, Name: "controller"}},
		})
	}
	c.StartController(t, "--kubeconfig", harness.Kubeconfig(t, account, ""))
	s.rules.Spec.Versioning = unmarkedWithPods
	root := s.root("a")
	s.Create(t, s.rules)

	s.waitNotReady("PermissionMissing", `cannot list resource "namespaces"`, "grant")
	allow(grant("", "namespaces"))
	s.waitNotReady("PermissionMissing", `cannot list resource "widgets"`)
	allow(rbacv1.PolicyRule{APIGroups: []string{s.kind.Group}, Resources: []string{"widgets"}, Verbs: []string{"get", "list"}})
	s.waitNotReady("PermissionMissing", `cannot watch resource "widgets"`)
	allow(grant(s.kind.Group, "widgets"))
	s.waitNotReady("PermissionMissing", `cannot list resource "pods"`)
	s.waitShard(root, held)
	allow(grant("", "pods"))
	s.waitShard(root, stable)
	s.WaitPlaced(t, s.rules.Name)
}

var unmarkedWithPods = &rules.Versioning{Annotation: "example.com/version", Unmarked: &rules.Unmarked{WithChildren: []string{"pods"}, Assume: "0.8"}}
