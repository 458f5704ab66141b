package rollout

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// abort returns the units, the unhealthy ones first. A unit gives up its place in flight as soon as
// From may write it: what To broke may never heal, and must not keep the others waiting.
func (p *pass) abort() summary {
	p.survey()
	byRoot, returning := p.members.finder(), map[*member]bool{}
	for _, listed := range p.Status.InFlight {
		m := byRoot[listed.Lead]
		switch {
		case m == nil || m.taken || returning[m]:
		case listed.State != rules.FlightReturning: // Its move may begin before the abort is stored.
			returning[m] = true
			p.flights = append(p.flights, p.newFlight(m, rules.FlightReturning))
		case !p.back(m):
			returning[m] = true
			listed.Lead = m.Lead
			p.flights = append(p.flights, flight{UnitInFlight: listed, member: m})
		}
	}

	var passedOver []rules.UnitPassedOver
	var first, then scope
	for _, m := range p.members {
		obstacle := m.cannotGo(p.Spec.From)
		switch {
		case returning[m]:
		case !m.taken:
			// Its move had begun, and is being called off. Leaving it out would let the abort end too soon.
			if !p.Status.Phase.Final() && (m.Moving || m.Shard == p.Spec.To) && len(p.flights) < p.maxInFlight() {
				p.flights = append(p.flights, p.newFlight(m, rules.FlightReturning))
			}
		case obstacle != nil:
			passedOver = append(passedOver, *obstacle)
		case m.Healthy:
			then = append(then, m)
		default:
			first = append(first, m)
		}
	}
	for _, m := range slices.Concat(first, then) {
		if len(p.flights) < p.maxInFlight() {
			p.flights = append(p.flights, p.newFlight(m, rules.FlightReturning))
		}
	}
	p.record(passedOver)
	for _, m := range p.members {
		// Only a refusal of its version is a reason to leave a unit behind. A doubt may be over in a moment.
		if obstacle := m.cannotGo(p.Spec.From); (m.taken || returning[m] && m.Doubt == nil) && obstacle != nil && obstacle.Reason != reasonNotAccepted {
			return p.aborting(fmt.Sprintf("; waiting for %s: %s", m.Lead, obstacle.Message))
		}
	}
	if len(p.flights) > 0 {
		return p.aborting("")
	}
	return p.aborted(len(passedOver))
}

// staying returns the units that an aborted rollout keeps in To.
func (p *pass) staying() (passedOver []rules.UnitPassedOver) {
	for _, m := range p.members {
		if obstacle := m.cannotGo(p.Spec.From); m.taken && obstacle != nil {
			passedOver = append(passedOver, *obstacle)
		}
	}
	return passedOver
}

func (p *pass) back(m *member) bool { return m.Shard != p.Spec.To && m.writableIn(m.Shard) }

func (p *pass) abortCause() string {
	if failure := p.Status.Failure; failure != nil {
		return "because " + failure.Message
	}
	return "by spec.abort"
}

func (p *pass) aborting(detail string) summary {
	message := fmt.Sprintf("Returning units to %s, %s%s", p.Spec.From, p.abortCause(), detail)
	return summary{phase: rules.PhaseProgressing, reason: "Aborting", message: message}
}

func (p *pass) aborted(staying int) summary {
	message := "Aborted " + p.abortCause()
	if staying > 0 {
		message += fmt.Sprintf("; %s keeps %s that %s cannot take back", p.Spec.To, plural(staying, "unit"), p.Spec.From)
	}
	return summary{phase: rules.PhaseAborted, stalled: true, reason: "Aborted", message: message}
}

// retire ends a finished rollout's force for good, so that it cannot override a later use of its shards' names.
func (p *pass) retire() {
	switch {
	case p.Status.Retired:
	case p.Status.Sequence == 0:
		p.Status.Retired = true
	case p.Fleet == nil:
	case !NewChain(p.Rollouts).before(p.ShardRollout).canGive(p.Fleet.Policy.Spec, p.Spec.From):
		p.Status.Retired = true
	case p.Status.Phase == rules.PhaseAborted:
		p.returnLeftovers()
		p.Status.Retired = len(p.flights) == 0 && !slices.ContainsFunc(p.members, func(m *member) bool { return m.taken })
	default:
		p.survey()
		p.recordApart()
	}
	if p.Status.Retired {
		p.Status.KeptApart = nil
	}
}

// returnLeftovers paces the return of the units that an abort left behind, once From accepts them.
// They stay while a later rollout is in force, which would find them in From and take them again.
func (p *pass) returnLeftovers() {
	superseded := slices.ContainsFunc(NewChain(p.Rollouts).hops, func(h *hop) bool { return startOrder(h.ShardRollout, p.ShardRollout) > 0 })
	if !superseded {
		p.abort()
		return
	}
	p.survey()
	p.record(p.staying())
}
