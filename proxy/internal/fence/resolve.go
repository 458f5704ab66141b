package fence

import (
	"context"
	"slices"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/leases"
)

// intent is what a write would touch. With a snapshot of the assignments, it is all that the write is checked by.
type intent struct {
	// stored are the roots of the object as it is, and submitted are those that the write gives it.
	stored, submitted []linkedRoot
	// isRoot says that the stored object is itself a root.
	isRoot bool
	// removes is set for a delete or an eviction, which must not be retried if it was decided on half a view.
	removes bool
	// leaseOrEvent is set for Leases and Events, which an operator needs in order to keep running and to report errors.
	leaseOrEvent bool
	// showsChildren says that the rules let every shard read the children of the others.
	showsChildren bool
	// guards is the zero value until the guards have been asked.
	guards guardsAnswer
}

// linkedRoot is a root that an object links to.
type linkedRoot struct {
	ref assignments.Ref
	// uid is empty if the root does not exist.
	uid string
	// unseen is set if the operator's watch on such roots lags, and has not delivered this one yet.
	unseen bool
}

func (in intent) roots() []assignments.Ref {
	refs := make([]assignments.Ref, 0, len(in.stored)+len(in.submitted))
	for _, root := range slices.Concat(in.stored, in.submitted) {
		refs = append(refs, root.ref)
	}
	return refs
}

// resolve finds the stored object, and the roots that it has before and after the write.
func (w *write) resolve(ctx context.Context) (intent, error) {
	if err := w.findStored(ctx); err != nil {
		return intent{}, err
	}
	stored, links := w.stored, w.submitted.links
	if stored != nil && w.submitted.mayRelink && (len(links) == 0 || !stored.Root && !slices.Equal(links, stored.Links)) {
		// Only the API server can say which links the patched object will have. It is not
		// asked about an object that the shard may not write, even in a dry run.
		unchanged, err := w.intentOf(ctx, stored, nil)
		if err != nil {
			return intent{}, err
		}
		if err := w.checkNow(unchanged); err != nil {
			return intent{}, err
		}
		if links, err = w.linksAfterPatch(ctx); err != nil {
			return intent{}, err
		}
	}
	return w.intentOf(ctx, stored, links)
}

// intentOf describes a write that gives an object the submitted links. For a new object, stored is nil.
func (w *write) intentOf(ctx context.Context, stored *storedObject, submitted []assignments.Ref) (in intent, err error) {
	in = intent{
		removes:       w.deletes() || w.Subresource == "eviction",
		leaseOrEvent:  w.GroupResource() == leases.Resource || w.isEvent(),
		showsChildren: w.graph.ShowsChildren(),
	}
	switch {
	case stored == nil:
	case stored.Root:
		in.isRoot, in.stored = true, []linkedRoot{{ref: stored.Links[0], uid: stored.UID}}
	default:
		if in.stored, err = w.rootsOf(ctx, stored.Links); err != nil {
			return in, err
		}
	}
	if stored == nil || !slices.Equal(stored.Links, submitted) {
		if in.submitted, err = w.rootsOf(ctx, submitted); err != nil {
			return in, err
		}
		if in.isRoot { // A root counts among its own roots, so a link to an absent one does not make it an orphan.
			in.submitted = append(in.submitted, in.stored...)
		}
	}
	for _, root := range in.roots() {
		w.Assignments.AwaitUnit(ctx, root)
	}
	if stored == nil {
		w.exemptNewObject(ctx, in.submitted)
	}
	return in, nil
}

// rootsOf follows links to their roots, and finds out which of those exist.
func (w *write) rootsOf(ctx context.Context, links []assignments.Ref) ([]linkedRoot, error) {
	refs, err := w.graph.Roots(ctx, links)
	if err != nil {
		return nil, err
	}
	roots := make([]linkedRoot, len(refs))
	for i, ref := range refs {
		uid, err := w.rootUID(ctx, ref)
		if err != nil {
			return nil, err
		}
		roots[i] = linkedRoot{ref: ref, uid: uid, unseen: uid != "" && w.Views.LacksRoot(ref, uid)}
	}
	return roots, nil
}

// rootUID returns "" for a root that does not exist. For the shard's own roots, the assignment is not proof enough.
// A root that was recreated while the controller is down is hidden, so its operator would try to clean up its children.
func (w *write) rootUID(ctx context.Context, root assignments.Ref) (string, error) {
	if state := w.Assignments.RootState(root); state.Assigned {
		if !state.Ours {
			return state.UID, nil
		}
		if seen, watched := w.Views.Root(root); watched && seen.UID == state.UID {
			return seen.UID, nil
		}
	}
	return w.graph.ReadRoot(ctx, root)
}
