package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// flight is an entry of status.inFlight, together with its unit. Its state changes as follows. Starting is for a unit that was
// created in To.
//
//	Moving -> Verifying -> (unlisted) <-> Relapsed
//	Starting ------------> (unlisted)
type flight struct {
	rules.UnitInFlight
	candidate *candidate
}

func (p *planner) newFlight(c *candidate, state rules.FlightState) flight {
	return flight{UnitInFlight: rules.UnitInFlight{Lead: c.Lead, State: state, Since: p.now}, candidate: c}
}

// waitsWhileBusy says whether the unit turned busy after it was listed, and before its move began.
func (f flight) waitsWhileBusy() bool {
	return f.State == rules.FlightMoving && f.candidate.Busy != "" && f.candidate.Shard != f.candidate.Proposed.Shard
}

// writableIn says whether a shard has the unit, and may write it.
func (c *candidate) writableIn(shard string) bool { return c.Shard == shard && !c.Moving && c.MayWrite }

// healthyInTarget reports whether the unit is healthy under To. To's operator must be at work on it, because otherwise a green
// status may be the one that From's operator left.
func (p *planner) healthyInTarget(c *candidate) bool {
	return c.writableIn(p.Spec.To) && c.Unattended == "" && c.Healthy
}

// track updates the entries of status.inFlight. It also lists any other unit of To that is not healthy, or whose operator has
// restarted. While health is not known, no unit enters or leaves the list.
func (p *planner) track(known bool) {
	restarted := known && p.recordRestart()
	if known {
		p.restartDeadlines()
	}
	byRoot, seen := p.candidates.byRoot(), map[*candidate]bool{}
	for _, listed := range p.Status.InFlight {
		c := byRoot[listed.Lead]
		if c == nil || !c.taken || seen[c] {
			continue
		}
		seen[c] = true
		f := flight{UnitInFlight: listed, candidate: c}
		f.Lead = c.Lead
		if restarted || !known {
			f.HealthySince = nil
		}
		if !known || !p.updateFlight(&f) {
			p.flights = append(p.flights, f)
		}
	}
	if !known {
		return
	}
	// Each state has its own room in the list, so starting units cannot crowd out the relapsed ones that stop further moves.
	for _, state := range []rules.FlightState{rules.FlightRelapsed, rules.FlightStarting} {
		room := maxListed
		for _, f := range p.flights {
			if f.State == state {
				room--
			}
		}
		for _, c := range p.candidates {
			if room > 0 && c.taken && !seen[c] && p.stateToList(c, restarted) == state {
				room--
				p.flights = append(p.flights, p.newFlight(c, state))
			}
		}
	}
}

// stateToList returns the state in which an unlisted unit of To must be listed, or "" if it need not be.
func (p *planner) stateToList(c *candidate, restarted bool) rules.FlightState {
	switch healthy := p.healthyInTarget(c); {
	case healthy && !restarted:
		return ""
	case !healthy && p.isStarting(c):
		return rules.FlightStarting
	}
	return rules.FlightRelapsed
}

// isStarting reports whether the unit was created in To less than progressDeadline ago. It is normal for such a unit to be
// unhealthy.
func (p *planner) isStarting(c *candidate) bool {
	createdInTarget := c.New || strings.HasSuffix(p.compiled.markOn(c.judgedUnit), newUnitSuffix)
	return createdInTarget && p.now.Sub(c.Created) < p.progressDeadline()
}

// updateFlight brings an entry up to date, and reports whether its unit can leave status.inFlight.
func (p *planner) updateFlight(f *flight) bool {
	if f.State == rules.FlightMoving && f.candidate.writableIn(p.Spec.To) {
		f.State, f.Since = rules.FlightVerifying, p.now
	}
	// To has no part in this wait, so it must not use up the deadline. The time is not renewed on each call, which would be a write.
	if f.waitsWhileBusy() && p.now.Sub(f.Since.Time) > p.progressDeadline()/4 {
		f.Since = p.now
	}
	if !p.healthyInTarget(f.candidate) {
		f.HealthySince = nil
		return false
	}
	if f.HealthySince == nil || f.candidate.HealthChanged.Truncate(time.Microsecond).After(f.HealthySince.Time) {
		f.HealthySince = new(metav1.NewMicroTime(p.now.Time))
	}
	return f.State == rules.FlightStarting || p.observedUntil(f.HealthySince.Add(duration(p.Spec.MinHealthy, defaultMinHealthy)))
}

