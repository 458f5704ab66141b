package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// What these hold cannot be made again.
var (
	secrets      = corev1.Resource("secrets")
	volumeClaims = corev1.Resource("persistentvolumeclaims")
)

// guarding is what the guards of an object's roots make of a write.
type guarding struct {
	// asked is nil for a write that destroys nothing.
	asked   map[assignments.Ref]*assignments.Guard
	refused *refusal
}

// askGuards judges a write that could destroy a stored object: a delete, or a write that replaces or drops a key
// of a Secret. It may read and wait, so it comes before the write's ticket is taken.
func (w *write) askGuards(ctx context.Context, stored *storedObject, in intent) (guarding, error) {
	if stored == nil || !in.removes && w.GroupResource() != secrets || w.changesNothing() {
		return guarding{}, nil
	}
	result := guarding{asked: map[assignments.Ref]*assignments.Guard{}}
	object, precious := w.object(), w.GroupResource() == secrets || w.GroupResource() == volumeClaims
	var objecting []*assignments.Guard
	var root assignments.Ref
	for _, c := range in.stored {
		standing := w.Assignments.RootState(c.root)
		if !standing.Open || standing.Guard == nil {
			continue
		}
		if result.asked[c.root] = standing.Guard; standing.Guard.Allows(object, precious) {
			w.Assignments.NoteAllowed(c.root, object)
		} else {
			objecting, root = append(objecting, standing.Guard), c.root
		}
	}
	if len(objecting) == 0 {
		return result, nil
	}
	// A caller who may not make this write must not use up the refusal that is meant for the operator.
	if err := w.Upstream.Authorize(ctx); err != nil {
		return result, err
	}
	target, err := w.inspect(ctx)
	if err != nil {
		return result, err
	}
	if objecting = slices.DeleteFunc(objecting, func(guard *assignments.Guard) bool { return !target.mayPredate(guard) }); len(objecting) == 0 {
		return result, nil
	}
	if !in.removes {
		if loses, err := w.losesData(ctx, target); err != nil || !loses {
			return result, err
		}
	}
	counted := true
	for _, guard := range objecting {
		first, refusesFor := guard.Refuse(ctx, object, precious)
		counted = counted && first
		w.Assignments.NoteRefused(root, object, refusesFor)
	}
	result.refused = w.guarded(root, in.removes, precious, counted)
	return result, nil
}

func (w *write) guarded(root assignments.Ref, removes, precious, counted bool) *refusal {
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
	return &refusal{reason: guarded, message: fmt.Sprintf(
		"shard %q may not %s yet, because its operator may have decided that while it saw only a part of %s: %s",
		w.Assignments.Shard(), what, unitName(root, w.Assignments.RootState(root)), remedy)}
}

// verdict gives the guards' answer as of a ticket. A root may have opened, or left and returned, since they were asked.
func (g guarding) verdict(stored []claim, at assignments.Snapshot) *refusal {
	if g.asked == nil || g.refused != nil {
		return g.refused
	}
	for _, c := range stored {
		if standing := at.RootState(c.root); standing.Guard != nil && standing.Guard != g.asked[c.root] {
			return &refusal{reason: handover, message: fmt.Sprintf("shard %q was given %s while this write was being judged", at.Shard, unitName(c.root, standing))}
		}
	}
	return nil
}

// exemptCreated tells the guards of an object that is created just after the fence has opened.
// Its creationTimestamp is too coarse to say so.
func (w *write) exemptCreated(ctx context.Context, submitted []claim) {
	var young []*assignments.Guard
	for _, c := range submitted {
		if standing := w.Assignments.RootState(c.root); standing.Open && standing.Guard != nil && standing.Guard.Age() < timestampBlur+time.Second {
			young = append(young, standing.Guard)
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

// changesNothing says whether the write is a dry run, as a singleton's is or by the client's wish.
func (w *write) changesNothing() bool {
	if w.isDryRun() {
		return true
	}
	if !w.deletes() {
		return w.request.URL.Query().Has("dryRun")
	}
	options, err := w.deleteOptions()
	return err == nil && len(options.DryRun) > 0
}
