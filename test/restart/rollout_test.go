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
	for _, shard := range []string{stable, canary} {
		if starts := f.starts(t, shard); starts != 2 {
			t.Errorf("%s has lost one batch, and was started %d times, want 2", shard, starts)
		}
	}

	f.Patch(t, rollout, `{"spec": {"abort": null, "attempt": 2, "steps": [{"percent": 100}]}}`)
	f.waitPhase(t, rollout, rules.PhaseCompleted)
	expect(batch, stable, canary, stable, canary)
	expect(last, stable, canary)

	// A real deletion still reaches the operator, and costs no restart.
	f.create(t, canary, "new")
	f.delete(t, "a")
	f.expectActors(t, "delete", "a", canary)
	f.create(t, canary, "newer")
	if starts := f.starts(t, canary); starts != 2 {
		t.Errorf("canary was started %d times, want 2", starts)
	}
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
