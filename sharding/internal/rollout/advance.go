package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/analysis"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	defaultMaxInFlight      = 1
	defaultMinHealthy       = 30 * time.Second
	defaultProgressDeadline = 30 * time.Minute
	// maxListed bounds each list in the status that maxInFlight does not.
	maxListed = 20
)

// The reasons of failures.
const (
	reasonDeadline  = "ProgressDeadlineExceeded"
	reasonAnalysis  = "AnalysisFailed"
	reasonCompeting = "Competing"
	reasonRestored  = "Restored"
)

// State is all that a rollout's next status depends on, besides itself and the time.
type State struct {
	// Fleet is nil if the ShardRules' units cannot be judged, or if it is missing.
	Fleet *units.Snapshot
	// RulesMissing says that the ShardRules does not exist.
	RulesMissing bool
	// Rollouts are all those that name the ShardRules.
	Rollouts []rules.ShardRollout
	// DefaultMode applies to a rollout that sets no validationMode.
	DefaultMode rules.ValidationMode
	// Verdicts has the attempts that have ended.
	Verdicts map[Turn]analysis.Verdict
	// Confirmation is the latest that ended before Fleet was taken.
	Confirmation Confirmation
}

// Next is a rollout's new status, and the attempts that it is waiting for.
type Next struct {
	Status rules.ShardRolloutStatus
	Due    []Turn
	// Confirm asks for a new Confirmation.
	Confirm bool
}

// Advance takes a rollout one step further. It changes neither argument.
//
//	refused <-> moving -> soaking -> analysing -> awaiting promotion -> next step, or Completed
//	               \______________________\_____> failed -> retried, or aborting -> Aborted
func Advance(rollout *rules.ShardRollout, state State, now time.Time) Next {
	state.Rollouts = recoverAll(state.Rollouts)
	p := &pass{State: state, ShardRollout: Recover(rollout).DeepCopy(), now: metav1.NewMicroTime(now.Truncate(time.Microsecond))}
	p.Status.ObservedGeneration = p.Generation
	if !p.Status.Phase.Final() && !p.Status.Retired {
		p.Status.ValidationMode = cmp.Or(p.Spec.ValidationMode, state.DefaultMode, rules.ValidationAuto)
		p.report(p.run())
	}
	if p.Status.Phase.Final() {
		p.retire()
	}
	if p.DeletionTimestamp != nil {
		p.retireIfUnneeded()
	}
	p.reportForce()
	return Next{Status: p.Status, Due: p.due, Confirm: p.confirm}
}

// pass is one call of Advance. It works on its own copy of the rollout.
type pass struct {
	State
	*rules.ShardRollout
	now metav1.MicroTime

	hop     *hop
	members scope
	flights []flight
	due     []Turn
	confirm bool
}

func (p *pass) run() summary {
	p.Status.Aborting = p.Status.Aborting || p.Spec.Abort
	if p.Status.Failure != nil && p.Spec.Retry == p.Status.Failures && !p.Status.Aborting {
		p.retry()
	}
	switch {
	case p.Status.Aborting && (p.Status.Sequence == 0 || p.RulesMissing):
		p.Status.InFlight = nil
		return p.aborted(0)
	case p.RulesMissing:
		return refused("RulesNotFound", "ShardRules %s does not exist, or is being deleted", p.Spec.ShardRules)
	case p.Fleet == nil:
		// Every fence may be shut meanwhile, as it is while the default shard changes.
		for i := range p.Status.InFlight {
			p.Status.InFlight[i].HealthySince = nil
		}
		if halt, isHalted := p.halt(); isHalted && !p.Status.Aborting {
			return halt
		}
		message := fmt.Sprintf("Waiting until the units of ShardRules %s can be judged: see its Ready condition", p.Spec.ShardRules)
		return summary{phase: rules.PhaseProgressing, reason: "WaitingForRules", message: message}
	case p.Status.Aborting:
		return p.abort()
	}
	if refusal, isRefused := p.refusal(); isRefused {
		return refusal
	}
	if p.Status.Sequence == 0 {
		for _, other := range p.Rollouts {
			p.Status.Sequence = max(p.Status.Sequence, other.Status.Sequence)
		}
		p.Status.Sequence++
		if lostProgress(p.ShardRollout) {
			p.Status.Failure = &rules.RolloutFailure{Reason: reasonRestored, Message: "it was restored with no record of its progress, so it would start from step 1"}
			p.Status.Failures = max(p.Status.Failures, p.Spec.Retry) + 1 // A retry in the spec was meant for another failure.
		}
	}
	if step := min(max(p.Status.Step, 1), count(p.Spec.Steps)); step != p.Status.Step {
		p.Status.Step, p.Status.GateReached = step, nil
	}
	p.survey()
	unknown := p.unknown()
	p.track(unknown == "")
	left := p.members.work(p.hop.steps, int(p.Status.Step), p.Spec.To)
	result := p.progress(left, unknown)
	p.record(left.passedOver)
	return result
}

// refusal clears by itself when the spec or the rules are mended. One for competing is a failure
// instead, which waits for a person: a forgotten rollout must not start when another ends.
func (p *pass) refusal() (summary, bool) {
	if reason, err := validate(&p.Spec, p.Fleet.Policy); err != nil {
		return refused(reason, "%v", err), true
	}
	if other := competitor(p.ShardRollout, p.Rollouts); other != nil && p.Status.Failure == nil {
		p.fail(reasonCompeting, competing(other))
	}
	if failure := p.Status.Failure; failure != nil && failure.Reason == reasonCompeting {
		return refused(reasonCompeting, "%s; then resume this one", failure.Message), true
	}
	return summary{}, false
}

