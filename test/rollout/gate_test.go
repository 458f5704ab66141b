package rollout

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// newLinkedFleet has both versions running, and takes the annotation "peer" for a reference to another Database.
func newLinkedFleet(t *testing.T, names ...string) *fleet {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "metadata.annotations.peer", Kind: "Database"}}
	})
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, names...)
	return f
}

func (f *fleet) link(from, to string) {
	f.t.Helper()
	f.Patch(f.t, f.databases[from], fmt.Sprintf(`{"metadata":{"annotations":{"peer":%q}}}`, to))
}

func (f *fleet) waitJoined(name, shard string) {
	f.t.Helper()
	harness.Eventually(f.t, name+" is in a unit of several roots", func() error {
		if f.WaitShard(f.t, f.rules.Name, f.databases[name], shard).Spec.Unit == nil {
			return errors.New("it stands alone")
		}
		return nil
	})
}

func TestLastKeepsAUnitWhoseCriticalRootIsNotTheLead(t *testing.T) {
	f := newLinkedFleet(t, "plain", "critical", "other")
	f.Patch(t, f.databases["critical"], `{"metadata":{"labels":{"tier":"critical"}}}`)
	f.link("critical", "plain")
	f.waitJoined("critical", harness.Stable)

	rollout := f.start(`{validationMode: manual, steps: [{match: {}}, {percent: 100}], last: [{objectSelector: {matchLabels: {tier: critical}}}]}`)
	contains(t, f.wait(exitAwaiting, "status", rollout), "1/2 moved")
	f.expectHandovers(1)

	const report = "/critical, but only the lead"
	f.EditRules(t, f.rules.Name, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{{Name: "freeze", Match: rules.Match{Names: []string{"critical"}}, Hold: true}}
	})
	edited := f.WaitReady(t, f.rules.Name)
	contains(t, f.WaitShard(t, f.rules.Name, f.databases["critical"], harness.Stable).Spec.Reason, report)
	contains(t, f.plan(f.backUp(edited)), "Warning: rule freeze matches", report)
}

func TestANewReferenceTakesNoUnitPastAGate(t *testing.T) {
	f := newLinkedFleet(t, "moved", "front", "pilot", "back")
	rollout := f.start(`{validationMode: manual, maxInFlight: 2, steps: [{match: {names: [moved, pilot]}}, {percent: 100}]}`)
	f.wait(exitAwaiting, "status", rollout)

	// Each pair would follow its lead: the first to the new version, and the second back to the old.
	f.link("front", "moved")
	f.link("pilot", "back")
	f.keepsHandovers(2, 3*time.Second)
	f.waitEvents(rollout, "KeptApart")
	contains(t, f.shardgate(exitCompleted, "rollout", "status", rollout.GetName()), "kept apart")
	for name, version := range map[string]string{"front": v1, "moved": v2} {
		f.Patch(t, f.databases[name], `{"spec":{"touched":true}}`)
		f.waitRunBy(version, name)
	}

	// The edit makes a moved unit unhealthy for a moment. The command refuses to promote meanwhile, and the field does not.
	f.Patch(t, rollout, `{"spec":{"promote":1}}`)
	contains(t, f.wait(exitCompleted, "status", rollout), "2/2 moved")
	f.waitJoined("front", harness.Canary)
	f.waitJoined("back", harness.Canary)
	f.history.expect([]string{v1, v2}, "moved", "front", "pilot", "back")
}

func TestAGateIsReportedOnlyWhenItIsReached(t *testing.T) {
	f := newLinkedFleet(t, "staging", "b")
	rollout := f.manifest(`{validationMode: manual, steps: [{match: {namespaces: [stagign]}}, {percent: 100}]}`)
	const empty = "its match selects no unit of stable"
	contains(t, f.plan(rollout), "stops the rollout: "+empty)
	f.Create(t, rollout)
	contains(t, f.wait(exitPaused, "status", rollout), empty)

	f.Patch(t, rollout, `{"spec":{"steps":[{"match":{"names":["staging"]}},{"percent":100}]}}`)
	f.wait(exitAwaiting, "status", rollout)
	f.setBroken("staging", true, v2)
	f.waitEvents(rollout, "Relapsed")
	contains(t, f.WaitInVain(t, "rollout", "status", rollout.GetName()), "to be healthy in canary")
	contains(t, f.shardgate(exitError, "rollout", "promote", rollout.GetName()), "no step is awaiting promotion")
	f.setBroken("staging", false, v2)
	contains(t, f.wait(exitAwaiting, "status", rollout), "Step 1 of 2")
	f.expectHandovers(1)
}
