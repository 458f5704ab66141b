package handover

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// Retention is how long an assignment is kept after its root has been deleted, so that its shard can clean up the children.
const Retention = 5 * time.Minute

// Retire returns what the assignment of a deleted root should say next, or nil once the assignment may be deleted. If wait is
// not zero, nothing more is due until that time has passed.
func Retire(assignment *rules.ShardAssignment, reason string, retention time.Duration, c Circumstances) (next *rules.ShardAssignmentSpec, wait time.Duration) {
	spec := assignment.Spec
	first := spec.Deleted == nil
	if first {
		spec.Deleted, spec.Unit, spec.Reason = &metav1.Time{Time: c.Now}, nil, reason
	}
	wait = max(spec.Deleted.Add(retention).Sub(c.Now), 0)
	switch {
	case first || wait > 0:
		if spec.Draining {
			spec.Draining, spec.Grant, spec.Since = false, spec.Grant+1, &metav1.MicroTime{Time: c.Now}
		}
		return &spec, max(wait, time.Millisecond)
	case spec.Shard == "", spec.Draining && c.Released(assignment):
		return nil, 0
	case !spec.Draining:
		// The assignment is drained before it is deleted, because a new root of the same name would then go to any shard at
		// once.
		spec.Draining, spec.Since = true, &metav1.MicroTime{Time: c.Now}
	}
	return &spec, 0
}