func (p *pass) survey() {
	p.hop = newHop(p.ShardRollout)
	p.members = newScope(NewChain(p.Rollouts).before(p.ShardRollout), p.hop, p.Fleet)
}

// halt says what keeps the rollout from moving anything, if something does.
func (p *pass) halt() (summary, bool) {
	switch {
	case p.DeletionTimestamp != nil:
		return summary{phase: rules.PhasePaused, reason: "Deleting", message: "Stopped by its deletion, which waits until it is aborted or the rules say the same"}, true
	case p.Status.Failure != nil:
		return p.failed(), true
	case p.Spec.Paused:
		return summary{phase: rules.PhasePaused, reason: "Paused", message: p.atStep("paused by spec.paused")}, true
	}
	return summary{}, false
}

func (p *pass) progress(left work, unknown string) summary {
	if halt, isHalted := p.halt(); isHalted {
		return halt
	}
	p.confirmedWithin(confirmEvery)
	if unknown != "" {
		return p.progressing(reasonHealthUnknown, "%s", unknown)
	}
	if late := p.late(); late != "" {
		if !p.mayAct() {
			return p.confirming()
		}
		return p.fail(reasonDeadline, late)
	}
	untried := p.untried()
	if untried && p.Status.GateReached != nil { // The units that it had moved are gone.
		p.Status.GateReached, p.Status.Analysis = nil, nil
	}

	// Past its gate a step moves no more, or a unit that From has just built would be restarted at once.
	// The final step has no later one to leave units to.
	if p.Status.GateReached == nil || p.finalStep() {
		unmatched := p.noteMatch()
		p.admit(left)
		if waiting, isWaiting := p.waiting(left); isWaiting {
			return waiting
		}
		if unmatched != "" {
			return p.emptyStep(unmatched)
		}
	}
	if untried {
		return p.awaitTrial(left)
	}
	if p.Status.GateReached == nil {
		p.Status.GateReached = new(p.now)
	}
	return p.gate()
}

func (p *pass) finalStep() bool { return int(p.Status.Step) == len(p.Spec.Steps) }

// admit fills the free places in flight.
func (p *pass) admit(left work) {
	if p.stopper() != nil {
		return
	}
	free, group := p.maxInFlight(), left.firstGroup
	for _, f := range p.flights {
		group = min(group, f.member.group)
		if f.State != rules.FlightStarting {
			free--
		}
	}
	for _, m := range left.due {
		if free <= 0 || m.group > group || !p.mayAct() {
			return
		}
		free--
		m.taken = true
		p.flights = append(p.flights, p.newFlight(m, rules.FlightMoving))
	}
}

// waiting says what keeps the step's units from all being moved and healthy.
func (p *pass) waiting(left work) (summary, bool) {
	if f := p.stopper(); f != nil {
		return p.unhealthy(f), true
	}
	busy := slices.ContainsFunc(p.flights, func(f flight) bool { return f.State != rules.FlightStarting || p.finalStep() })
	switch {
	case !busy && left.waitsFor != nil:
		return p.progressing("Blocked", "waiting for %s: %s", left.waitsFor.Lead, left.waitsFor.Message), true
	case busy || len(left.due) > 0:
		hindrance := ""
		if len(p.flights) > 0 && p.flights[0].State == rules.FlightVerifying {
			hindrance = p.hindrance(&p.flights[0])
		}
		return p.progressing("Moving", "moving units from %s to %s%s", p.Spec.From, p.Spec.To, hindrance), true
	}
	return summary{}, false
}

func (p *pass) unhealthy(f *flight) summary {
	awaited := "be healthy in " + p.Spec.To
	if p.well(f.member) {
		awaited = "stay healthy in " + p.Spec.To + " for minHealthy"
	}
	return p.progressing("WaitingForHealth", "waiting for %s to %s%s", f.Lead, awaited, p.hindrance(f))
}

func (p *pass) fail(reason, message string) summary {
	p.Status.Failure = &rules.RolloutFailure{Reason: reason, Message: message}
	p.Status.Failures++
	if p.Spec.OnFailure == rules.AbortOnFailure && reason != reasonCompeting {
		p.Status.Aborting = true
		return p.aborting("")
	}
	return p.failed()
}

func (p *pass) failed() summary {
	return summary{phase: rules.PhasePaused, stalled: true, reason: p.Status.Failure.Reason, message: p.atStep(p.Status.Failure.Message + "; resume or abort")}
}

// retry gives each unit in flight a new deadline, and starts the analysis afresh.
func (p *pass) retry() {
	p.Status.Failure, p.Status.Analysis = nil, nil
	for i := range p.Status.InFlight {
		p.Status.InFlight[i].Since = p.now
	}
}

func (p *pass) progressing(reason, format string, args ...any) summary {
	return summary{phase: rules.PhaseProgressing, reason: reason, message: p.atStep(fmt.Sprintf(format, args...))}
}

func (p *pass) atStep(text string) string {
	return fmt.Sprintf("Step %d of %d: %s", p.Status.Step, len(p.Spec.Steps), text)
}

func (p *pass) maxInFlight() int { return int(cmp.Or(p.Spec.MaxInFlight, defaultMaxInFlight)) }

func duration(set *metav1.Duration, otherwise time.Duration) time.Duration {
	if set == nil {
		return otherwise
	}
	return set.Duration
}

func count[T any](list []T) int32 {
	return int32(len(list))
}
