package handover

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// Retention is how long an assignment outlives its root, so that its shard can clean up.
const Retention = 5 * time.Minute

// Retire returns what the assignment of a root that is gone is to say next, or nil once it may be deleted.
// If wait is not zero, nothing more is due until it has passed.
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
		// Once the assignment is gone, a root of this name goes to any shard at once.
		spec.Draining, spec.Since = true, &metav1.MicroTime{Time: c.Now}
	}
	return &spec, 0
}
