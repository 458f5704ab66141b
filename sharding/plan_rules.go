package sharding

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/offline"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const largestShown, overlookedShown = 5, 5

// RulesPreview is what one ShardRules would do. In all of its parts, the empty shard stands for held.
type RulesPreview struct {
	Name   string       `json:"name"`
	Units  int          `json:"units"`
	Shards []ShardCount `json:"shards"`
	// Moves has each unit that would change shard, or get its first.
	Moves []PlannedUnit `json:"moves"`
	// Largest has the largest units of several roots.
	Largest []PlannedUnit `json:"largest"`
	// Unmatched names the rules that match no unit.
	Unmatched []string `json:"unmatched"`
	Warnings  []string `json:"warnings"`
}

// ShardCount is a shard's units, now and once every move is made.
type ShardCount struct {
	Shard  string `json:"shard"`
	Before int    `json:"before"`
	After  int    `json:"after"`
}

// PlannedUnit is where a unit would go, and why.
type PlannedUnit struct {
	Lead  rules.RootReference `json:"lead"`
	Roots int                 `json:"roots"`
	// From has the shards that would give up a root. It is empty for a new unit.
	From   []string `json:"from"`
	To     string   `json:"to"`
	Reason string   `json:"reason"`
}

func previewRules(fleet *offline.Fleet, judged []units.Unit) RulesPreview {
	preview := RulesPreview{Name: fleet.Rules.Name, Units: len(judged), Moves: []PlannedUnit{}, Largest: []PlannedUnit{}}
	counts := map[string]ShardCount{}
	count := func(shard string, before, after int) {
		counts[shard] = ShardCount{shard, counts[shard].Before + before, counts[shard].After + after}
	}
	for _, shard := range fleet.Policy.Spec.Shards {
		count(shard.Name, 0, 0)
	}
	for _, unit := range judged {
		from := sets.New[string]()
		for _, root := range unit.Roots {
			if assignment := fleet.Assignments.Get(root); assignment != nil && assignment.Spec.Deleted == nil {
				from.Insert(assignment.Spec.Shard)
			}
		}
		planned := PlannedUnit{unit.Lead, len(unit.Roots), sets.List(from.Delete(unit.Target.Shard)), unit.Target.Shard, unit.Target.Reason}
		if unit.New || len(planned.From) > 0 {
			preview.Moves = append(preview.Moves, planned)
		}
		if planned.Roots > 1 {
			preview.Largest = append(preview.Largest, planned)
		}
		if !unit.New {
			count(unit.Shard, 1, 0)
		}
		count(unit.Target.Shard, 0, 1)
	}
	for _, shard := range slices.Sorted(maps.Keys(counts)) {
		preview.Shards = append(preview.Shards, counts[shard])
	}
	slices.SortStableFunc(preview.Largest, func(a, b PlannedUnit) int { return cmp.Compare(b.Roots, a.Roots) })
	preview.Largest = preview.Largest[:min(len(preview.Largest), largestShown)]

	unmatched, shadowed := idleRules(fleet.Policy, judged)
	preview.Unmatched, preview.Warnings = unmatched, warnings(fleet, judged)
	for _, rule := range shadowed {
		preview.Warnings = append(preview.Warnings, fmt.Sprintf("rule %s places nothing: an earlier rule takes what it matches, or its shard does not accept it", rule))
	}
	return preview
}

// idleRules returns the rules that place no unit: those that match none, and those that match some.
func idleRules(policy *rules.Policy, judged []units.Unit) (unmatched, shadowed []string) {
	unmatched = []string{}
	for _, rule := range policy.Spec.Rules {
		matcher, _ := rule.Match.Compile() // The policy has compiled it.
		switch {
		case slices.ContainsFunc(judged, func(unit units.Unit) bool { return unit.Doubt == nil && unit.Ruled.Rule == rule.Name }):
		case slices.ContainsFunc(judged, func(unit units.Unit) bool { matches, _ := matcher.Matches(unit.Facts); return matches }):
			shadowed = append(shadowed, rule.Name)
		default:
			unmatched = append(unmatched, rule.Name)
		}
	}
	return unmatched, shadowed
}

func warnings(fleet *offline.Fleet, judged []units.Unit) []string {
	found := []string{}
	if fleet.MissingKind != nil {
		found = append(found, fleet.MissingKind.Error())
	}
	if stored := fleet.Rules.Status.Configuration; stored != nil && !equality.Semantic.DeepEqual(stored.Links, fleet.Policy.Configuration().Links) {
		found = append(found, "the links change: every shard's writes are fenced until all proxies have drained")
	}
	// Units that share a trouble get one line, with the first of them as its example.
	troubled := map[string][]units.Unit{}
	for _, unit := range judged {
		target := unit.Target.Shard
		var trouble string
		switch {
		case unit.Doubt != nil:
			trouble = "cannot be judged"
		case unit.Awaited != "":
			trouble = "would wait for " + unit.Awaited
		case len(fleet.Proxies.Shard(target).Watches) > 0 && !unit.Watched(target):
			trouble = "would be unwatched, since the operator of " + target + " does not watch there"
		case unit.Apart != nil:
			trouble = "would be kept apart from a linked unit, since a rollout has moved only one of the two"
		default:
			continue
		}
		troubled[trouble] = append(troubled[trouble], unit)
	}
	for _, trouble := range slices.Sorted(maps.Keys(troubled)) {
		first := troubled[trouble][0]
		text := first.Lead.String()
		if others := len(troubled[trouble]) - 1; others > 0 {
			text += fmt.Sprintf(" and %d more", others)
		}
		if text += " " + trouble; first.Doubt != nil {
			text += ": " + first.Doubt.Error()
		}
		found = append(found, text)
	}
	return slices.Concat(found, largeUnits(fleet, judged), overlooked(judged))
}

func largeUnits(fleet *offline.Fleet, judged []units.Unit) (found []string) {
	fleetRoots := len(fleet.Roots.All())
	for _, unit := range judged {
		if size := len(unit.Roots); units.IsLarge(size, fleetRoots) {
			found = append(found, units.DescribeLarge(unit.Lead, size, fleetRoots, units.DescribeJoints(fleet.Policy, fleet.Roots.Unit(unit.Lead))))
		}
	}
	return found
}

// overlooked reports the units of which a rule matches only a root other than the lead.
func overlooked(judged []units.Unit) (found []string) {
	for _, unit := range judged {
		if unit.Ruled.Overlooked != "" {
			found = append(found, unit.Ruled.Overlooked)
		}
	}
	if more := len(found) - overlookedShown; more > 0 {
		found = append(found[:overlookedShown], fmt.Sprintf("in %d more, a rule matches only a root that is not the lead", more))
	}
	return found
}

// approvalWarning says so if the edit would move more units than spec.maxMovesPerEdit.
func approvalWarning(fleet *offline.Fleet, override units.Override) []string {
	limit, inForce := fleet.Rules.Spec.MaxMovesPerEdit, fleet.Rules.Status.LastGoodSpec
	if limit == nil || inForce == nil {
		return nil
	}
	before, err := inForce.Compile()
	if err != nil {
		return []string{"cannot compare the edit with maxMovesPerEdit: " + err.Error()}
	}
	if moves := fleet.Moves(before, fleet.Policy, override).Limited(); moves > *limit {
		return []string{fmt.Sprintf("the edit moves %d units, and maxMovesPerEdit is %d: it takes effect only once spec.approvedGeneration names it", moves, *limit)}
	}
	return nil
}
