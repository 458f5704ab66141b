package conformance_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func withRate(perSecond int32) rulesEdit {
	return func(spec *rules.ShardRulesSpec) {
		spec.Leases = []string{"leader", "configmaps/lock"}
		spec.Shards[0].Limits = &rules.ShardLimits{WritesPerSecond: &perSecond}
	}
}

func TestWritesPerSecondDelaysAndRefusesNothing(t *testing.T) {
	t.Parallel()
	const perSecond, writes = 10, 30
	f := newFleet(t, withRate(perSecond))
	began := time.Now()
	var all sync.WaitGroup
	for i := range writes {
		all.Go(func() {
			if err := f.stable.answers(t.Context(), post(f.configMaps(), encode(f.configMap(fmt.Sprint("c", i), ""))), http.StatusCreated); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if took, least := time.Since(began), (writes-perSecond)*time.Second/perSecond; took < least {
		t.Errorf("%d writes took %v, and the limit allows no less than %v", writes, took, least)
	}
}

func TestDelayedWritesHoldUpNeitherLeadersNorMoves(t *testing.T) {
	t.Parallel()
	const writes = 80 // At one a second, they far outlast the two moves below.
	f := newFleet(t, withRate(1))
	mine, _ := f.pair(t)
	shared, child := f.configMap("shared", ""), f.configMap("child", "mine")
	f.Create(t, shared, child)

	var all sync.WaitGroup
	var answered atomic.Int32
	delayed := func() float64 { return f.stable.Metric(t, "shardgate_delayed_writes_total", nil) }
	// enqueue sends copies of a write together, because one at a time a busy machine fills the queue no faster than it empties.
	// It returns once as many have been delayed or answered.
	enqueue := func(copies int, r request, code int) {
		var done atomic.Int32
		before := delayed()
		for range copies {
			all.Go(func() {
				if err := f.stable.answers(t.Context(), r, code); err != nil {
					t.Error(err)
				}
				answered.Add(1)
				done.Add(1)
			})
		}
		harness.Eventually(t, "the writes are delayed", func() error {
			if int(delayed()-before)+int(done.Load()) < copies {
				return errors.New("some are not")
			}
			return nil
		})
	}
	enqueue(writes, patch(f.configMaps("shared"), mergePatch, "{}"), http.StatusOK)
	enqueue(1, patch(f.configMaps("child"), mergePatch, `{"data":{"late":"write"}}`), http.StatusConflict)

	f.stable.Create(t, &coordinationv1.Lease{ObjectMeta: f.meta("leader", "")}, &coordinationv1.Lease{ObjectMeta: f.meta("unlisted", "")}, f.configMap("lock", ""))
	f.stable.expect(t, patch(f.leases("leader"), mergePatch, `{"spec":{"holderIdentity":"me"}}`), http.StatusOK)
	f.stable.expect(t, patch(f.configMaps("lock"), mergePatch, `{"data":{"a":"b"}}`), http.StatusOK)
	f.move(t, mine, harness.Canary)
	f.route(t, mine, harness.Stable)
	f.WaitShard(t, f.rules, mine, harness.Stable)
	harness.Eventually(t, "the root is back", func() error { return f.stable.answers(t.Context(), get(f.widgets("mine")), http.StatusOK) })
	if count := answered.Load(); count >= writes {
		t.Fatal("no write was waiting any more")
	}

	// The queue empties when the limit goes. The write that was decided before its unit left is not let in on the unit's return.
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) { spec.Shards[0].Limits = nil })
	all.Wait()
	f.checkUnchanged(t, child)
}
