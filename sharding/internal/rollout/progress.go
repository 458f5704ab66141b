package rollout

import (
	"encoding/json"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// ProgressAnnotation holds a copy of the parts of a rollout's status that must survive a restore from a backup. A restore keeps
// annotations, but drops the status and gives the rollout a new UID.
const ProgressAnnotation = "shardgate.dev/progress"

// progress is the value of ProgressAnnotation.
type progress struct {
	// ID is the UID that the rollout had at first. Its marks name this ID.
	ID string `json:"id"`
	// Of shows whether the annotation is the rollout's own. A new rollout that was made by editing a copy of an old one has the
	// old annotation.
	Of          identity              `json:"of"`
	Sequence    int32                 `json:"sequence,omitempty"`
	Step        int32                 `json:"step,omitempty"`
	MatchedStep int32                 `json:"matchedStep,omitempty"`
	AtGate      bool                  `json:"atGate,omitempty"`
	Failure     *rules.RolloutFailure `json:"failure,omitempty"`
	Failures    int32                 `json:"failures,omitempty"`
	Attempt     int32                 `json:"attempt,omitempty"`
	Aborting    bool                  `json:"aborting,omitempty"`
	Finished    bool                  `json:"finished,omitempty"`
	Retired     bool                  `json:"retired,omitempty"`
}

type identity struct {
	Name       string `json:"name"`
	ShardRules string `json:"shardRules"`
	From       string `json:"from"`
	To         string `json:"to"`
}

func identityOf(r *rules.ShardRollout) identity {
	return identity{Name: r.Name, ShardRules: r.Spec.ShardRules, From: r.Spec.From, To: r.Spec.To}
}

// Progress returns the value that a rollout's ProgressAnnotation should have.
func Progress(r *rules.ShardRollout) string {
	status := &Recover(r).Status
	// Text, numbers and booleans always encode.
	encoded, _ := json.Marshal(progress{
		ID: idOf(r), Of: identityOf(r), Sequence: status.Sequence, Step: status.Step, MatchedStep: status.MatchedStep,
		AtGate: status.GateReached != nil, Failure: status.Failure, Failures: status.Failures, Attempt: status.Attempt,
		Aborting: status.Aborting, Finished: status.Phase.Final(), Retired: status.Retired,
	})
	return string(encoded)
}

// storedProgress returns the progress in a rollout's annotation, if it can be read and is the rollout's own.
func storedProgress(r *rules.ShardRollout) (record progress, found bool) {
	err := json.Unmarshal([]byte(r.Annotations[ProgressAnnotation]), &record)
	return record, err == nil && record.ID != "" && record.Of == identityOf(r)
}

func idOf(r *rules.ShardRollout) string {
	if record, found := storedProgress(r); found {
		return record.ID
	}
	return string(r.UID)
}

// lostProgress reports whether a rollout that has no status was restored without its annotation. The finalizer shows that it
// had started.
func lostProgress(r *rules.ShardRollout) bool {
	_, found := storedProgress(r)
	return !found && slices.Contains(r.Finalizers, rules.RolloutFinalizer)
}

// Recover returns the rollout itself or, if it has lost its status, a shallow copy with the status that its annotation implies.
func Recover(r *rules.ShardRollout) *rules.ShardRollout {
	if r.Status.Sequence > 0 {
		return r
	}
	record, found := storedProgress(r)
	if !found || record.Sequence <= 0 {
		return r
	}
	p := planner{ShardRollout: new(*r)}
	p.now.Time = r.CreationTimestamp.Time
	p.Status = rules.ShardRolloutStatus{
		Sequence: record.Sequence, Step: record.Step, MatchedStep: record.MatchedStep,
		Failure: record.Failure, Failures: record.Failures, Attempt: record.Attempt, Aborting: record.Aborting, Retired: record.Retired,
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
