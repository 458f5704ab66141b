package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/rules"
)

const (
	// confirmationLasts is how long a rollout may act on a confirmation, once it has it.
	confirmationLasts = 3 * time.Second
	// confirmEvery makes a rollout that only waits notice a stuck watch too.
	confirmEvery = 30 * time.Second

	reasonHealthUnknown = "HealthUnknown"
)

// Confirmation is the outcome of comparing the controller's copy of the roots with a live read.
type Confirmation struct {
	// Began is the time up to which the copy was found to be complete, unless there is an Err.
	Began, Ended time.Time
	Err          error
}

// unknown says why the health of moved units cannot be known at present, if it cannot.
func (p *pass) unknown() string {
	switch outdated := p.Fleet.Operators[p.Spec.To].Outdated; {
	case p.Fleet.Stale != nil:
		return fmt.Sprintf("the controller cannot refresh the units' health: %v", p.Fleet.Stale)
	case p.Confirmation.Err != nil:
		return fmt.Sprintf("the controller cannot refresh the units' health: %v", p.Confirmation.Err)
	case outdated != "":
		return fmt.Sprintf("the proxy of %s in %s is too old to tell whether its operator is alive: upgrade that proxy", p.Spec.To, outdated)
	}
	return ""
}

// restartDeadlines keeps a time in which nothing could be known from counting against the new version.
func (p *pass) restartDeadlines() {
	if ready := meta.FindStatusCondition(p.Status.Conditions, rules.ConditionReady); ready != nil && ready.Reason == reasonHealthUnknown {
		for i := range p.Status.InFlight {
			p.Status.InFlight[i].Since = p.now
		}
	}
}

// confirmedWithin says whether the roots have lately been confirmed, and otherwise asks for that.
func (p *pass) confirmedWithin(age time.Duration) bool {
	confirmed := p.Confirmation.Err == nil && p.now.Sub(p.Confirmation.Ended) <= age
	p.confirm = p.confirm || !confirmed
	return confirmed
}

// mayAct says whether the fleet is fresh enough to move a unit, pass a gate or fail on.
func (p *pass) mayAct() bool { return p.confirmedWithin(confirmationLasts) }

func (p *pass) confirming() summary {
	return p.progressing("Confirming", "reading the units' health afresh")
}

// knownUntil says whether both the operator of To and the roots have been heard of since a time. A wait ends
// by this and not by the clock, since a dead proxy's last report and a stuck watch's last status stay as they were.
func (p *pass) knownUntil(end time.Time) bool {
	if p.now.Time.Before(end) || p.hasUnits() && p.Fleet.Operators[p.Spec.To].Heard.Before(end) {
		return false
	}
	known := p.Confirmation.Err == nil && !p.Confirmation.Began.Before(end)
	p.confirm = p.confirm || !known
	return known
}

// hasUnits says whether To has any unit of the rollout.
func (p *pass) hasUnits() bool {
	return slices.ContainsFunc(p.members, func(m *member) bool { return m.taken && m.Shard == p.Spec.To })
}

// noteRestart records the runs of To's operator, and says whether one of them is new.
func (p *pass) noteRestart() bool {
	runs, before := p.Fleet.Operators[p.Spec.To].Runs, p.Status.Operator
	if !slices.ContainsFunc(runs, func(run string) bool { return before == nil || !slices.Contains(before.Runs, run) }) {
		return false
	}
	p.Status.Operator = &rules.RolloutOperator{Runs: runs, Since: p.now}
	if before != nil {
		p.Status.Operator.Restarts = before.Restarts
		if p.hasUnits() {
			p.Status.Operator.Restarts++
		}
	}
	return true
}

// restartedSince says whether To's operator has been seen to restart at or after a time.
func (p *pass) restartedSince(since time.Time) bool {
	operator := p.Status.Operator
	return operator != nil && operator.Restarts > 0 && !operator.Since.Time.Before(since)
}

// hindrance tells what the operator has to do with the wait for a unit. It is empty, or starts with a separator.
func (p *pass) hindrance(f *flight) (text string) {
	if f.member.Shard == p.Spec.To && f.member.Unattended != "" {
		text = ": " + f.member.Unattended
	}
	if p.restartedSince(f.Since.Time) {
		text += fmt.Sprintf("; the operator of %s has had %s, and restarts count towards progressDeadline", p.Spec.To, plural(int(p.Status.Operator.Restarts), "restart"))
	}
	return text
}