// blockingFlight returns a moved unit whose bad health stops further moves, or nil.
func (p *planner) blockingFlight() *flight {
	i := slices.IndexFunc(p.flights, func(f flight) bool {
		return f.State == rules.FlightRelapsed || (f.State == rules.FlightVerifying && !p.healthyInTarget(f.candidate))
	})
	if i < 0 {
		return nil
	}
	return &p.flights[i]
}

// awaitsBatch says whether further moves wait for the listed ones to end. They do under `handover: Restart`, where units
// that leave one by one would each cost From's operator a restart.
func (p *planner) awaitsBatch() bool {
	return p.Fleet.Policy.Operator.Handover == rules.HandoverRestart &&
		slices.ContainsFunc(p.flights, func(f flight) bool { return f.State != rules.FlightStarting && !f.waitsWhileBusy() })
}

// ProgressDeadline returns spec.progressDeadline, or its default.
func ProgressDeadline(spec *rules.ShardRolloutSpec) time.Duration {
	return duration(spec.ProgressDeadline, defaultProgressDeadline)
}

func (p *planner) progressDeadline() time.Duration { return ProgressDeadline(&p.Spec) }

// missedDeadline describes a unit that has missed progressDeadline, or returns "". A unit that is healthy now may still
// complete minHealthy. That does not hold if the operator has restarted since the deadline, because under an operator that
// keeps restarting quickly a unit always looks healthy.
func (p *planner) missedDeadline() string {
	for _, f := range p.flights {
		switch deadline := f.Since.Add(p.progressDeadline()); {
		case p.now.Time.Before(deadline), p.healthyInTarget(f.candidate) && !p.restartedSince(deadline):
		case f.candidate.writableIn(p.Spec.To):
			return fmt.Sprintf("%s was not healthy in %s within %s%s", f.Lead, p.Spec.To, p.progressDeadline(), p.operatorNote(&f))
		default:
			return fmt.Sprintf("%s could not write %s within %s%s", p.Spec.To, f.Lead, p.progressDeadline(), p.operatorNote(&f))
		}
	}
	return ""
}

// recordUnits writes the lists and the counts of units into the status.
func (p *planner) recordUnits(passedOver []rules.UnitPassedOver) {
	units := rules.RolloutUnits{Total: count(p.candidates) + count(p.aside), InFlight: count(p.flights), PassedOver: count(passedOver) + count(p.aside)}
	counted := map[rules.RootReference]bool{}
	p.Status.InFlight = nil
	for _, f := range p.flights {
		p.Status.InFlight = append(p.Status.InFlight, f.UnitInFlight)
		counted[f.Lead] = true
	}
	for _, unit := range passedOver {
		counted[unit.Lead] = true
	}
	for _, c := range p.candidates {
		switch {
		case counted[c.Lead]:
		case c.taken:
			units.Moved++
		default:
			units.Pending++
		}
	}
	p.Status.Units, p.Status.PassedOver = units, slices.Concat(passedOver[:min(len(passedOver), maxListed)], p.aside[:min(len(p.aside), maxListed)].named())
	p.recordApart()
}

func (p *planner) recordApart() {
	p.Status.KeptApart = nil
	for _, c := range p.candidates {
		if c.Apart != nil && len(p.Status.KeptApart) < maxListed {
			p.Status.KeptApart = append(p.Status.KeptApart, rules.UnitKeptApart{Lead: c.Lead, From: *c.Apart})
		}
	}
}
