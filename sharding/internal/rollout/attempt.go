package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// attemptIsAsked reports whether spec.attempt has been raised, and the rollout has not acted on that yet.
func (p *planner) attemptIsAsked() bool { return p.Spec.Attempt > p.Status.Attempt }

// startAgain acts on a raised spec.attempt, and reports whether the rollout is back at step 1. A value counts once, also if it is
// turned down, so that a rollout never starts by itself long after it was asked to. Unless mayAct is set, it is turned down.
func (p *planner) startAgain(mayAct bool) bool {
	if !p.attemptIsAsked() || (p.Status.Aborting && !p.Status.Phase.Final() && !p.Status.Retired) {
		return false
	}
	p.Status.Attempt = p.Spec.Attempt
	unseen := p.Status.Sequence == 0 && p.Status.Phase == ""
	if !mayAct || unseen || p.Spec.Abort || p.DeletionTimestamp != nil || p.Status.Phase == rules.PhaseCompleted {
		return false
	}
	if later := p.successor(); later != nil && p.Status.Phase == rules.PhaseAborted {
		p.report(summary{phase: rules.PhaseAborted, stalled: true, reason: "Superseded", message: fmt.Sprintf(
			"Aborted, and not retried because rollout %s has started since and is in force: create another rollout", later.Name)})
		return false
	}
	if p.Status.Sequence > 0 && p.Status.Phase == rules.PhaseAborted && p.nextSequence() > p.Status.Sequence+1 {
		p.Status.Sequence = p.nextSequence()
	}
	p.Status.Aborting, p.Status.Retired = false, false
	// With no record of the operator, the units that are in To have to be healthy for minHealthy again.
	p.Status.Step, p.Status.MatchedStep, p.Status.GateReached, p.Status.Operator = 1, 0, nil, nil
	p.Status.InFlight = slices.DeleteFunc(p.Status.InFlight, func(f rules.UnitInFlight) bool { return f.State == rules.FlightReturning })
	p.retry()
	p.report(p.progressing("Retrying", "starting attempt %d", p.Status.Attempt))
	return true
}

// successor returns a rollout that started after this one and is in force, or nil. It may have taken units on from To, so this
// one cannot run again before it or after it.
func (p *planner) successor() *rules.ShardRollout {
	for _, other := range NewChain(p.Rollouts).rollouts {
		if p.Status.Sequence > 0 && startOrder(other.ShardRollout, p.ShardRollout) > 0 {
			return other.ShardRollout
		}
	}
	return nil
}

func (p *planner) nextSequence() (next int32) {
	for _, other := range p.Rollouts {
		next = max(next, other.Status.Sequence)
	}
	return next + 1
}
