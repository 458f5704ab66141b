package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// abort returns the moved units to From, the unhealthy ones first. A unit leaves status.inFlight as soon as From may write it,
// healthy or not. What To broke may never heal, and must not keep the other units waiting.
func (p *planner) abort() summary {
	p.findCandidates()
	byRoot, returning := p.candidates.byRoot(), map[*candidate]bool{}
	for _, listed := range p.Status.InFlight {
		c := byRoot[listed.Lead]
		switch {
		case c == nil || c.taken || returning[c]:
		// The unit was listed before the abort, so its move to To may already have begun.
		case listed.State != rules.FlightReturning:
			returning[c] = true
			p.flights = append(p.flights, p.newFlight(c, rules.FlightReturning))
		// The unit has turned busy before its handover began. It gives up its place, so that the others can return meanwhile.
		case c.Shard == p.Spec.To && c.Busy != "" && c.Awaited != "":
			c.taken = true
		case !p.hasReturned(c):
			returning[c] = true
			listed.Lead = c.Lead
			p.flights = append(p.flights, flight{UnitInFlight: listed, candidate: c})
		}
	}

	var passedOver []rules.UnitPassedOver
	var first, then candidateList
	for _, c := range p.candidates {
		obstacle := c.cannotGo(p.Spec.From)
		switch {
		case returning[c]:
		case !c.taken:
			// The unit's move to To had begun and is being called off. Unless it is listed, the abort would end before it is
			// back.
			if !p.Status.Phase.Final() && (c.Moving || c.Shard == p.Spec.To) && len(p.flights) < p.maxInFlight() {
				p.flights = append(p.flights, p.newFlight(c, rules.FlightReturning))
			}
		case obstacle != nil:
			passedOver = append(passedOver, *obstacle)
		case c.Healthy:
			then = append(then, c)
		default:
			first = append(first, c)
		}
	}
	for _, c := range slices.Concat(first, then) {
		if len(p.flights) < p.maxInFlight() {
			p.flights = append(p.flights, p.newFlight(c, rules.FlightReturning))
		}
	}
	p.recordUnits(passedOver)
	for _, c := range p.candidates {
		// A unit is left behind only if From does not accept its version. Any other obstacle may clear, so the abort waits.
		if obstacle := c.cannotGo(p.Spec.From); (c.taken || returning[c] && c.Doubt == nil) && obstacle != nil && obstacle.Reason != reasonNotAccepted {
			return p.aborting(fmt.Sprintf("; waiting for %s: %s", c.Lead, obstacle.Message))
		}
	}
	if len(p.flights) > 0 {
		return p.aborting("")
	}
	return p.aborted(len(passedOver))
}

// leftBehind returns the units that stay in To after an abort, because From cannot take them.
func (p *planner) leftBehind() (passedOver []rules.UnitPassedOver) {
	for _, c := range p.candidates {
		if obstacle := c.cannotGo(p.Spec.From); c.taken && obstacle != nil {
			passedOver = append(passedOver, *obstacle)
		}
	}
	return passedOver
}

func (p *planner) hasReturned(c *candidate) bool {
	return c.Shard != p.Spec.To && c.writableIn(c.Shard)
}

func (p *planner) abortCause() string {
	if failure := p.Status.Failure; failure != nil {
		return "because " + failure.Message
	}
	return "by spec.abort"
}

func (p *planner) aborting(detail string) summary {
	message := fmt.Sprintf("Returning units to %s, %s%s", p.Spec.From, p.abortCause(), detail)
	return summary{phase: rules.PhaseProgressing, reason: "Aborting", message: message}
}

func (p *planner) aborted(staying int) summary {
	message := "Aborted " + p.abortCause()
	if staying > 0 {
		message += fmt.Sprintf("; %s keeps %s that %s cannot take back", p.Spec.To, plural(staying, "unit"), p.Spec.From)
	}
	if kept := slices.DeleteFunc(slices.Clone(p.aside), func(c *candidate) bool { return c.Shard != p.Spec.To }); len(kept) > 0 {
		message += kept.note()
	}
	return summary{phase: rules.PhaseAborted, stalled: true, reason: "Aborted", message: message}
}

// retire sets status.retired once a finished rollout no longer decides any unit's shard. From then on it does not override
// the rules, so the names of its shards can be reused.
func (p *planner) retire() {
	switch {
	case p.Status.Retired:
	case p.Status.Sequence == 0:
		p.Status.Retired = true
	case p.Fleet == nil:
	case !NewChain(p.Rollouts).before(p.ShardRollout).canGive(p.Fleet.Policy.Spec, p.Spec.From):
		p.Status.Retired = true
	case p.Status.Phase == rules.PhaseAborted:
		p.returnLeftovers()
		p.Status.Retired = len(p.flights) == 0 && !slices.ContainsFunc(slices.Concat(p.candidates, p.aside), func(c *candidate) bool { return c.taken })
	default:
		p.findCandidates()
		p.recordApart()
		p.recordLeftOut()
	}
	if p.Status.Retired {
		p.Status.KeptApart = nil
	}
}

// returnLeftovers returns the units that an abort left behind, maxInFlight at a time, once From accepts them. They stay in To
// while a later rollout is in force, because that rollout would find them in From and move them again.
func (p *planner) returnLeftovers() {
	if p.successor() == nil {
		p.abort()
		return
	}
	p.findCandidates()
	p.recordUnits(p.leftBehind())
}
