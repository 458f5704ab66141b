package units

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"shardgate.dev/shardgate/rules"
)

// Member is one root of a unit, with its assignment. The assignment may be nil, or may belong to an earlier root of the same
// name.
type Member struct {
	*Root
	Assignment *rules.ShardAssignment
	// Apart, if not nil, is a root that is linked to the member's unit but kept out of it for now. See Graph.sideOf.
	Apart *rules.RootReference
}

// Assigned reports whether the assignment belongs to this root, and not to an earlier one of the same name.
func (m Member) Assigned() bool {
	return m.Assignment != nil && m.Assignment.Spec.UID == m.UID
}

// hasRecord reports whether an assignment says where the root is. Unlike Assigned, it accepts the assignment of an earlier root
// whose deletion was never seen, as when roots and assignments are restored from a backup with new UIDs.
func (m Member) hasRecord() bool {
	return m.Assigned() || m.Assignment != nil && m.Assignment.Spec.Deleted == nil
}

// leaving reports whether the root's move out of its shard has been decided. The member must have an assignment.
func (m Member) leaving() bool {
	return m.Assignment.Spec.Draining || strings.HasPrefix(m.Assignment.Spec.Reason, waitingPrefix)
}

func (m Member) draining() bool { return m.Assigned() && m.Assignment.Spec.Draining }

func (m Member) tracingError() error {
	if m.Traced == nil || m.Traced.Err == nil {
		return nil
	}
	return fmt.Errorf("cannot follow the owners of %s: %w", m.Ref, m.Traced.Err)
}

// leads says whether the assignment records the root as a lead.
func (m Member) leads() bool {
	return m.Assigned() && (m.Assignment.Spec.Unit == nil || m.Assignment.Spec.Unit.Lead == m.Ref)
}

// Found returns whether the root had children when it was first seen. What its assignment has stored comes before the result of
// a new search.
func (m Member) Found() rules.Finding {
	if m.Assigned() && m.Assignment.Spec.Finding != "" {
		return m.Assignment.Spec.Finding
	}
	return m.Finding
}

// Unsearched reports whether the root cannot be judged until its children have been looked for. That is the case for a root
// with no version annotation when versioning.unmarked is set, because an old root and a new one get different versions.
func (m Member) Unsearched(policy *rules.Policy) bool {
	return policy.Assumed != nil && m.Version == nil && m.VersionError == nil && m.Found() == "" && m.FindingError == nil
}

func (m Member) version(policy *rules.Policy) (*semver.Version, error) {
	switch {
	case m.VersionError != nil:
		return nil, fmt.Errorf("annotation %s of %s: %w", policy.Spec.Versioning.Annotation, m.Ref, m.VersionError)
	case m.Version != nil || policy.Assumed == nil:
		return m.Version, nil
	case m.Found() == rules.FindingOld:
		return policy.Assumed, nil
	case m.Found() == "" && m.FindingError != nil:
		return nil, fmt.Errorf("cannot tell whether %s is new: %w", m.Ref, m.FindingError)
	default:
		return nil, nil
	}
}

// Judge decides where units belong.
type Judge struct {
	Policy *rules.Policy
	// Frozen leaves every assigned unit where it is. It is set while the rules are invalid or being deleted.
	Frozen bool
	// Adopting, if not empty, is the only shard that may be given units yet. See package adoption.
	Adopting string
	// Override lets rollouts change what the rules decide. It may be nil.
	Override Override
	// NamespaceLabels returns nil for an unknown namespace.
	NamespaceLabels func(namespace string) map[string]string
	// Watches says whether a shard's operator watches all of these roots.
	Watches func(shard string, roots []rules.RootReference) bool
	// Lacks names what a shard needs before units can move to it. It is empty if the shard is ready.
	Lacks func(shard string) string
	// Availability serves the rules that have failoverAfter.
	Availability Availability
}

// Unit judges the unit that has these members. The first member is the lead.
func (j *Judge) Unit(members []Member) Unit {
	unit := j.describe(members)
	var present Placement
	current := unit.locate(members)
	if i := anchor(members); i >= 0 {
		unit.Doubt, current = ErrTooLarge, &members[i].Assignment.Spec
		// The other roots join the many, since no operator may write a unit that is in several shards, unless that
		// would give a root to a version that must not have it.
		present.Scattered = !j.Policy.Accepts(current.Shard, unit.Facts) ||
			slices.ContainsFunc(members, func(m Member) bool { return m.Busy && m.shard() != "" && m.shard() != current.Shard }) ||
			slices.ContainsFunc(unit.Pins, func(pin rules.Pin) bool { return pinsElsewhere(pin, members, current.Shard) })
	}
	if current != nil {
		present.Shard, present.Rule, present.Reason, present.Rollouts = current.Shard, current.Rule, current.Reason, current.Rollouts
		present.Pinned, present.FailedOverFrom = current.Pinned, current.FailedOverFrom
		if current.Draining {
			present.Reason = "stays where it is while the rules are invalid or being deleted"
		}
	}
	if unit.Doubt == nil {
		unit.Ruled, unit.Doubt = j.Policy.Decide(unit.Facts)
	}
	frozen := j.Frozen && !unit.New
	switch {
	case unit.Doubt != nil:
		unit.Proposed = present.staying(unit.Doubt.Error())
		unit.Ruled = rules.Decision{Shard: present.Shard, Rule: present.Rule, Reason: unit.Proposed.Reason}
	case frozen:
		unit.Proposed = present
	default:
		j.propose(&unit)
	}
	unit.Target, unit.Awaited = unit.Proposed, unit.Proposed.Awaited
	unit.Destination = unit.Target.Shard
	if !frozen {
		j.place(&unit, members, present)
	}
	if len(members) > MaxRoots { // A unit that has just got its first shard is reported too.
		unit.Doubt = cmp.Or(unit.Doubt, ErrTooLarge)
	}
	unit.Follow(members)
	return unit
}

