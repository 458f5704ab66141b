package restart

import (
	"errors"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// startWithTwo has the Databases a and b in stable, behind an operator with every bad habit.
func (f *fleet) startWithTwo(t *testing.T, flags ...string) {
	t.Helper()
	f.startOperators(t, append(flags, "--kopf", "--clean-up")...)
	f.create(t, stable, "a", "b")
	f.expectTimers(t, "a", stable)
}

// expectMoved waits until the canary works on a, which stable must have left alone since, and must not have cleaned up.
func (f *fleet) expectMoved(t *testing.T) {
	t.Helper()
	f.waitHandled(t, canary, "a")
	ticks := len(f.actors(t, "tick", "a"))
	harness.Eventually(t, "the timer of a goes on", func() error {
		if len(f.actors(t, "tick", "a")) < ticks+5 {
			return errors.New("it has not")
		}
		return nil
	})
	f.expectTimers(t, "a", stable, canary)
	f.expectActors(t, "delete", "a")
}

func TestGrantWaitsUntilASlowOperatorIsKilled(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator", "--stop-timeout=8s")
	f.startWithTwo(t, "--stop-delay=1h")
	f.giveToCanary(t, "a")
	f.waitMessage(t, "of the operator to end")
	f.expectMoved(t)
	f.proxies[stable].WaitLog(t, "killing the operator")
}

func TestUnitLeavesADeadOperator(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t)
	f.stopRestarting[stable]()
	f.operators[stable].Kill()
	f.giveToCanary(t, "a")
	f.expectMoved(t)
}

func TestUnitLeavesAnOperatorInACrashLoop(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t, "--exit-after=1500ms")
	f.giveToCanary(t, "a")
	f.expectMoved(t)
}

// Under Live the controller waits a silent proxy out. Here that would leave the timer running in both shards.
func TestOperatorOfAKilledProxyKeepsItsUnitsUntilTheNextProxyEndsIt(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t)
	f.proxies[stable].Kill()
	f.giveToCanary(t, "a")
	f.waitMessage(t, "evidence that the operator")
	harness.Consistently(t, proxylease.WaitOut, "the proxy keeps its Lease", func() error {
		var leases coordinationv1.LeaseList
		harness.Check(t, f.Client.List(t.Context(), &leases, client.MatchingLabels{rules.RulesLabel: f.rules, proxylease.ShardLabel: stable}))
		if len(leases.Items) == 0 {
			return errors.New("it has gone")
		}
		return nil
	})
	f.expectTimers(t, "a", stable)

	f.proxies[stable].Start(t)
	f.expectMoved(t)
}

func TestProxyThatStopsEndsItsOperatorFirst(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t, "--stop-delay=3s")
	f.stopRestarting[stable]()
	f.proxies[stable].Stop(t)
	if f.operators[stable].Running() {
		t.Error("the operator has outlived its proxy")
	}
	f.giveToCanary(t, "a")
	f.expectMoved(t)
}

func TestNothingMovesUntilBothProxiesCanRestart(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart)
	f.startWithTwo(t)
	f.waitMessage(t, "lacks --restart-operator")
	f.giveToCanary(t, "a")
	for _, shard := range []string{stable, canary} {
		f.waitMessage(t, "the proxy of "+shard)
		f.expectTimers(t, "a", stable)
		proxy := f.proxies[shard]
		proxy.Stop(t)
		if shard == stable { // Its operator is still running, so the move must go on waiting.
			f.waitMessage(t, "the last one could not end its operator")
		}
		proxy.Args = append(proxy.Args, "--restart-operator")
		proxy.Start(t)
	}
	f.expectMoved(t)
}

func TestOneEditSetsRestartAndMovesAUnit(t *testing.T) {
	f := newFleet(t, rules.HandoverLive, "--restart-operator")
	f.startWithTwo(t)
	// The proxy is to find the setting and any drain at once, which come to it on separate watches.
	f.proxies[stable].Pause()
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Handover, spec.Rules = rules.HandoverRestart, []rules.Rule{{Name: canary, Shard: canary, Match: named("a")}}
	})
	f.waitMessage(t, "the proxy of stable")
	f.proxies[stable].Resume()
	f.expectMoved(t)
}

func TestRootThatIsDeletedDuringItsMoveIsFinalizedOnce(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t, "--stop-delay=3s")
	f.giveToCanary(t, "a")
	f.proxies[stable].WaitLog(t, "ending the operator")
	f.delete(t, "a")
	if cleaners := slices.Compact(f.actors(t, "delete", "a")); len(cleaners) != 1 {
		t.Errorf("it was cleaned up by %v, want one shard", cleaners)
	}
}

func TestShardsSwapUnits(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.giveToCanary(t, "b")
	f.WaitPlaced(t, f.rules)
	f.startOperators(t, "--kopf", "--clean-up")
	f.create(t, stable, "a")
	f.create(t, canary, "b")
	f.expectTimers(t, "a", stable)
	f.expectTimers(t, "b", canary)
	f.giveToCanary(t, "a")
	f.expectMoved(t)
	f.expectTimers(t, "b", canary, stable)
	f.expectActors(t, "delete", "b")
}

func TestOperatorIsRestartedAfterAWriteThatItWillNotTryAgain(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startWithTwo(t)
	// A change of the default shard shuts every fence until all proxies have drained, and the paused one holds that up.
	f.proxies[canary].Pause()
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.DefaultShard, spec.Rules = canary, []rules.Rule{{Name: stable, Shard: stable, Match: named("a", "b")}}
	})
	f.proxies[stable].WaitLog(t, `"draining":true`)
	harness.Check(t, f.Client.Delete(t.Context(), f.database("a")))
	f.operators[stable].WaitLog(t, "giving up on a")
	f.proxies[canary].Resume()
	f.waitGone(t, "a")
}

func TestStatusShowsAnOperatorThatIsCutOff(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart)
	f.startWithTwo(t)
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.Roots[0].ChildLabels = nil })
	f.waitMessage(t, "refuses every request")
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.Handover = rules.HandoverLive })
	f.waitMessage(t, "restart both")
	f.expectActors(t, "delete", "a")
}
