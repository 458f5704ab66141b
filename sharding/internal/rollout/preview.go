package rollout

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Preview is what a rollout has yet to move, if the fleet stays as it is.
type Preview struct {
	Rollout    string `json:"rollout"`
	ShardRules string `json:"shardRules"`
	From       string `json:"from"`
	To         string `json:"to"`
	// Units counts those that the rollout is about, and Moved those that it has taken already.
	Units int `json:"units"`
	Moved int `json:"moved"`
	// AssumesWatching says that To watches none of the units, and that the preview supposes it will watch all.
	AssumesWatching bool          `json:"assumesWatching,omitempty"`
	Steps           []PreviewStep `json:"steps"`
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
	// Empty, if set, says why the step has nothing to try, which would stop the rollout there.
	Empty string `json:"empty,omitempty"`
}

// PreviewMove is one unit that would move.
type PreviewMove struct {
	Lead rules.RootReference `json:"lead"`
	// Last is the number of the unit's group in spec.last, if it is in one.
	Last int `json:"last,omitempty"`
}

// NewPreview selects each step's units as Advance would. The error is the reason for which Advance would refuse the rollout.
func NewPreview(rollout *rules.ShardRollout, existing []rules.ShardRollout, fleet *units.Snapshot) (Preview, error) {
	rollout, existing = rollout.DeepCopy(), recoverAll(existing)
	rollout.UID, rollout.Annotations, rollout.Status = "preview", nil, rules.ShardRolloutStatus{}
	if i := slices.IndexFunc(existing, func(r rules.ShardRollout) bool { return r.Name == rollout.Name }); i >= 0 {
		rollout.UID, rollout.Annotations, rollout.Status = existing[i].UID, existing[i].Annotations, existing[i].Status
	}
	if rollout.Status.Aborting || rollout.Status.Phase.Final() {
		return Preview{}, errors.New("a rollout of this name has completed or been aborted, and will not run again: choose another name")
	}
	if _, err := validate(&rollout.Spec, fleet.Policy); err != nil {
		return Preview{}, err
	}
	if other := competitor(rollout, existing); other != nil {
		return Preview{}, errors.New(competing(other))
	}
	rollout.Status.Sequence = cmp.Or(rollout.Status.Sequence, math.MaxInt32)

	h := newHop(rollout)
	members := newScope(NewChain(existing).before(rollout), h, fleet)
	preview := Preview{Rollout: rollout.Name, ShardRules: rollout.Spec.ShardRules, From: h.Spec.From, To: h.Spec.To, Units: len(members)}
	preview.AssumesWatching = len(members) > 0 && !slices.ContainsFunc(members, func(m *member) bool { return m.Watched(h.Spec.To) })
	for _, m := range members {
		if m.taken {
			preview.Moved++
		}
		if preview.AssumesWatching {
			m.Unit = new(*m.Unit)
			m.Watched = func(string) bool { return true }
		}
	}
	for i, step := range rollout.Spec.Steps {
		preview.Steps = append(preview.Steps, PreviewStep{Number: i + 1, Step: step, Moves: []PreviewMove{}})
		if current := int(rollout.Status.Step); i+1 < len(rollout.Spec.Steps) && (i+1 < current || (i+1 == current && rollout.Status.GateReached != nil)) {
			continue
		}
		left, previewed := members.work(h.steps, i+1, h.Spec.To), &preview.Steps[i]
		previewed.PassedOver, previewed.Blocked = left.passedOver, left.waitsFor != nil
		for _, m := range left.due {
			m.taken = true
			previewed.Moves = append(previewed.Moves, PreviewMove{Lead: m.Lead, Last: m.group})
		}
		previewed.Empty = members.unmatched(h, i+1)
		if previewed.Empty == "" && members.needsTrial(&h.Spec) && !slices.ContainsFunc(members, func(m *member) bool { return m.taken }) {
			if previewed.Blocked = len(left.passedOver) > 0; !previewed.Blocked {
				previewed.Empty = nothingMoved
			}
		}
	}
	return preview, nil
}
