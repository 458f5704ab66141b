package restart

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

var batch = []string{"a", "b", "c", "d"}

func TestOperatorWithKopfsHabitsGoesThroughAnAbortAndARollout(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startOperators(t, "--kopf")
	f.abortThenComplete(t, func(name string, shards ...string) { f.expectTimers(t, name, shards...) })
}

func TestOperatorThatCleansUpGoesThroughAnAbortAndARollout(t *testing.T) {
	f := newFleet(t, rules.HandoverRestart, "--restart-operator")
	f.startOperators(t, "--clean-up")
	f.abortThenComplete(t, func(string, ...string) {})
}

// This is the harm that the other tests look for.
func TestLiveMoveLeavesATimerRunningAndProvokesACleanUp(t *testing.T) {
	f := newFleet(t, rules.HandoverLive)
	f.startOperators(t, "--kopf", "--clean-up")
	f.create(t, stable, "a")
	f.giveToCanary(t, "a")
	f.waitHandled(t, canary, "a")
	f.expectActors(t, "delete", "a", stable)
	before := len(f.actors(t, "tick", "a"))
	harness.Eventually(t, "both versions run the timer", func() error {
		if since := f.actors(t, "tick", "a")[before:]; !slices.Contains(since, stable) || !slices.Contains(since, canary) {
			return fmt.Errorf("it was run by %v", since)
		}
		return nil
	})
}

// No handler is refused in either mode, because a root is shown only once its fence is open.
func TestHandlersThatAreTriedOnceSucceedInALiveMove(t *testing.T) {
	f := newFleet(t, rules.HandoverLive)
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.Settle = &metav1.Duration{Duration: 3 * time.Second} })
	f.startOperators(t, "--kopf")
	f.expectHandlersToSucceed(t)
}

func (f *fleet) expectHandlersToSucceed(t *testing.T) {
	t.Helper()
	f.create(t, stable, "first") // The others are created while the operator watches.
	f.create(t, stable, batch...)
	deleted := f.database("a")
	f.WaitReconciled(t, stable, deleted)
	f.giveToCanary(t, "a", "b")
	f.WaitShard(t, f.rules, deleted, canary)
	f.delete(t, "a")
	f.waitHandled(t, canary, "b")
}

// abortThenComplete moves a batch, aborts, and then moves everything. It tells expectOwners which shards have had a Database so far.
func (f *fleet) abortThenComplete(t *testing.T, expectOwners func(name string, shards ...string)) {
	t.Helper()
	expect := func(names []string, shards ...string) {
		t.Helper()
		f.waitHandled(t, shards[len(shards)-1], names...)
		for _, name := range names {
			expectOwners(name, shards...)
			f.expectActors(t, "delete", name)
		}
	}
	last := []string{"last"}
	f.create(t, stable, slices.Concat(batch, last)...)
	expect(slices.Concat(batch, last), stable)

	rollout := &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: f.rules},
		Spec: rules.ShardRolloutSpec{
			ShardRules: f.rules, From: stable, To: canary, MaxInFlight: int32(len(batch)), MinHealthy: &metav1.Duration{Duration: 200 * time.Millisecond},
			Steps: []rules.Step{{Match: new(named(batch...))}, {Percent: 100}}, ValidationMode: rules.ValidationManual,
		},
	}
	f.Create(t, rollout)
	expect(batch, stable, canary)
	f.Patch(t, rollout, `{"spec": {"abort": true}}`)
	f.waitPhase(t, rollout, rules.PhaseAborted)
	expect(batch, stable, canary, stable)
	expect(last, stable)
	// Each shard has lost one batch.
	f.expectStarts(t, stable, 2)
	f.expectStarts(t, canary, 2)

	f.Patch(t, rollout, `{"spec": {"abort": null, "attempt": 2, "steps": [{"percent": 100}]}}`)
	f.waitPhase(t, rollout, rules.PhaseCompleted)
	expect(batch, stable, canary, stable, canary)
	expect(last, stable, canary)

	// A real deletion still reaches the operator, and costs no restart.
	f.create(t, canary, "new")
	f.delete(t, "a")
	f.expectActors(t, "delete", "a", canary)
	f.create(t, canary, "newer")
	f.expectStarts(t, canary, 2)
}

func (f *fleet) waitPhase(t *testing.T, rollout *rules.ShardRollout, phase rules.RolloutPhase) {
	t.Helper()
	harness.Eventually(t, "the rollout is "+string(phase), func() error {
		harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), rollout))
		if rollout.Status.Phase != phase {
			return fmt.Errorf("its status is %+v", rollout.Status)
		}
		return nil
	})
}
