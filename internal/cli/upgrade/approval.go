package upgrade

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
)

// defaultMaxMovesPerEdit is what adopt sets, unless the description has a limit of its own.
const defaultMaxMovesPerEdit = 10

// approve exempts a command's own edit from spec.maxMovesPerEdit, since the user has agreed to the command's plan.
//
// An approval covers the whole spec, so it first waits until the controller has judged the edit before. That one may be
// somebody's mistake, or an earlier edit of the command whose approval a later generation would void.
func approve(before, after *recordedRules) error {
	switch {
	case after.Spec.MaxMovesPerEdit == nil || equality.Semantic.DeepEqual(before.Spec, after.Spec):
		return nil
	case before.Status.ObservedGeneration != before.Generation:
		return waitingFor("the controller to see the latest edit of ShardRules %s", before.Name)
	case before.Spec.DefaultShard != after.Spec.DefaultShard || !equality.Semantic.DeepEqual(before.Spec.Rules, after.Spec.Rules):
		// The write is conditional on the resourceVersion, so this is the generation that it gets.
		after.Spec.ApprovedGeneration = before.Generation + 1
	}
	return before.checkNoPendingEdit()
}

// checkNoPendingEdit refuses to build on an edit that is not in force.
func (r *recordedRules) checkNoPendingEdit() error {
	pending := r.Status.PendingEdit
	if pending == nil || r.Status.ObservedGeneration != r.Generation {
		return nil
	}
	return fmt.Errorf("an edit of ShardRules %s would move %d units, and waits for approval: undo it, or set spec.approvedGeneration to %d, and then run this again",
		r.Name, pending.Moves, pending.Generation)
}
