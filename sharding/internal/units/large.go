package units

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate.dev/shardgate/rules"
)

const (
	// MaxRoots is the most roots that a unit may have. No operator may write any of a unit while it is handed over, and that
	// takes two writes for each root.
	MaxRoots = 10000
	// OrdinaryRoots is the size up to which no unit is reported, however small its fleet is.
	OrdinaryRoots = 100
	// A larger unit is reported if it has at least one in this many of the fleet's roots, or over half of MaxRoots.
	reportedShare = 4

	jointsShown = 3
)

// ErrTooLarge is the Doubt of a unit with more than MaxRoots. It becomes the reason in every assignment of the unit, so it has
// nothing that would change when a root joins.
var ErrTooLarge = fmt.Errorf("the unit has more than %d roots, which is the limit: the warning about it says what joins them", MaxRoots)

// anchor returns a member in the shard where a unit that is too large must stay, which is the one that has most of its roots.
// That need not be the lead's, since a new link can bring a new lead from elsewhere.
//
// It returns -1 for a unit within the limit, and for one that no shard has. The rules still give that one its first shard, which
// takes no handover. Holding it would leave much of a fleet without an operator as soon as it is adopted.
func anchor(members []Member) int {
	if len(members) <= MaxRoots {
		return -1
	}
	counts, most := map[string]int{}, 0
	for _, member := range members {
		if shard := member.shard(); shard != "" {
			counts[shard]++
			most = max(most, counts[shard])
		}
	}
	return slices.IndexFunc(members, func(m Member) bool { return m.shard() != "" && counts[m.shard()] == most })
}

// shard returns the shard that has this root, or "".
func (m Member) shard() string {
	if !m.Assigned() {
		return ""
	}
	return m.Assignment.Spec.Shard
}

// IsLarge says whether a unit of this size deserves a warning, in a fleet with this many roots.
func IsLarge(size, fleetRoots int) bool {
	return size > MaxRoots/2 || size > OrdinaryRoots && size*reportedShare >= fleetRoots
}

// DescribeLarge returns the warning about a large unit. joints is the result of DescribeJoints.
func DescribeLarge(lead rules.RootReference, size, fleetRoots int, joints string) string {
	effect := "They move only together, so no rule or rollout can try a version on a part of them"
	if size > MaxRoots {
		effect = fmt.Sprintf("That is over the limit of %d, so the unit cannot be moved", MaxRoots)
	} else if size > MaxRoots/2 {
		effect += fmt.Sprintf(", and past %d roots the unit cannot be moved", MaxRoots)
	}
	return fmt.Sprintf("the unit of %s has %d of the %d roots (%d%%). %s. What joins them: %s. "+
		"If the operator only reads a root that many refer to, take its kind and the references to it out of spec.roots, so that every shard sees it. "+
		"Otherwise give smaller groups a root or a groupBy value of their own",
		lead, size, fleetRoots, 100*size/max(size, fleetRoots), effect, joints)
}

// joint is one way in which roots are joined. Either target is set, or group is.
type joint struct {
	target rules.RootReference
	group  group
	// kind is that of the roots which are joined, and by names the field or the link.
	kind, by string
}

func (j joint) describe(count int) string {
	if j.group.value != "" {
		return fmt.Sprintf("%d of kind %s have the value %.60q at groupBy %s", count, j.kind, j.group.value, j.by)
	}
	verb := "refer"
	if count == 1 {
		verb = "refers"
	}
	return fmt.Sprintf("%d of kind %s %s to %s by %s", count, j.kind, verb, j.target, j.by)
}

// DescribeJoints names the few references, links and groups that join the most roots of a unit.
func DescribeJoints(policy *rules.Policy, members []Member) string {
	inUnit := make(map[rules.RootReference]bool, len(members))
	for _, member := range members {
		inUnit[member.Ref] = true
	}
	counts := map[joint]int{}
	for _, member := range members {
		for j := range member.joints(policy, inUnit) {
			counts[j]++
		}
	}
	texts := make(map[joint]string, len(counts))
	for j, count := range counts {
		texts[j] = j.describe(count)
	}
	var shown []string
	for _, j := range slices.SortedFunc(maps.Keys(counts), func(a, b joint) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(texts[a], texts[b]))
	}) {
		if len(shown) == jointsShown {
			return strings.Join(shown, "; ") + fmt.Sprintf("; and %d more", len(counts)-jointsShown)
		}
		shown = append(shown, texts[j])
	}
	return strings.Join(shown, "; ")
}

// joints returns the ways in which a root is joined to others of its unit.
func (r *Root) joints(policy *rules.Policy, inUnit map[rules.RootReference]bool) map[joint]bool {
	found := map[joint]bool{}
	add := func(target rules.RootReference, by string) {
		if !inUnit[target] {
			target.Namespace = "" // Its kind may be cluster-scoped.
		}
		if inUnit[target] && target != r.Ref {
			found[joint{target: target, kind: r.Ref.Kind, by: by}] = true
		}
	}
	for i, path := range r.ReferencePaths {
		add(r.References[i], path)
	}
	for _, parent := range r.Parents {
		add(parent, "an ownerReference or a child label")
	}
	if r.Traced != nil {
		for _, traced := range r.Traced.Roots {
			add(traced, "way of their owners")
		}
	}
	if i := slices.IndexFunc(policy.Operator.Roots, func(kind rules.Root) bool { return kind.GroupKind == r.Ref.GroupKind }); i >= 0 && r.Group != "" {
		found[joint{group: r.group(), kind: r.Ref.Kind, by: policy.Operator.Roots[i].GroupBy}] = true
	}
	return found
}

// pinsElsewhere says whether a pin keeps some roots of a unit in another shard than the given one.
func pinsElsewhere(pin rules.Pin, members []Member, shard string) bool {
	return pin.Shard != shard && slices.ContainsFunc(members, func(m Member) bool { return m.shard() == pin.Shard })
}
