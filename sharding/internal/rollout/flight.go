package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// flight is an entry of status.inFlight, with its unit.
//
//	Moving -> Verifying -> (unlisted) <-> Relapsed
//	Starting ------------> (unlisted)
type flight struct {
	rules.UnitInFlight
	member *member
}

func (p *pass) newFlight(m *member, state rules.FlightState) flight {
	return flight{UnitInFlight: rules.UnitInFlight{Lead: m.Lead, State: state, Since: p.now}, member: m}
}

// writableIn says whether a shard has the unit, and may write it.
func (m *member) writableIn(shard string) bool { return m.Shard == shard && !m.Moving && m.MayWrite }

// well says whether the unit is healthy under To. Unless To's operator is at work on it, its status may be From's word.
func (p *pass) well(m *member) bool {
	return m.writableIn(p.Spec.To) && m.Unattended == "" && m.Healthy
}

// track follows the listed units, and lists any other unit of To that is not well, or whose operator has restarted.
// While health is not known, no unit leaves the list and none enters it.
func (p *pass) track(known bool) {
	restarted := known && p.noteRestart()
	if known {
		p.restartDeadlines()
	}
	byRoot, seen := p.members.finder(), map[*member]bool{}
	for _, listed := range p.Status.InFlight {
		m := byRoot[listed.Lead]
		if m == nil || !m.taken || seen[m] {
			continue
		}
		seen[m] = true
		f := flight{UnitInFlight: listed, member: m}
		f.Lead = m.Lead
		if restarted || !known {
			f.HealthySince = nil
		}
		if !known || !p.landed(&f) {
			p.flights = append(p.flights, f)
		}
	}
	if !known {
		return
	}
	// Relapses go first, so that new units cannot crowd out what stops the moves.
	for _, state := range []rules.FlightState{rules.FlightRelapsed, rules.FlightStarting} {
		room := maxListed
		for _, f := range p.flights {
			if f.State == state {
				room--
			}
		}
		for _, m := range p.members {
			if room > 0 && m.taken && !seen[m] && p.trouble(m, restarted) == state {
				room--
				p.flights = append(p.flights, p.newFlight(m, state))
			}
		}
	}
}

// trouble returns the state in which an unlisted unit of To must be listed, if any.
func (p *pass) trouble(m *member, restarted bool) rules.FlightState {
	switch well := p.well(m); {
	case well && !restarted:
		return ""
	case !well && p.starting(m):
		return rules.FlightStarting
	}
	return rules.FlightRelapsed
}

// starting says that To is still building the unit, which says nothing against To yet.
func (p *pass) starting(m *member) bool {
	born := m.New || strings.HasSuffix(p.hop.markOn(m.subject), bornSuffix)
	return born && p.now.Sub(m.Created) < p.progressDeadline()
}

// landed brings an entry up to date, and says whether it can leave the list.
func (p *pass) landed(f *flight) bool {
	if f.State == rules.FlightMoving && f.member.writableIn(p.Spec.To) {
		f.State, f.Since = rules.FlightVerifying, p.now
	}
	if !p.well(f.member) {
		f.HealthySince = nil
		return false
	}
	if f.HealthySince == nil || f.member.HealthChanged.Truncate(time.Microsecond).After(f.HealthySince.Time) {
		f.HealthySince = new(metav1.NewMicroTime(p.now.Time))
	}
	return f.State == rules.FlightStarting || p.knownUntil(f.HealthySince.Add(duration(p.Spec.MinHealthy, defaultMinHealthy)))
}

// stopper returns a moved unit whose health stops further moves.
func (p *pass) stopper() *flight {
	i := slices.IndexFunc(p.flights, func(f flight) bool {
		return f.State == rules.FlightRelapsed || (f.State == rules.FlightVerifying && !p.well(f.member))
	})
	if i < 0 {
		return nil
	}
	return &p.flights[i]
}

func (p *pass) progressDeadline() time.Duration {
	return duration(p.Spec.ProgressDeadline, defaultProgressDeadline)
}

// late describes a unit that has missed its deadline. One that is well now may serve out minHealthy,
// unless the operator has restarted since the deadline: one that restarts quickly always looks well.
func (p *pass) late() string {
	for _, f := range p.flights {
		switch deadline := f.Since.Add(p.progressDeadline()); {
		case p.now.Time.Before(deadline), p.well(f.member) && !p.restartedSince(deadline):
		case f.member.writableIn(p.Spec.To):
			return fmt.Sprintf("%s was not healthy in %s within %s%s", f.Lead, p.Spec.To, p.progressDeadline(), p.hindrance(&f))
		default:
			return fmt.Sprintf("%s could not write %s within %s%s", p.Spec.To, f.Lead, p.progressDeadline(), p.hindrance(&f))
		}
	}
	return ""
}

// record writes the lists and the counts into the status.
func (p *pass) record(passedOver []rules.UnitPassedOver) {
	units := rules.RolloutUnits{Total: count(p.members), InFlight: count(p.flights), PassedOver: count(passedOver)}
	counted := map[rules.RootReference]bool{}
	p.Status.InFlight = nil
	for _, f := range p.flights {
		p.Status.InFlight = append(p.Status.InFlight, f.UnitInFlight)
		counted[f.Lead] = true
	}
	for _, unit := range passedOver {
		counted[unit.Lead] = true
	}
	for _, m := range p.members {
		switch {
		case counted[m.Lead]:
		case m.taken:
			units.Moved++
		default:
			units.Pending++
		}
	}
	p.Status.Units, p.Status.PassedOver = units, passedOver[:min(len(passedOver), maxListed)]
	p.recordApart()
}

func (p *pass) recordApart() {
	p.Status.KeptApart = nil
	for _, m := range p.members {
		if m.Apart != nil && len(p.Status.KeptApart) < maxListed {
			p.Status.KeptApart = append(p.Status.KeptApart, rules.UnitKeptApart{Lead: m.Lead, From: *m.Apart})
		}
	}
}
