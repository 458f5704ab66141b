package fence

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// reason is why a write is refused. It is the reason label of shardgate_fenced_writes_total.
//
// To add one, follow "A reason to refuse a write" in CONTRIBUTING.md.
type reason string

const (
	// The shard does not see the stored object.
	reasonHidden reason = "hidden"
	// The object is new or visible, and has a root that is held or in another shard.
	reasonForeign reason = "foreign"
	// The object's unit is leaving its shard, or has not finished arriving.
	reasonHandover reason = "handover"
	// The write would destroy something that the unit had before it moved.
	reasonGuarded reason = "guarded"
	// The controller has not yet assigned one of the object's roots.
	reasonUnassigned reason = "unassigned"
	// The object's roots are in different shards.
	reasonSplit reason = "split"
	// The object's roots are gone, and it is for another shard to clean up.
	reasonOrphan reason = "orphan"
	// The object links to no root that exists, but seems to belong to one in another shard.
	reasonNamesake reason = "namesake"
	// The proxy is stopping, or cannot renew its Lease.
	reasonLapsed reason = "lapsed"
	// The links in the rules are changing, or the operator has yet to list everything again.
	reasonRelinking reason = "relinking"
	// The write is destructive, and the shard's breaker has tripped.
	reasonBreaker reason = "breaker"
	// The write is destructive, and the breaker's count cannot be read or stored.
	reasonUncounted reason = "uncounted"
)

// refusal is the fence's answer to a write that may not go on. It is a 409 unless notFound is set.
type refusal struct {
	reason   reason
	notFound bool
	message  string
}

// refuse makes a refusal whose message has the shard as its subject, as in `shard "a" may not ...`.
func refuse(why reason, shard, format string, args ...any) *refusal {
	return &refusal{reason: why, message: fmt.Sprintf("shard %q ", shard) + fmt.Sprintf(format, args...)}
}

// refusedError is a refusal as the Status that the client gets.
type refusedError struct {
	*apierrors.StatusError
	reason reason
	object assignments.Object
	// roots are those that the object has or would have had.
	roots []assignments.Ref
}

func (w *write) errorOf(in intent, refused *refusal) error {
	status := apierrors.NewConflict(w.GroupResource(), w.name, errors.New(refused.message))
	if refused.notFound {
		status = w.NotFound(w.name, refused.message)
	}
	return refusedError{status, refused.reason, w.object(), in.roots()}
}

// unitName names a root's unit in a message.
func unitName(root assignments.Ref, state assignments.RootState) string {
	if state.Unit != nil && state.Unit.Lead != root.Value() {
		return fmt.Sprintf("the unit of %s (with %s)", state.Unit.Lead, root.Value())
	}
	return "the unit of " + root.Value().String()
}
