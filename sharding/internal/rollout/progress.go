package rollout

import (
	"encoding/json"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// ProgressAnnotation repeats what a rollout must not forget. A restore from a backup
// keeps annotations, but drops the status and gives the rollout another UID.
const ProgressAnnotation = "shardgate.dev/progress"

// progress is the value of ProgressAnnotation.
type progress struct {
	// ID is what the rollout's marks name: the UID that it first had.
	ID string `json:"id"`
	// Of tells the rollout from one that was made by editing a copy of it.
	Of          purpose               `json:"of"`
	Sequence    int32                 `json:"sequence,omitempty"`
	Step        int32                 `json:"step,omitempty"`
	MatchedStep int32                 `json:"matchedStep,omitempty"`
	AtGate      bool                  `json:"atGate,omitempty"`
	Failure     *rules.RolloutFailure `json:"failure,omitempty"`
	Failures    int32                 `json:"failures,omitempty"`
	Aborting    bool                  `json:"aborting,omitempty"`
	Finished    bool                  `json:"finished,omitempty"`
	Retired     bool                  `json:"retired,omitempty"`
}

type purpose struct {
	Name       string `json:"name"`
	ShardRules string `json:"shardRules"`
	From       string `json:"from"`
	To         string `json:"to"`
}

func purposeOf(r *rules.ShardRollout) purpose {
	return purpose{Name: r.Name, ShardRules: r.Spec.ShardRules, From: r.Spec.From, To: r.Spec.To}
}

// Progress returns what a rollout's ProgressAnnotation is to say.
func Progress(r *rules.ShardRollout) string {
	status := &Recover(r).Status
	encoded, _ := json.Marshal(progress{ // It holds only text, numbers and booleans.
		ID: idOf(r), Of: purposeOf(r), Sequence: status.Sequence, Step: status.Step, MatchedStep: status.MatchedStep,
		AtGate: status.GateReached != nil, Failure: status.Failure, Failures: status.Failures,
		Aborting: status.Aborting, Finished: status.Phase.Final(), Retired: status.Retired,
	})
	return string(encoded)
}

// recorded returns the progress in a rollout's annotation, if that can be read and is the rollout's own.
func recorded(r *rules.ShardRollout) (record progress, found bool) {
	err := json.Unmarshal([]byte(r.Annotations[ProgressAnnotation]), &record)
	return record, err == nil && record.ID != "" && record.Of == purposeOf(r)
}

func idOf(r *rules.ShardRollout) string {
	if record, found := recorded(r); found {
		return record.ID
	}
	return string(r.UID)
}

// lostProgress says whether a rollout without a status has been in force before, and nothing tells how far it got.
func lostProgress(r *rules.ShardRollout) bool {
	_, found := recorded(r)
	return !found && slices.Contains(r.Finalizers, rules.RolloutFinalizer)
}

// Recover returns the rollout itself or, if it has lost its status, a shallow copy with the status that its annotation implies.
func Recover(r *rules.ShardRollout) *rules.ShardRollout {
	if r.Status.Sequence > 0 {
		return r
	}
	record, found := recorded(r)
	if !found || record.Sequence <= 0 {
		return r
	}
	p := pass{ShardRollout: new(*r)}
	p.now.Time = r.CreationTimestamp.Time
	p.Status = rules.ShardRolloutStatus{
		Sequence: record.Sequence, Step: record.Step, MatchedStep: record.MatchedStep,
		Failure: record.Failure, Failures: record.Failures, Aborting: record.Aborting, Retired: record.Retired,
	}
	if record.AtGate {
		p.Status.GateReached = new(p.now)
	}
	if record.Finished && record.Aborting {
		p.report(p.aborted(0))
	} else if record.Finished {
		p.report(p.completed())
	}
	return p.ShardRollout
}

func recoverAll(rollouts []rules.ShardRollout) []rules.ShardRollout {
	recovered := make([]rules.ShardRollout, len(rollouts))
	for i := range rollouts {
		recovered[i] = *Recover(&rollouts[i])
	}
	return recovered
}
