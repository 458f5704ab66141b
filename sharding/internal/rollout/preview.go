package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Preview lists what a rollout has yet to move, assuming that the fleet stays as it is. `shardgate plan` prints it.
type Preview struct {
	Rollout    string `json:"rollout"`
	ShardRules string `json:"shardRules"`
	From       string `json:"from"`
	To         string `json:"to"`
	// Units counts the units that would be in From without the rollout. Moved counts those of them that it has already given to
	// To.
	Units int `json:"units"`
	Moved int `json:"moved"`
	// AssumesWatching means that To's operator watches none of the units yet. The preview then assumes that it will watch them
	// all.
	AssumesWatching bool          `json:"assumesWatching,omitempty"`
	Steps           []PreviewStep `json:"steps"`
	// SetAside lists the units that are skipped or pinned. No step moves them or waits for them.
	SetAside []rules.UnitPassedOver `json:"setAside,omitempty"`
	// Blocked, if set, says where and why the rollout would first stop before its end.
	Blocked string `json:"blocked,omitempty"`
}

// PreviewStep is one step of a Preview.
type PreviewStep struct {
	// Number counts from 1.
	Number     int `json:"step"`
	rules.Step `json:",inline"`
	// Moves are in the order in which they start.
	Moves      []PreviewMove          `json:"moves"`
	PassedOver []rules.UnitPassedOver `json:"passedOver,omitempty"`
	// Blocked says that the step would wait for a unit that it passes over.
	Blocked bool `json:"blocked,omitempty"`
	// Empty, if set, says why the step has no unit to try. The rollout would stop at such a step.
	Empty string `json:"empty,omitempty"`
}

// PreviewMove is one unit that would move.
type PreviewMove struct {
	Lead rules.RootReference `json:"lead"`
	// Last is the number of the unit's group in spec.last, if it is in one.
	Last int `json:"last,omitempty"`
	// Verdict is what spec.preview says of the unit, if the rollout has one.
	Verdict string `json:"verdict,omitempty"`
}

// NewPreview selects each step's units as Advance would. The error is the reason for which Advance would refuse the rollout.
func NewPreview(rollout *rules.ShardRollout, existing []rules.ShardRollout, fleet *units.Snapshot) (Preview, error) {
	rollout, existing = rollout.DeepCopy(), recoverAll(existing)
	rollout.UID, rollout.Annotations, rollout.Status = "preview", nil, rules.ShardRolloutStatus{}
	if i := slices.IndexFunc(existing, func(r rules.ShardRollout) bool { return r.Name == rollout.Name }); i >= 0 {
		rollout.UID, rollout.Annotations, rollout.Status = existing[i].UID, existing[i].Annotations, existing[i].Status
	}
	if rollout.Spec.Attempt > rollout.Status.Attempt && rollout.Status.Phase != rules.PhaseCompleted {
		rollout.Status = rules.ShardRolloutStatus{Sequence: rollout.Status.Sequence}
	}
	if rollout.Status.Aborting || rollout.Status.Phase.Final() {
		return Preview{}, errors.New("a rollout of this name has completed or been aborted, and will not run again: choose another name, or raise spec.attempt after an abort")
	}
	if _, err := validate(&rollout.Spec, fleet.Policy); err != nil {
		return Preview{}, err
	}
	if other := competitor(rollout, existing); other != nil {
		return Preview{}, errors.New(competing(other))
	}
	rollout.Status.Sequence = cmp.Or(rollout.Status.Sequence, math.MaxInt32)

	ro := compileRollout(rollout)
	candidates, aside := findCandidates(NewChain(existing).before(rollout), ro, fleet).setAside()
	preview := Preview{Rollout: rollout.Name, ShardRules: rollout.Spec.ShardRules, From: ro.Spec.From, To: ro.Spec.To, Units: len(candidates) + len(aside), SetAside: aside.named()}
	preview.AssumesWatching = len(candidates) > 0 && !slices.ContainsFunc(candidates, func(c *candidate) bool { return c.Watched(ro.Spec.To) })
	for _, c := range candidates {
		if c.taken {
			preview.Moved++
		}
		if preview.AssumesWatching {
			c.Unit = new(*c.Unit)
			c.Watched = func(string) bool { return true }
		}
	}
	preview.Blocked = unknownSkip(ro.Spec.Skip, fleet)
	if trip := fleet.Operators[ro.Spec.To].Tripped; trip != "" {
		preview.Blocked = fmt.Sprintf("it would fail at once, because in %s %s", ro.Spec.To, trip)
	}
	for i, step := range rollout.Spec.Steps {
		preview.Steps = append(preview.Steps, PreviewStep{Number: i + 1, Step: step, Moves: []PreviewMove{}})
		if current := int(rollout.Status.Step); i+1 < len(rollout.Spec.Steps) && (i+1 < current || (i+1 == current && rollout.Status.GateReached != nil)) {
			continue
		}
		remaining, previewed := candidates.selectUnits(ro.steps, i+1, ro.Spec.To), &preview.Steps[i]
		previewed.PassedOver, previewed.Blocked = remaining.passedOver, remaining.waitsFor != nil
		for _, c := range remaining.due {
			c.taken = true
			previewed.Moves = append(previewed.Moves, PreviewMove{Lead: c.Lead, Last: c.group, Verdict: string(c.verdict)})
		}
		previewed.Empty = slices.Concat(candidates, aside).unmatched(ro, i+1)
		switch {
		case previewed.Empty != "", slices.ContainsFunc(candidates, func(c *candidate) bool { return c.taken }):
		case len(remaining.passedOver) > 0:
			previewed.Blocked = true
		case len(candidates) == 0 && slices.ContainsFunc(aside, func(c *candidate) bool { return c.Shard == ro.Spec.To && c.Healthy }):
		case len(aside) > 0:
			previewed.Empty = allSetAside
		case candidates.gateNeedsUnit(&ro.Spec):
			previewed.Empty = nothingMoved
		}
		if previewed.Blocked {
			unit := cmp.Or(remaining.waitsFor, &remaining.passedOver[0])
			preview.Blocked = cmp.Or(preview.Blocked, fmt.Sprintf("step %d would wait for %s: %s", i+1, unit.Lead, unit.Message))
		} else if previewed.Empty != "" {
			preview.Blocked = cmp.Or(preview.Blocked, fmt.Sprintf("step %d would stop: %s", i+1, previewed.Empty))
		}
	}
	return preview, nil
}
