package handover

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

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
	wasLarge := stored != nil && stored.Checksum != ""
	large := wasLarge || len(members) > largestSmallUnit
	switch support := c.LargeUnits(shard); {
	// A new digest shuts the fences until the unit is whole, which is right for one that cannot be brought together.
	case support == SupportLacking, slices.ContainsFunc(places, func(place units.Placement) bool { return place.Shard != shard }):
		large = false
	case support == SupportUnknown && stored != nil: // A restart of the proxies must not have every assignment rewritten twice.
		large = wasLarge
	}

	switch {
	case !large:
		unit.Digest = digestOf(members)
		return &unit, &unit
	case wasLarge:
		unit.Digest = stored.Digest
	default: // The lead counts twice, so that no two leads can ever keep the same digest.
		unit.Digest = digestOf(append([]units.Member{lead}, members...))
	}
	var checksum ownership.Checksum
	for _, member := range members {
		checksum.Add(string(member.UID))
	}
	unit.Checksum = checksum.String()
	return &unit, &rules.Unit{Lead: unit.Lead, Digest: unit.Digest}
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
