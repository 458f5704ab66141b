package chaos

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// rolloutSource is not the default shard, whose one unit with no lane must stay where it is.
func (r *run) rolloutSource() string { return r.routing.shards[1] }

func (r *run) rolloutTarget() string { return r.routing.shards[2%len(r.routing.shards)] }

// rollOut takes the units of rolloutSource through a rollout with manual gates, which is aborted at the
// second gate or completes. Operators are stopped throughout, and the leader is killed after the first promotion.
func (r *run) rollOut(t *testing.T, end rules.RolloutPhase) {
	t.Helper()
	began := time.Now()
	from, to := r.rolloutSource(), r.rolloutTarget()
	r.awaitTargets(t, 0)
	r.awaitHealthy(t)
	rollout := &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: harness.UniqueName("rollout")},
		Spec: rules.ShardRolloutSpec{
			ShardRules: r.name, From: from, To: to, ValidationMode: rules.ValidationManual,
			MaxInFlight: int32(len(r.movable) * 3 / 4), MinHealthy: &metav1.Duration{Duration: 500 * time.Millisecond},
			Steps: []rules.Step{{Percent: 25}, {Percent: 75}, {Percent: 100}},
		},
	}
	if end == rules.PhaseCompleted {
		rollout.Spec.Steps = rollout.Spec.Steps[1:]
	}
	r.cluster.Create(t, rollout)
	r.stopBoth(rollout)
	r.awaitGate(t, rollout, 1)

	r.promoteAndFailOver(t, rollout)
	if end == rules.PhaseAborted {
		r.awaitGate(t, rollout, 2)
		r.stopBoth(rollout)
		r.cluster.Patch(t, rollout, `{"spec":{"abort":true}}`)
		r.awaitPhase(t, rollout, end)
		r.awaitMoved(t, rollout, 0)
	} else {
		r.awaitPhase(t, rollout, end)
		r.awaitMoved(t, rollout, len(r.movable))
		r.setRouting(t, r.routing.allTo(to)) // The rollout cannot be deleted while a unit's shard depends on it.
	}

	harness.Check(t, r.cluster.Client.Delete(t.Context(), rollout))
	harness.Eventually(t, "the rollout is gone", func() error {
		if err := r.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), rollout); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("its status is %+v", rollout.Status))
		}
		return nil
	})
	r.healing.Wait()
	r.struck["rollout "+string(end)]++
	t.Logf("%s +%.0fs, %d moves so far: rollout %s", began.Format(time.TimeOnly), time.Since(began).Seconds(), r.record.moved(), end)
}

// stopBoth stops the sample operators of the source and the target, each for longer than settle.
func (r *run) stopBoth(rollout *rules.ShardRollout) {
	for _, shard := range []string{rollout.Spec.From, rollout.Spec.To} {
		r.stop(r.samples[slices.Index(r.routing.shards, shard)], settle+r.upTo(settle))
		r.struck["operator stopped mid-rollout"]++
	}
}

// promoteAndFailOver kills the leader as soon as it has begun the second step.
func (r *run) promoteAndFailOver(t *testing.T, rollout *rules.ShardRollout) {
	t.Helper()
	leader := r.controllers.leader(t, nil)
	r.cluster.Patch(t, rollout, `{"spec":{"promote":1}}`)
	r.awaitRollout(t, rollout, "has begun its second step", func() bool { return rollout.Status.Step == 2 })
	r.controllers.kill(leader)
	r.struck["controller killed mid-rollout"]++
	r.stopBoth(rollout)
}

// awaitGate checks that a step has moved its share of the units, and no more.
func (r *run) awaitGate(t *testing.T, rollout *rules.ShardRollout, step int32) {
	t.Helper()
	r.awaitRollout(t, rollout, fmt.Sprint("is at gate ", step), func() bool {
		return rollout.Status.Phase == rules.PhaseAwaitingPromotion && rollout.Status.Step == step
	})
	percent := int(rollout.Spec.Steps[step-1].Percent)
	r.awaitMoved(t, rollout, (len(r.movable)*percent+99)/100)
}

func (r *run) awaitPhase(t *testing.T, rollout *rules.ShardRollout, phase rules.RolloutPhase) {
	t.Helper()
	r.awaitRollout(t, rollout, "is "+string(phase), func() bool { return rollout.Status.Phase == phase })
}

// awaitRollout reads a rollout again and again, until its status is current and passes a check.
func (r *run) awaitRollout(t *testing.T, rollout *rules.ShardRollout, what string, check func() bool) {
	t.Helper()
	harness.EventuallyWithin(t, recoveryLimit, "the rollout "+what, func() error {
		var current rules.ShardRollout
		if err := r.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(rollout), &current); err != nil {
			return err
		}
		if *rollout = current; rollout.Status.ObservedGeneration != rollout.Generation || !check() {
			return fmt.Errorf("at generation %d its status is %+v", rollout.Generation, rollout.Status)
		}
		return nil
	})
}

// awaitMoved waits until the record has so many units at rest in the rollout's target, and the others in its source.
func (r *run) awaitMoved(t *testing.T, rollout *rules.ShardRollout, want int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the rollout has moved %d units", want), func() error {
		return r.record.inspect(func(s state) error {
			moved := 0
			for _, u := range r.movable {
				if s.isIn(u, rollout.Spec.To) == nil {
					moved++
				} else if err := s.isIn(u, rollout.Spec.From); err != nil {
					return err
				}
			}
			if moved != want {
				return fmt.Errorf("it has moved %d", moved)
			}
			return nil
		})
	})
}
