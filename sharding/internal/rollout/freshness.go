package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/rules"
)

const (
	// confirmationLasts is how long after a Confirmation the rollout may act on the health that it confirmed.
	confirmationLasts = 3 * time.Second
	// confirmEvery is how often a rollout that is only waiting asks for a Confirmation, so that it too notices a stuck watch.
	confirmEvery = 30 * time.Second

	reasonHealthUnknown = "HealthUnknown"
)

// Confirmation is the outcome of comparing the controller's copy of the roots with a live read.
type Confirmation struct {
	// If Err is nil, the controller's copy has every change that was made before Began.
	Began, Ended time.Time
	Err          error
}

// healthUnknown says why the health of moved units cannot be known at the moment. It returns "" if it can.
func (p *planner) healthUnknown() string {
	switch outdated := p.Fleet.Operators[p.Spec.To].Outdated; {
	case p.Fleet.Stale != nil:
		return fmt.Sprintf("the controller cannot refresh the units' health: %v", p.Fleet.Stale)
	case p.Confirmation.Err != nil:
		return fmt.Sprintf("the controller cannot refresh the units' health: %v", p.Confirmation.Err)
	case p.unread:
		return "the controller is reading the roots again, for the expressions of this rollout"
	case outdated != "":
		return fmt.Sprintf("the proxy of %s in %s is too old to tell whether its operator is alive: upgrade that proxy", p.Spec.To, outdated)
	// A version whose deletes are refused without being counted leaves its units healthy, and would pass every gate.
	case p.Fleet.Operators[p.Spec.To].BreakerUnknown != "":
		return fmt.Sprintf("the breaker of %s cannot be relied on, because %s", p.Spec.To, p.Fleet.Operators[p.Spec.To].BreakerUnknown)
	}
	return ""
}

// restartDeadlines starts each unit's progressDeadline again after a time in which health was unknown. That time says nothing
// about the new version, so it must not count against it.
func (p *planner) restartDeadlines() {
	if ready := meta.FindStatusCondition(p.Status.Conditions, rules.ConditionReady); ready != nil && ready.Reason == reasonHealthUnknown {
		for i := range p.Status.InFlight {
			p.Status.InFlight[i].Since = p.now
		}
	}
}

// confirmedWithin reports whether a Confirmation succeeded within the given time. If not, it asks for one.
func (p *planner) confirmedWithin(age time.Duration) bool {
	confirmed := p.Confirmation.Err == nil && p.now.Sub(p.Confirmation.Ended) <= age
	p.confirm = p.confirm || !confirmed
	return confirmed
}

// rootsAreFresh reports whether the roots were confirmed recently enough to move a unit, pass a gate or fail the rollout.
func (p *planner) rootsAreFresh() bool { return p.confirmedWithin(confirmationLasts) }

func (p *planner) confirming() summary {
	return p.progressing("Confirming", "reading the units' health afresh")
}

// observedUntil reports whether both To's operator and the roots have been observed up to the given time. Waits end by this and
// not by the clock alone, because a dead proxy's last report and a stuck watch's last status would look healthy for ever.
func (p *planner) observedUntil(end time.Time) bool {
	if p.now.Time.Before(end) || p.targetHasUnits() && p.Fleet.Operators[p.Spec.To].Heard.Before(end) {
		return false
	}
	known := p.Confirmation.Err == nil && !p.Confirmation.Began.Before(end)
	p.confirm = p.confirm || !known
	return known
}

// targetHasUnits reports whether any unit of the rollout has arrived in To.
func (p *planner) targetHasUnits() bool {
	return slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.taken && c.Shard == p.Spec.To })
}

// recordRestart stores the current runs of To's operator in the status, and reports whether one of them is new.
func (p *planner) recordRestart() bool {
	runs, before := p.Fleet.Operators[p.Spec.To].Runs, p.Status.Operator
	if !slices.ContainsFunc(runs, func(run string) bool { return before == nil || !slices.Contains(before.Runs, run) }) {
		return false
	}
	p.Status.Operator = &rules.RolloutOperator{Runs: runs, Since: p.now}
	if before != nil {
		p.Status.Operator.Restarts = before.Restarts
		if p.targetHasUnits() {
			p.Status.Operator.Restarts++
		}
	}
	return true
}

// restartedSince says whether To's operator has been seen to restart at or after a time.
func (p *planner) restartedSince(since time.Time) bool {
	operator := p.Status.Operator
	return operator != nil && operator.Restarts > 0 && !operator.Since.Time.Before(since)
}

// operatorNote returns text to append to a message about a unit, if To's operator is absent or has restarted. The text starts
// with its own separator.
func (p *planner) operatorNote(f *flight) (text string) {
	if f.candidate.Shard == p.Spec.To && f.candidate.Unattended != "" {
		text = ": " + f.candidate.Unattended
	}
	if p.restartedSince(f.Since.Time) {
		text += fmt.Sprintf("; the operator of %s has had %s, and restarts count towards progressDeadline", p.Spec.To, plural(int(p.Status.Operator.Restarts), "restart"))
	}
	return text
}
