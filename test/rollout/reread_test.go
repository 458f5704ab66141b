package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestANewExpressionWaitsUntilTheRootsHaveBeenReadForIt(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, controlplane.Options{})
	relay := startRelay(t, c)
	c.StartController(t, "--kubeconfig="+relay.kubeconfig, "--leader-elect-lease-duration=3m")
	f := newFleet(t, c, `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a", "b", "pinned", "rolled")
	annotate := func(name, team string) {
		f.Patch(t, f.databases[name], fmt.Sprintf(`{"metadata":{"annotations":{"team":%q}}}`, team))
	}
	ofTeam := func(team string) string {
		return fmt.Sprintf("self.metadata.?annotations.?team.orValue('') == '%s'", team)
	}
	rulesSay := func(text string) {
		t.Helper()
		f.WaitRules(t, f.rules.Name, "says "+text, func(status rules.ShardRulesStatus) bool {
			return strings.Contains(meta.FindStatusCondition(status.Conditions, rules.ConditionReady).Message, text)
		})
	}
	annotate("a", "red")
	annotate("rolled", "blue")

	// While the list fails, the edit's pin works, and the earlier rules place a new root.
	relay.failingLists.Store(true)
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{{Name: "red", Shard: harness.Canary, Match: rules.Match{Expression: ofTeam("red")}}}
		spec.Pins = []rules.Pin{{Kind: "Database", Namespace: f.namespace, Name: "pinned", Shard: harness.Canary}}
	})
	rulesSay("out of order")
	f.waitRunBy(v2, "pinned")
	f.create(v1, "new")
	f.expectHandovers(1)

	// The list is out of date when it arrives: it has a in the red team, and b in none.
	before := relay.lists.Load()
	relay.slowLists.Store(true)
	relay.failingLists.Store(false)
	harness.Eventually(t, "a list is held back", func() error {
		if relay.lists.Load() == before {
			return fmt.Errorf("there have been %d", before)
		}
		return nil
	})
	annotate("a", "green")
	annotate("b", "red")
	f.create(v1, "newer") // The watch is in order, so it has now brought those changes.
	relay.slowLists.Store(false)
	f.waitRunBy(v2, "b")
	f.WaitReady(t, f.rules.Name)
	f.expectHandovers(2)

	before = relay.lists.Load()
	f.Route(t, f.rules.Name, rules.Rule{Name: "renamed", Shard: harness.Canary, Match: rules.Match{Names: []string{"*"}, Expression: ofTeam("red")}})
	if relay.lists.Load() != before {
		t.Error("an edit with no new expression has had the roots listed")
	}

	// The root that has changed could be judged, but the rollout takes none until all can be.
	relay.slowLists.Store(true)
	rollout := f.start(fmt.Sprintf(`{steps: [{match: {expression: %q}}]}`, ofTeam("blue")))
	f.waitReason(rollout, rules.ConditionReady, "HealthUnknown")
	f.Patch(t, f.databases["rolled"], `{"metadata":{"labels":{"changed":"yes"}}}`)
	f.keepsHandovers(2, 2*time.Second)
	relay.slowLists.Store(false)
	f.wait(exitCompleted, "status", rollout)
	f.waitRunBy(v2, "rolled")
	f.expectHandovers(3)
}
