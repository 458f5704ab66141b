package handover

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// largestSmallUnit is the most roots for which a root that joins or leaves has all the unit's assignments rewritten.
const largestSmallUnit = 16

// Support says whether the live proxies of a shard understand the records of a large unit.
type Support int

// The values of Support.
const (
	// SupportUnknown is that of a shard with no live proxy.
	SupportUnknown Support = iota
	// SupportLacking means that at least one is too old. It keeps the fences of such a unit shut.
	SupportLacking
	SupportFull
)

// describeUnit returns the records of the unit for the lead's assignment and for the others, or nil for a unit of one root.
// A proxy uses them to tell when it has received all assignments of the unit.
//
// A small unit has the same record everywhere. In a large one only the lead's says which roots there are, and the others
// only name the unit, so they stay as they are when a root joins or leaves.
func describeUnit(members []units.Member, places []units.Placement, c Circumstances) (ofLead, ofOthers *rules.Unit) {
	if len(members) == 1 {
		return nil, nil
	}
	lead, shard := members[0], places[0].Shard
	unit := rules.Unit{Lead: lead.Ref, Size: int32(len(members))}
	stored := restingRecord(lead, shard)
	wasLarge := stored != nil && stored.Size < 0
	large := wasLarge || len(members) > largestSmallUnit
	switch support := c.LargeUnits(shard); {
	// A new digest shuts the fences until the unit is whole, which is right for one that cannot be brought together.
	case support == SupportLacking, slices.ContainsFunc(places, func(place units.Placement) bool { return place.Shard != shard }):
		large = false
	// It was kept small for old proxies. Their restart must not have every assignment rewritten twice.
	case support == SupportUnknown && stored != nil && stored.Size > largestSmallUnit:
		large = false
	}
	if !large {
		unit.Digest = digestOf(members)
		return &unit, &unit
	}

	if missed := referredToElsewhere(members, shard); wasLarge && len(missed) == 0 {
		unit.Digest = stored.Digest
	} else {
		// The lead counts twice, so that no two leads can ever keep the same digest. So do the missed roots, so that it is a new one.
		unit.Digest = digestOf(slices.Concat(members[:1], missed, members))
	}
	var checksum ownership.Checksum
	for _, member := range members {
		checksum.Add(string(member.UID))
	}
	// An old proxy compares the size with a count, so a negative one keeps its fences shut.
	unit.Size, unit.Checksum = -unit.Size, checksum.String()
	return &unit, &rules.Unit{Lead: unit.Lead, Digest: unit.Digest}
}

// referredToElsewhere returns the roots that are held or in another shard, and that a root in this shard refers to. Its operator
// would take them for deleted, so the unit must be shut until they have arrived.
func referredToElsewhere(members []units.Member, shard string) []units.Member {
	elsewhere := func(m units.Member) bool {
		return m.Assigned() && (m.Assignment.Spec.Shard != shard || m.Assignment.Spec.Draining)
	}
	if !slices.ContainsFunc(members, elsewhere) {
		return nil
	}
	targets := sets.New[rules.RootReference]()
	for _, member := range members {
		if member.Assigned() && !elsewhere(member) {
			targets.Insert(member.Targets()...)
		}
	}
	return slices.DeleteFunc(slices.Clone(members), func(m units.Member) bool { return !elsewhere(m) || !targets.Has(m.Ref) })
}

// restingRecord returns the lead's record, if the lead already leads a unit in this shard and is not leaving it.
func restingRecord(lead units.Member, shard string) *rules.Unit {
	if !lead.Assigned() {
		return nil
	}
	if spec := &lead.Assignment.Spec; spec.Shard == shard && !spec.Draining && spec.Unit != nil && spec.Unit.Lead == lead.Ref {
		return spec.Unit
	}
	return nil
}

func digestOf(members []units.Member) string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = fmt.Sprintln(member.Ref.Group, member.Ref, member.UID)
	}
	slices.Sort(names)
	digest := sha256.Sum256(fmt.Append(nil, names))
	return hex.EncodeToString(digest[:12])
}
