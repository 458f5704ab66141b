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
	// maxListed is the most entries in each list of the status that maxInFlight does not limit.
	maxListed = 20
)

// The reasons of failures.
const (
	reasonBreaker   = "BreakerTripped"
	reasonDeadline  = "ProgressDeadlineExceeded"
	reasonAnalysis  = "AnalysisFailed"
	reasonCompeting = "Competing"
	reasonRestored  = "Restored"
)

// State is everything that a rollout's next status depends on, besides the rollout itself and the time.
type State struct {
	// Fleet is nil if the ShardRules is missing, or if its units cannot be judged at the moment.
	Fleet *units.Snapshot
	// RulesMissing says that the ShardRules does not exist.
	RulesMissing bool
	// Rollouts are all the rollouts of the same ShardRules, this one included.
	Rollouts []rules.ShardRollout
	// DefaultMode applies to a rollout that sets no validationMode.
	DefaultMode rules.ValidationMode
	// Verdicts holds the results of the analysis attempts that have ended.
	Verdicts map[AttemptID]analysis.Verdict
	// Confirmation is the latest check of the roots that ended before the Fleet snapshot was taken.
	Confirmation Confirmation
}

// Next is the result of Advance: the status to store, and what the caller must do before the rollout can go on.
type Next struct {
	Status rules.ShardRolloutStatus
	// Due lists the analysis attempts that the caller should run.
	Due []AttemptID
	// Moved has the leads of the units that the rollout has in To, for those attempts. It is empty if none is due.
	Moved []rules.RootReference
	// Confirm asks the caller for a new Confirmation.
	Confirm bool
}

// Advance computes a rollout's next status. It changes neither argument. A rollout goes through these states:
//
//	refused <-> moving -> soaking -> analysing -> awaiting promotion -> next step, or Completed
//	               \______________________\_____> failed -> resumed, or aborting -> Aborted
//
// A new attempt leads from any of these but Completed back to moving, at step 1.
func Advance(rollout *rules.ShardRollout, state State, now time.Time) Next {
	state.Rollouts = recoverAll(state.Rollouts)
	p := &planner{State: state, ShardRollout: Recover(rollout).DeepCopy(), now: metav1.NewMicroTime(now.Truncate(time.Microsecond))}
	// A controller of an earlier release drops status.attempt, so spec.attempt can seem to be raised when nothing was edited.
	edited := p.Status.ObservedGeneration != p.Generation
	p.Status.ObservedGeneration = p.Generation
	if !p.startAgain(edited) && !p.Status.Phase.Final() && !p.Status.Retired {
		p.Status.ValidationMode = cmp.Or(p.Spec.ValidationMode, state.DefaultMode, rules.ValidationAuto)
		p.report(p.run())
		// An attempt that has waited for an abort starts now, so that nobody who follows the rollout sees it end.
		p.startAgain(true)
	}
	if p.Status.Phase.Final() {
		p.retire()
	}
	if p.DeletionTimestamp != nil {
		p.retireIfUnneeded()
	}
	p.reportInForce()
	next := Next{Status: p.Status, Due: p.due, Confirm: p.confirm}
	if len(p.due) > 0 {
		next.Moved = p.candidates.arrivedIn(p.Spec.To)
	}
	return next
}

// planner holds the working state of one call of Advance. It edits its own copy of the rollout.
type planner struct {
	State
	*rules.ShardRollout
	now metav1.MicroTime

	compiled   *compiledRollout
	candidates candidateList
	// aside has the units that would be candidates, were they not skipped or pinned.
	aside   candidateList
	flights []flight
	due     []AttemptID
	confirm bool
	// unread means that some roots have yet to be read for an expression of the rollout.
	unread bool
}