func (j *Judge) describe(members []Member) Unit {
	lead := members[0]
	unit := Unit{
		Facts:   j.facts(lead),
		Apart:   lead.Apart,
		Created: lead.Created,
		New:     true,
		Healthy: true,
	}
	for i, member := range members {
		unit.Roots = append(unit.Roots, member.Ref)
		unit.Healthy = unit.Healthy && member.Healthy
		version, err := member.version(j.Policy)
		unit.Doubt = cmp.Or(unit.Doubt, member.tracingError(), err)
		if i == 0 {
			unit.Version = version
			continue
		}
		other := j.facts(member)
		other.Version = version
		unit.OtherRoots = append(unit.OtherRoots, other)
		if version != nil {
			unit.OtherVersions = append(unit.OtherVersions, version)
		}
	}
	unit.Pins = j.Policy.PinsOn(unit.Roots...)
	unit.Busy, unit.BusyError = describeBusy(members)
	unit.Reconciled = j.Policy.WithoutPassive(unit.Roots)
	roots, watches := unit.Reconciled, j.Watches
	unit.Watched = func(shard string) bool { return watches(shard, roots) }
	return unit
}

func (j *Judge) facts(member Member) rules.Facts {
	return rules.Facts{Lead: member.Ref, Labels: member.Labels, NamespaceLabels: j.NamespaceLabels(member.Ref.Namespace), Content: member.Content}
}

// propose applies the rollouts to what the rules have decided.
func (j *Judge) propose(unit *Unit) {
	proposed := Placement{Shard: unit.Ruled.Shard, Rule: unit.Ruled.Rule, Reason: unit.Ruled.Reason, Rollouts: unit.Rollouts}
	if j.Override != nil {
		proposed = j.Override(j.Policy, unit, proposed)
	}
	if unit.Proposed = proposed; proposed.Shard != unit.Ruled.Shard && proposed.Awaited == "" && len(unit.Pins) == 0 {
		unit.OverriddenRule = unit.Ruled.Rule
	}
}

// place changes the proposed target for what comes before the rules and the rollouts.
func (j *Judge) place(unit *Unit, members []Member, present Placement) {
	switch {
	case len(unit.Pins) > 0:
		j.applyPins(unit, members, present)
	case unit.Doubt == nil:
		j.failOver(unit, present)
		unit.Destination = unit.Target.Shard
		j.stayWhileBusy(unit, members)
	}
	if target := unit.Target; j.Adopting != "" && target.Shard != "" && target.Shard != j.Adopting && (unit.Doubt == nil || target.Pinned) {
		unit.Awaited = fmt.Sprintf("the operator of %s to lead through its proxy", j.Adopting)
		unit.Target = Placement{Shard: j.Adopting, Reason: target.WaitingReason(unit.Awaited), Rollouts: target.Rollouts, Awaited: target.Awaited}
		if !j.Policy.Accepts(j.Adopting, unit.Facts) {
			unit.Target.Shard = ""
		}
	}
}

// locate sets the fields that say where the unit is now, and returns the assignment that they come from: the lead's, or else
// that of the first root that has one. It returns nil for a new unit.
func (u *Unit) locate(members []Member) *rules.ShardAssignmentSpec {
	i := slices.IndexFunc(members, Member.Assigned)
	if i < 0 {
		if i = slices.IndexFunc(members, Member.hasRecord); i >= 0 {
			u.Former, u.Rollouts = members[i].Assignment.Spec.Shard, members[i].Assignment.Spec.Rollouts
		}
		return nil
	}
	current := &members[i].Assignment.Spec
	u.New, u.Shard, u.Rollouts = false, current.Shard, current.Rollouts
	u.Former, u.Leaving = "", members[i].leaving()
	return current
}

// Follow updates a judged unit after its members' assignments have changed, without judging it again.
func (u *Unit) Follow(members []Member) {
	u.locate(members)
	u.Moving = u.Awaited != "" || slices.ContainsFunc(members, func(m Member) bool {
		return !m.Assigned() || m.Assignment.Spec.Shard != u.Target.Shard || m.Assignment.Spec.Draining
	})
}

// waitingPrefix starts the reason of a unit that waits for its target. Member.leaving reads it back from stored assignments, so
// it must not change.
const waitingPrefix = "bound for "

// WaitingReason returns the reason to record for a unit that cannot go to this placement until awaited is there.
func (p Placement) WaitingReason(awaited string) string {
	return waitingPrefix + fmt.Sprintf("%s (%s), and waiting for %s", p.Shard, p.Reason, awaited)
}

// FollowingReason returns the reason to record for a root that follows the lead of a large unit. The lead's reason may
// name other roots, so a copy of it would have to be rewritten when they come and go.
func (p Placement) FollowingReason(lead rules.RootReference) string {
	if strings.HasPrefix(p.Reason, waitingPrefix) {
		return p.Reason
	}
	return fmt.Sprintf("it goes with its lead, %s, whose assignment gives the reason", lead)
}

// staying returns the placement with a reason that says why the unit does not leave it.
func (p Placement) staying(why string) Placement {
	if p.Reason = "stays where it is: " + why; p.Shard == "" {
		p.Reason = "held: " + why
	}
	p.Pinned = false
	return p
}
