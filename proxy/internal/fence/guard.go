package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// What these hold cannot be made again, so a guard protects them for longer than other objects.
var (
	secrets      = corev1.Resource("secrets")
	volumeClaims = corev1.Resource("persistentvolumeclaims")
)

// guardsAnswer is what the guards of an object's roots have said about a write.
type guardsAnswer struct {
	// asked has the guard that each root had at the time. It is nil for a write that cannot destroy anything.
	asked   map[assignments.Ref]*assignments.Guard
	refused *refusal
}

// askGuards checks a write that could destroy a stored object: a delete, or a write that replaces
// or drops a key of a Secret. It may read and wait, so it comes before the write is tracked.
func (w *write) askGuards(ctx context.Context, in intent) (guardsAnswer, error) {
	if !in.removes && w.GroupResource() != secrets || w.submitted.dryRun || w.isForeignSingleton() {
		return guardsAnswer{}, nil
	}
	answer := guardsAnswer{asked: map[assignments.Ref]*assignments.Guard{}}
	object, precious := w.object(), w.GroupResource() == secrets || w.GroupResource() == volumeClaims
	var objecting []*assignments.Guard
	var guardedRoot assignments.Ref
	for _, root := range in.stored {
		state := w.Assignments.RootState(root.ref)
		if !state.Open || state.Guard == nil {
			continue
		}
		answer.asked[root.ref] = state.Guard
		if state.Guard.Allows(object, precious) {
			w.Assignments.NoteAllowed(root.ref, object)
		} else {
			objecting, guardedRoot = append(objecting, state.Guard), root.ref
		}
	}
	if len(objecting) == 0 {
		return answer, nil
	}

	// A guard refuses only the first attempt. A caller who may not make this write must not use that attempt up.
	if err := w.Upstream.Authorize(ctx); err != nil {
		return answer, err
	}
	target, err := w.inspect(ctx)
	if err != nil {
		return answer, err
	}
	objecting = slices.DeleteFunc(objecting, func(guard *assignments.Guard) bool { return !target.mayPredate(guard) })
	if len(objecting) == 0 {
		return answer, nil
	}
	if !in.removes {
		if loses, err := w.losesData(ctx, target); err != nil || !loses {
			return answer, err
		}
	}

	allCounted := true
	for _, guard := range objecting {
		counted, refusesFor := guard.Refuse(ctx, object, precious)
		allCounted = allCounted && counted
		w.Assignments.NoteRefused(guardedRoot, object, refusesFor)
	}
	answer.refused = w.refuseGuarded(guardedRoot, in.removes, precious, allCounted)
	return answer, nil
}

// refuseGuarded words a guard's refusal. If the attempt was not counted as the first, its retry will be refused too.
func (w *write) refuseGuarded(root assignments.Ref, removes, precious, counted bool) *refusal {
	what, remedy := "replace or drop the data of this Secret", "try again"
	if removes {
		what = "delete this object"
	}
	switch {
	case !counted:
		remedy = "try again when every watch has caught up"
	case precious:
		remedy = fmt.Sprintf("try again, which works once it has had the whole unit for %.0f seconds", assignments.PreciousFor.Seconds())
	}
	return refuse(reasonGuarded, w.Assignments.Shard(), "may not %s yet, because its operator may have decided that while it saw only a part of %s: %s",
		what, unitName(root, w.Assignments.RootState(root)), remedy)
}

// refusalAt returns the guards' refusal as of a snapshot. Since they were asked, a root's fence
// may have opened, or the root may have left and returned. It then has a guard that nobody has asked.
func (g guardsAnswer) refusalAt(stored []linkedRoot, at assignments.Snapshot) *refusal {
	if g.asked == nil || g.refused != nil {
		return g.refused
	}
	for _, root := range stored {
		if state := at.RootState(root.ref); state.Guard != nil && state.Guard != g.asked[root.ref] {
			return refuse(reasonHandover, at.Shard, "was given %s while this write was being judged", unitName(root.ref, state))
		}
	}
	return nil
}

// exemptNewObject tells the guards not to protect an object that is created just after
// the fence has opened. Its creationTimestamp is too coarse to show that it came later.
func (w *write) exemptNewObject(ctx context.Context, roots []linkedRoot) {
	var young []*assignments.Guard
	for _, root := range roots {
		if state := w.Assignments.RootState(root.ref); state.Open && state.Guard != nil && state.Guard.Age() < timestampError+time.Second {
			young = append(young, state.Guard)
		}
	}
	if len(young) == 0 || w.name == "" {
		return
	}
	if target, err := w.inspect(ctx); err == nil && target.absent {
		for _, guard := range young {
			guard.NoteCreated(w.object())
		}
	}
}

func (w *write) object() assignments.Object {
	return assignments.Object{Resource: w.GroupResource(), Namespace: w.Namespace, Name: w.name}
}