func (p *planner) run() summary {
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
		// No operator may be able to write now, as when the default shard changes, so this time does not count as healthy.
		for i := range p.Status.InFlight {
			p.Status.InFlight[i].HealthySince = nil
		}
		if stop, isStopped := p.stopped(); isStopped && !p.Status.Aborting {
			return stop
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
		p.Status.Sequence = p.nextSequence()
		if lostProgress(p.ShardRollout) {
			p.Status.Failure = &rules.RolloutFailure{Reason: reasonRestored, Message: "it was restored with no record of its progress, so it would start from step 1"}
			// If spec.retry is set, it answered a failure from before the restore, and must not clear this one.
			p.Status.Failures = max(p.Status.Failures, p.Spec.Retry) + 1
		}
	}
	if step := min(max(p.Status.Step, 1), count(p.Spec.Steps)); step != p.Status.Step {
		p.Status.Step, p.Status.GateReached = step, nil
	}
	p.findCandidates()
	unknown := p.healthUnknown()
	p.track(unknown == "")
	remaining := p.candidates.selectUnits(p.compiled.steps, int(p.Status.Step), p.Spec.To)
	result := p.progress(remaining, unknown)
	p.recordUnits(remaining.passedOver)
	return result
}

// refusal says why the rollout may not run, if it may not. An invalid spec is accepted as soon as it is corrected. But a
// rollout that competes with another fails, and stays failed until a person resumes it. Otherwise a forgotten rollout would
// start by itself when the other one ends.
func (p *planner) refusal() (summary, bool) {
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

func (p *planner) findCandidates() {
	p.compiled = compileRollout(p.ShardRollout)
	// This comes first, because the roots are being read meanwhile, and a match that has failed for lack of that must not count.
	p.unread = !p.compiled.steps.canJudge(p.Fleet)
	p.candidates, p.aside = findCandidates(NewChain(p.Rollouts).before(p.ShardRollout), p.compiled, p.Fleet).setAside()
}

// stopped reports whether the rollout is being deleted, has failed or is paused. In those states it moves nothing.
func (p *planner) stopped() (summary, bool) {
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

func (p *planner) progress(remaining stepWork, unknown string) summary {
	// This comes before a pause, because onFailure may have to take the units from a version that destroys. It also fails a
	// rollout again that is resumed or retried too early, so that a reset alone starts nothing.
	if trip := p.Fleet.Operators[p.Spec.To].Tripped; trip != "" && p.Status.Failure == nil && p.DeletionTimestamp == nil {
		return p.fail(reasonBreaker, fmt.Sprintf("in %s %s: mend the operator, and run `shardgate breaker reset %s --shard %[1]s`", p.Spec.To, trip, p.Spec.ShardRules))
	}
	if stop, isStopped := p.stopped(); isStopped {
		return stop
	}
	if entry := unknownSkip(p.Spec.Skip, p.Fleet); entry != "" {
		return summary{phase: rules.PhasePaused, stalled: true, reason: "UnknownUnit", message: p.atStep(entry)}
	}
	p.confirmedWithin(confirmEvery)
	if unknown != "" {
		return p.progressing(reasonHealthUnknown, "%s", unknown)
	}
	if late := p.missedDeadline(); late != "" {
		if !p.rootsAreFresh() {
			return p.confirming()
		}
		return p.fail(reasonDeadline, late)
	}
	nothingTried := p.nothingTried()
	// The units that the step had moved are gone, so its gate and its analysis no longer prove anything.
	if nothingTried && p.Status.GateReached != nil {
		p.Status.GateReached, p.Status.Analysis = nil, nil
	}

	// Once a step has reached its gate, it moves no more units. Otherwise a unit that From has just created would be moved, and
	// restarted, at once. The final step is the exception, because no later step would move such a unit.
	if p.Status.GateReached == nil || p.finalStep() {
		unmatched := p.recordMatch()
		p.admit(remaining)
		if waiting, isWaiting := p.waiting(remaining); isWaiting {
			return waiting
		}
		if unmatched != "" {
			return p.emptyStep(unmatched)
		}
	}
	if nothingTried {
		return p.waitForFirstUnit(remaining)
	}
	if p.Status.GateReached == nil {
		p.Status.GateReached = new(p.now)
	}
	return p.gate()
}

func (p *planner) finalStep() bool { return int(p.Status.Step) == len(p.Spec.Steps) }

// admit adds units that are due to status.inFlight, until maxInFlight is reached. That starts their moves.
func (p *planner) admit(remaining stepWork) {
	if p.blockingFlight() != nil || p.awaitsBatch() {
		return
	}
	free, group := p.maxInFlight(), remaining.firstGroup
	for _, f := range p.flights {
		group = min(group, f.candidate.group)
		if f.State != rules.FlightStarting {
			free--
		}
	}
	for _, c := range remaining.due {
		if free <= 0 || c.group > group || !p.rootsAreFresh() {
			return
		}
		free--
		c.taken = true
		p.flights = append(p.flights, p.newFlight(c, rules.FlightMoving))
	}
}

// waiting reports what the step is waiting for, unless all of its units have moved and are healthy.
func (p *planner) waiting(remaining stepWork) (summary, bool) {
	if f := p.blockingFlight(); f != nil {
		return p.unhealthy(f), true
	}
	busy := slices.ContainsFunc(p.flights, func(f flight) bool { return f.State != rules.FlightStarting || p.finalStep() })
	// A unit that is due may only be waiting for a fresh reading of its health, and then the step is not blocked yet.
	canAdmit := len(remaining.due) > 0 && remaining.due[0].group <= remaining.firstGroup
	switch {
	case !busy && !canAdmit && remaining.waitsFor != nil:
		return p.blocked("", remaining.waitsFor), true
	case len(p.flights) > 0 && p.flights[0].waitsWhileBusy():
		return p.progressing(reasonBusy, "waiting for %s: %s", p.flights[0].Lead, p.flights[0].candidate.busy().Message), true
	case busy || len(remaining.due) > 0:
		operatorNote := ""
		if len(p.flights) > 0 && p.flights[0].State == rules.FlightVerifying {
			operatorNote = p.operatorNote(&p.flights[0])
		}
		return p.progressing("Moving", "moving units from %s to %s%s", p.Spec.From, p.Spec.To, operatorNote), true
	}
	return summary{}, false
}

// blocked says that the step waits for a unit that it has passed over. The prefix comes with its own separator.
func (p *planner) blocked(prefix string, unit *rules.UnitPassedOver) summary {
	waiting := p.progressing("Blocked", "%swaiting for %s: %s", prefix, unit.Lead, unit.Message)
	switch unit.Reason {
	case reasonBusy:
		waiting.reason = reasonBusy
	case reasonDestroys: // No wait mends this, so whoever follows the rollout must hear of it.
		waiting.phase, waiting.stalled, waiting.reason = rules.PhasePaused, true, "NotAllowed"
		waiting.message += "; run `shardgate rollout allow` or `shardgate rollout skip` for it"
	}
	return waiting
}

func (p *planner) unhealthy(f *flight) summary {
	awaited := "be healthy in " + p.Spec.To
	if p.healthyInTarget(f.candidate) {
		awaited = "stay healthy in " + p.Spec.To + " for minHealthy"
	}
	return p.progressing("WaitingForHealth", "waiting for %s to %s%s", f.Lead, awaited, p.operatorNote(f))
}

func (p *planner) fail(reason, message string) summary {
	p.Status.Failure = &rules.RolloutFailure{Reason: reason, Message: message}
	p.Status.Failures++
	if p.Spec.OnFailure == rules.AbortOnFailure && reason != reasonCompeting {
		p.Status.Aborting = true
		return p.aborting("")
	}
	return p.failed()
}

func (p *planner) failed() summary {
	return summary{phase: rules.PhasePaused, stalled: true, reason: p.Status.Failure.Reason, message: p.atStep(p.Status.Failure.Message + "; resume or abort")}
}

// retry gives each unit in flight a new deadline, and starts the analysis afresh.
func (p *planner) retry() {
	p.Status.Failure, p.Status.Analysis = nil, nil
	for i := range p.Status.InFlight {
		p.Status.InFlight[i].Since = p.now
	}
}

func (p *planner) progressing(reason, format string, args ...any) summary {
	return summary{phase: rules.PhaseProgressing, reason: reason, message: p.atStep(fmt.Sprintf(format, args...))}
}

func (p *planner) atStep(text string) string {
	return fmt.Sprintf("Step %d of %d: %s", p.Status.Step, len(p.Spec.Steps), text)
}

func (p *planner) maxInFlight() int { return int(cmp.Or(p.Spec.MaxInFlight, defaultMaxInFlight)) }

func duration(set *metav1.Duration, otherwise time.Duration) time.Duration {
	if set == nil {
		return otherwise
	}
	return set.Duration
}

func count[T any](list []T) int32 {
	return int32(len(list))
}
