package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// What the sample operator logs when it has decided, from its cache, to harm a password.
const (
	decidesToReplace = "making a password for a Database that has none"
	decidesToDelete  = "deleting the password of a Database that is gone"
)

func withDefaultSettle(spec *rules.ShardRulesSpec) { spec.Settle = nil }

// The cases only wait, so they all run at once, whatever the limit on parallel tests.
func TestStalledOperatorLosesNoPassword(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	start := func(name string, stall time.Duration, run func(*testing.T, time.Duration)) {
		cases.Go(func() { t.Run(fmt.Sprintf("%s/%.0fs", name, stall.Seconds()), func(t *testing.T) { run(t, stall) }) })
	}
	for _, stall := range []time.Duration{0, 8 * time.Second, 15 * time.Second, time.Minute} {
		start("gaining", stall, stallWhileGaining)
		start("losing", stall, stallWhileLosing)
	}
}

// slowHabits are those of an operator that reads Secrets late, and is slow to act on what it has decided.
func slowHabits(lag, stall time.Duration) []string {
	return []string{"--overwrite", "--secret-lag=" + lag.String(), "--stall=" + stall.String()}
}

// startWithPassword returns a Database that stable has reconciled, and a check that its password is untouched.
func (f *fleet) startWithPassword(t *testing.T, flags habits) (*unstructured.Unstructured, func(after string)) {
	t.Helper()
	database := f.restoreDatabase(t, f.Namespace(t, "stall"), "orders")
	expectIntact := f.guardPassword(t, database)
	f.startOperators(t, flags)
	f.WaitReconciled(t, versions[stable], database)
	return database, expectIntact
}

// outlastStall waits until an operator has acted on its decision. It works on a Database with one
// worker at a time, so that is over once it has reconciled a later change.
func (f *fleet) outlastStall(t *testing.T, database *unstructured.Unstructured, shard string, stall time.Duration) {
	t.Helper()
	f.Patch(t, database, `{"spec": {"replicas": 2}}`)
	harness.EventuallyWithin(t, stall+harness.Timeout, shard+" has got over its stall", func() error {
		harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(database), database))
		if status := harness.StatusOf(t, database); status.OperatorVersion != versions[shard] || status.Conditions[0].ObservedGeneration != database.GetGeneration() {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
}

// If this operator sees the root first, it replaces the password. If it sees the password first, it deletes it.
func stallWhileGaining(t *testing.T, stall time.Duration) {
	f := newFleet(t, withDefaultSettle)
	database, expectIntact := f.startWithPassword(t, habits{canary: slowHabits(time.Second, stall)})

	f.Route(t, f.rules, harness.NamespacesTo(canary, database.GetNamespace()))
	f.outlastStall(t, database, canary, stall)

	expectIntact("the move")
	f.expectNoHalfView(t, canary)
}

// This operator takes the move for a deletion, and its delete arrives when the unit may be its own again.
func stallWhileLosing(t *testing.T, stall time.Duration) {
	f := newFleet(t, withDefaultSettle)
	database, expectIntact := f.startWithPassword(t, habits{stable: slowHabits(time.Second, stall)})
	// The test does not wait for canary's fence, so that the unit is back before the shorter stalls end too.
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{harness.NamespacesTo(canary, database.GetNamespace())}
	})
	f.WaitShard(t, f.rules, database, canary)
	f.operators[stable].WaitLog(t, decidesToDelete)

	f.Route(t, f.rules)
	f.outlastStall(t, database, stable, stall)

	expectIntact("the move and the return")
}

func (f *fleet) expectNoHalfView(t *testing.T, shard string) {
	t.Helper()
	if strings.Contains(f.operators[shard].Log(), decidesToReplace) {
		t.Errorf("the operator of %s reconciled a Database whose password it could not see", shard)
	}
}

// No refusal undoes what an operator does to the database itself, so it must not get to see half a unit at all.
func TestRootWaitsForAWatchThatIsReadLaterThanSettle(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	database, expectIntact := f.startWithPassword(t, habits{canary: slowHabits(2500*time.Millisecond, 0)})

	f.move(t, database, canary)

	f.expectNoHalfView(t, canary)
	expectIntact("the move")
}

// A proxy waits only some seconds for a watch, which its client may have closed for good. Then the guard is all that is left.
func TestPasswordSurvivesAWatchThatIsReadTooLateToWaitFor(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	database, expectIntact := f.startWithPassword(t, habits{canary: slowHabits(25*time.Second, time.Second)})

	f.move(t, database, canary)
	f.exercise(t, database, canary)

	expectIntact("the move")
	if refused := f.refusals(t, canary, harness.Labels{"verb": "update", "resource": "secrets", "reason": "guarded"}); refused < 2 {
		t.Errorf("the guard refused %d attempts to replace the password, and the operator should have kept trying", refused)
	}
}
