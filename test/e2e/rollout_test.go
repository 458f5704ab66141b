package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
)

func TestRolloutBetweenOperatorsThatStallAtRandomLosesNoSecret(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	namespace := f.Namespace(t, "rollout")
	var databases []*unstructured.Unstructured
	var checks []func(string)
	for i := range 12 {
		database := f.restoreDatabase(t, namespace, fmt.Sprint("db", i))
		databases, checks = append(databases, database), append(checks, f.guardPassword(t, database))
	}
	f.startOperators(t, inBothShards(append(slowHabits(time.Second, time.Second), "--workers=4")...))
	f.WaitReconciled(t, versions[stable], databases...)

	stopStalling := f.stallAtRandom(t)
	// There are only two batches, because a unit does not count as healthy for a minute after the guard has saved its Secret.
	rollout := &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: f.rules},
		Spec: rules.ShardRolloutSpec{
			ShardRules: f.rules, From: stable, To: canary, MaxInFlight: 6, MinHealthy: &metav1.Duration{Duration: 500 * time.Millisecond},
			Steps: []rules.Step{{Percent: 50}, {Percent: 100}},
		},
	}
	f.Create(t, rollout)
	harness.EventuallyWithin(t, 4*harness.Timeout, "the rollout has completed", func() error {
		harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), rollout))
		if rollout.Status.Phase != rules.PhaseCompleted {
			return fmt.Errorf("its status is %+v", rollout.Status)
		}
		return nil
	})
	stopStalling()
	f.WaitReconciled(t, versions[canary], databases...)

	for _, expectIntact := range checks {
		expectIntact("the rollout")
	}
	for _, write := range f.writes(t, namespace) {
		if write.ObjectRef.Resource == "secrets" {
			t.Errorf("%s was allowed to %s %s", write.User.Username, write.Verb, write.RequestURI)
		}
	}
	var decisions int
	for _, operator := range f.operators {
		decisions += strings.Count(operator.Log(), decidesToDelete) + strings.Count(operator.Log(), decidesToReplace)
	}
	t.Logf("the operators decided %d times to delete or replace a password", decisions)
	if decisions == 0 {
		t.Error("no password was ever at risk")
	}
}

// stallAtRandom stops and continues each operator's process until the returned function is called.
// Most stops outlast settle, and some outlast the proxy's wait for a receipt.
func (f *fleet) stallAtRandom(t *testing.T) (stop func()) {
	const longestRun, longestStop = 5 * time.Second, 9 * time.Second
	ctx, cancel := context.WithCancel(t.Context())
	seed := testenv.Seed(t)
	var stalling sync.WaitGroup
	for i, shard := range shards {
		operator, random := f.operators[shard], rand.New(rand.NewPCG(seed, uint64(i)))
		upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
		stalling.Go(func() {
			for pause.For(ctx, upTo(longestRun)) {
				operator.Pause()
				pause.For(ctx, upTo(longestStop))
				operator.Resume()
			}
		})
	}
	stop = func() {
		cancel()
		stalling.Wait()
	}
	t.Cleanup(stop)
	return stop
}
