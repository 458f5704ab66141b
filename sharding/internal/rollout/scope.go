package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// The reasons for passing a unit over.
const (
	reasonUnhealthy   = "Unhealthy"
	reasonNotAccepted = "NotAccepted"
	reasonUnwatched   = "Unwatched"
	reasonInDoubt     = "InDoubt"
)

// member is a unit that would be in From without the rollout.
type member struct {
	subject
	group int
	share float64
	// doubt says why the rules or the rollout cannot judge the unit.
	doubt error
	// taken says that the rollout gives the unit to To, where it may not be yet.
	taken bool
}

// scope is a rollout's members in the order of their moves: by group, then by a hash of the lead.
type scope []*member

func newScope(base Chain, h *hop, fleet *units.Snapshot) scope {
	with := base.then(h)
	var members scope
	for i := range fleet.Units {
		unit := subject{&fleet.Units[i], fleet.Policy}
		taken := with.place(unit).by == h
		if taken || base.place(unit).reached == h.Spec.From {
			group, err := h.steps.group(unit)
			members = append(members, &member{subject: unit, group: group, share: unit.Lead.Share(), doubt: cmp.Or(unit.Doubt, err), taken: taken})
		}
	}
	slices.SortFunc(members, func(a, b *member) int {
		if order := cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.share, b.share)); order != 0 {
			return order
		}
		return cmp.Compare(a.Lead.String(), b.Lead.String())
	})
	return members
}

// finder looks members up by any of their roots, since a unit's lead can change while it is in flight.
func (s scope) finder() map[rules.RootReference]*member {
	byRoot := make(map[rules.RootReference]*member, len(s))
	for _, m := range s {
		byRoot[m.Lead] = m
		for _, root := range m.Roots {
			byRoot[root] = m
		}
	}
	return byRoot
}

// cannotGo says why a shard cannot be given the unit, if it cannot.
func (m *member) cannotGo(shard string) *rules.UnitPassedOver {
	switch {
	case m.Doubt != nil:
		return m.inDoubt()
	case !m.accepted(shard):
		return &rules.UnitPassedOver{Lead: m.Lead, Reason: reasonNotAccepted, Message: fmt.Sprintf("%s does not accept its version", shard)}
	case !m.Watched(shard):
		return &rules.UnitPassedOver{Lead: m.Lead, Reason: reasonUnwatched, Message: fmt.Sprintf("no operator of %s is watching it", shard)}
	}
	return nil
}

func (m *member) inDoubt() *rules.UnitPassedOver {
	return &rules.UnitPassedOver{Lead: m.Lead, Reason: reasonInDoubt, Message: fmt.Sprintf("%.*s", maxMessage, m.doubt.Error())}
}

func (m *member) obstacle(to string) *rules.UnitPassedOver {
	if m.doubt != nil {
		return m.inDoubt()
	}
	if obstacle := m.cannotGo(to); obstacle != nil || m.Healthy {
		return obstacle
	}
	return &rules.UnitPassedOver{Lead: m.Lead, Reason: reasonUnhealthy, Message: "it is unhealthy before its move"}
}

// work is what a step has left to do.
type work struct {
	// due can move, in this order.
	due scope
	// passedOver would be due, but cannot move.
	passedOver []rules.UnitPassedOver
	// waitsFor is a unit that was passed over and holds up the step.
	waitsFor *rules.UnitPassedOver
	// firstGroup is the earliest group that has a unit due or passed over.
	firstGroup int
}

// work selects the units of step n, counted from 1.
//
// Before the final step, the next in order stands in for a unit that is passed over, and the step goes
// on if there is none. It does wait for a unit that is unwatched or that its match fails on, or it would
// pass untested while To is down or the match is wrong.
func (s scope) work(steps steps, n int, to string) work {
	final := n == len(steps.list)
	named := map[*member]bool{}
	wanted := steps.quota(len(s), n)
	for _, m := range s {
		if !m.taken && (final || m.group == 0) {
			matches, err := steps.names(m.subject, n)
			named[m], m.doubt = matches || err != nil, cmp.Or(m.doubt, err)
		}
		if m.taken || (named[m] && (final || m.obstacle(to) == nil)) {
			wanted--
		}
	}

	left := work{firstGroup: len(steps.last)}
	var unwatched *rules.UnitPassedOver
	for _, m := range s {
		if m.taken || (m.group > 0 && !final) || (!named[m] && wanted <= 0) {
			continue
		}
		left.firstGroup = min(left.firstGroup, m.group)
		obstacle := m.obstacle(to)
		if !named[m] && (obstacle == nil || final) {
			wanted--
		}
		if obstacle == nil {
			left.due = append(left.due, m)
			continue
		}
		left.passedOver = append(left.passedOver, *obstacle)
		if obstacle.Reason == reasonUnwatched {
			unwatched = cmp.Or(unwatched, obstacle)
		}
		if final || (named[m] && (obstacle.Reason == reasonUnwatched || obstacle.Reason == reasonInDoubt)) {
			left.waitsFor = cmp.Or(left.waitsFor, obstacle)
		}
	}
	if wanted > 0 {
		left.waitsFor = cmp.Or(left.waitsFor, unwatched)
	}
	return left
}
