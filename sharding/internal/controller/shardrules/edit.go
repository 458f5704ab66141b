package shardrules

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

// review is what becomes of one generation of a valid spec. It depends on nothing that the controller remembers: the spec in
// force and the edit that waits are both in the status, and one write changes both.
type review struct {
	// policy comes into force. While the edit waits, it is the last good spec with the edit's pins, or nil if there is none.
	policy  *rules.Policy
	pending *rules.PendingEdit
	// moves are those that policy makes. They are cleared once they have been announced.
	moves inventory.Moves
	// unread means that the edit waits for the roots to be read again. It cannot be counted until then, and is reviewed anew.
	unread bool
}

// countMoves is [inventory.Inventory.Moves].
type countMoves func(before, after *rules.Policy) inventory.Moves

// reviewEdit applies spec.maxMovesPerEdit to the difference between the last good spec and the current one. A restore from a
// backup loses the last good spec, and the assignments then stand in for it, because an edit may have been waiting.
func reviewEdit(object *rules.ShardRules, specs compiledSpecs, count countMoves) (*review, error) {
	before, after := specs.lastGood, specs.current
	if before == nil && after.Spec.MaxMovesPerEdit == nil || before != nil && equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		return &review{policy: after}, nil
	}
	digest, err := placementDigest(after.Spec)
	if err != nil {
		return nil, err
	}
	// Setting approvedGeneration is itself an edit, and so is a pin. Neither makes the edit that waits a new one.
	pending, earliest := object.Status.PendingEdit, object.Generation
	if pending != nil && pending.Digest == digest {
		earliest = pending.Generation
	} else {
		pending = nil
	}
	// A restore makes the generations start again, so a value that the spec in force has too was meant for another edit.
	leftOver := before != nil && before.Spec.ApprovedGeneration == after.Spec.ApprovedGeneration
	approved := !leftOver && earliest <= after.Spec.ApprovedGeneration && after.Spec.ApprovedGeneration <= object.Generation
	// A write of the status may have put this spec in force, and ended the wait, although its answer was lost.
	approved = approved || equality.Semantic.DeepEqual(object.Status.LastGoodSpec, after.Spec)
	exceeds := func(moves int32) bool {
		return !approved && after.Spec.MaxMovesPerEdit != nil && moves > *after.Spec.MaxMovesPerEdit
	}
	// An edit that waits is not counted again, or it could come into force at any time, just because the fleet has shrunk.
	if pending == nil || !exceeds(pending.Moves) {
		moves := count(before, after)
		if !exceeds(moves.Limited()) || before != nil && placesAlike(before.Spec, digest) {
			return &review{policy: after, moves: moves}, nil
		}
		pending = &rules.PendingEdit{Generation: object.Generation, Moves: moves.Limited(), Summary: summarize(moves), Digest: digest}
		if before != nil && before.Spec.ApprovedGeneration == pending.Generation {
			pending.Generation++ // Writing the value that is left over would approve nothing.
		}
	}
	return onlyPins(specs, pending, count)
}

// onlyPins is the review of an edit that has to wait. Its pins do not, because they are the way out of an incident.
func onlyPins(specs compiledSpecs, pending *rules.PendingEdit, count countMoves) (*review, error) {
	before, after := specs.lastGood, specs.current
	if before == nil {
		return &review{pending: pending}, nil
	}
	spec := *before.Spec
	spec.Pins = slices.DeleteFunc(slices.Clone(after.Spec.Pins), func(pin rules.Pin) bool { return !before.HasShard(pin.Shard) })
	policy, err := spec.Compile()
	if err != nil {
		return nil, err
	}
	return &review{policy: policy, pending: pending, moves: count(before, policy)}, nil
}

// placementDigest hashes a spec without its pins, and without the fields that place no unit.
func placementDigest(spec *rules.ShardRulesSpec) (string, error) {
	spec = spec.DeepCopy()
	spec.Pins, spec.MaxMovesPerEdit, spec.ApprovedGeneration, spec.Pods = nil, nil, 0, nil
	for i := range spec.Shards {
		spec.Shards[i].Images, spec.Shards[i].Limits = nil, nil
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return "", fmt.Errorf("encoding the spec: %w", err)
	}
	return fmt.Sprintf("%.12x", sha256.Sum256(encoded)), nil
}

func placesAlike(spec *rules.ShardRulesSpec, digest string) bool {
	own, err := placementDigest(spec)
	return err == nil && own == digest
}

func summarize(moves inventory.Moves) string {
	summary := inventory.DescribeRoutes(moves.ByRules)
	if moves.Unknown > 0 {
		summary += fmt.Sprintf(", up to %d of a kind that cannot be read", moves.Unknown)
	}
	return strings.TrimPrefix(summary, ", ")
}

func describePending(rulesName string, status *rules.ShardRulesStatus) string {
	edit, effect := status.PendingEdit, "only its pins are in force"
	if status.LastGoodSpec == nil {
		effect = "no spec is in force, since the status has no earlier one"
	}
	return fmt.Sprintf("generation %d would move %s (%s), which is more than maxMovesPerEdit, so %s. Undo the edit, or approve it: "+
		`kubectl patch shardrules %s --type merge -p '{"spec": {"approvedGeneration": %[1]d}}'`, edit.Generation, plural(int(edit.Moves), "unit", "units"), edit.Summary, effect, rulesName)
}

// pendingPinWarnings reports the pins that cannot come into force before the rest of their edit.
func pendingPinWarnings(spec *rules.ShardRulesSpec, inForce *rules.Policy) (found []rules.Warning) {
	for _, pin := range spec.Pins {
		if !inForce.HasShard(pin.Shard) {
			found = append(found, rules.Warning{Reason: rules.WarningPinBlocked, Shard: pin.Shard, Subject: pin.Root().String(), Message: fmt.Sprintf(
				"the pin on %s names %s, which only a spec that is not in force has: see the condition Ready, or name another shard", pin.Root(), pin.Shard)})
		}
	}
	return found
}
