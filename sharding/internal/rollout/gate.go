package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/rules"
)

const (
	defaultRetries  = 3
	defaultInterval = 10 * time.Second
)

// AttemptID identifies one attempt at an analysis. It includes the step, the number of failures, spec.attempt and the time
// of the last attempt, so that a verdict counts once, and only for the gate that asked for it.
type AttemptID struct {
	Analysis                       string
	step, failures, rolloutAttempt int32
	after                          int64
}

// gate is called when all units of the current step have moved. It passes the step, or says what the step is waiting for.
func (p *planner) gate() summary {
	if blocking := p.blockingFlight(); blocking != nil {
		return p.unhealthy(blocking)
	}
	manual := p.Status.ValidationMode == rules.ValidationManual
	if soak := duration(p.Spec.Steps[p.Status.Step-1].Soak, 0); soak > 0 && !manual {
		began, detail := p.Status.GateReached.Time, ""
		if operator := p.Status.Operator; operator != nil && operator.Since.After(began) {
			began, detail = operator.Since.Time, fmt.Sprintf(", counted from the latest start of the operator of %s", p.Spec.To)
		}
		if !p.observedUntil(began.Add(soak)) {
			return p.progressing("Soaking", "soaking until %s%s", began.Add(soak).UTC().Format(time.RFC3339), detail)
		}
	}

	if slices.ContainsFunc(p.Spec.Analysis, func(a rules.Analysis) bool { return p.result(a.Name).Outcome != rules.AnalysisPassed }) {
		return p.analyse()
	}
	switch {
	case manual && !p.finalStep() && p.Spec.Promote != p.Status.Step:
		return summary{phase: rules.PhaseAwaitingPromotion, reason: "AwaitingPromotion", message: p.atStep("awaiting promotion")}
	case !p.rootsAreFresh():
		return p.confirming()
	case p.finalStep():
		return p.completed()
	}
	p.Status.Step++
	p.Status.GateReached = nil
	return p.progressing("Moving", "moving units from %s to %s", p.Spec.From, p.Spec.To)
}

func (p *planner) completed() summary {
	return summary{phase: rules.PhaseCompleted, reason: "Completed", message: fmt.Sprintf("Moved from %s to %s%s", p.Spec.From, p.Spec.To, p.aside.note())}
}

// result returns the state of an analysis in the current step. Its Outcome is empty before the first attempt.
func (p *planner) result(name string) rules.AnalysisResult {
	for _, result := range p.Status.Analysis {
		if result.Name == name && result.Step == p.Status.Step {
			return result
		}
	}
	return rules.AnalysisResult{Name: name, Step: p.Status.Step}
}

// analyse records the verdicts that have come in, and asks for the attempts that are due.
func (p *planner) analyse() summary {
	var results []rules.AnalysisResult
	var failure string
	for _, check := range p.Spec.Analysis {
		result := p.attempt(check)
		if result.Outcome != "" {
			results = append(results, result)
		}
		if result.Outcome == rules.AnalysisFailed {
			failure = cmp.Or(failure, fmt.Sprintf("analysis %s failed: %s", check.Name, result.Message))
		}
	}
	p.Status.Analysis = results
	if failure != "" {
		p.due = nil
		return p.fail(reasonAnalysis, failure)
	}
	return p.progressing("Analysing", "analysing")
}

func (p *planner) attempt(check rules.Analysis) rules.AnalysisResult {
	result := p.result(check.Name)
	if result.Outcome == rules.AnalysisPassed || result.Outcome == rules.AnalysisFailed {
		return result
	}
	turn := AttemptID{Analysis: check.Name, step: p.Status.Step, failures: p.Status.Failures, rolloutAttempt: p.Status.Attempt, after: result.Time.UnixMicro()}
	verdict, ended := p.Verdicts[turn]
	if !ended {
		if result.Outcome == "" || p.now.Sub(result.Time.Time) >= duration(check.Interval, defaultInterval) {
			p.due = append(p.due, turn)
		}
		return result
	}
	result.Outcome, result.Message, result.Execution, result.Time = verdict.Outcome, verdict.Message, verdict.Execution, p.now
	if verdict.Outcome == rules.AnalysisError {
		if result.Errors++; result.Errors > ptr.Deref(check.Retries, defaultRetries) {
			result.Outcome, result.Execution = rules.AnalysisFailed, nil
			result.Message = fmt.Sprintf("no verdict in %s: %s", plural(int(result.Errors), "attempt"), verdict.Message)
		}
	}
	return result
}
