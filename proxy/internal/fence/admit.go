package fence

import (
	"cmp"
	"context"
	"slices"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/leases"
)

// admit judges a write to stored, which is nil for a new object, that gives it the submitted links.
// The ticket must be ended once the write has been answered.
func (w *write) admit(ctx context.Context, stored *storedObject, submitted []assignments.Ref, closeStream func()) (*assignments.Request, error) {
	in := intent{
		removes:       w.Verb == "delete" || w.Verb == "deletecollection" || w.Subresource == "eviction",
		vital:         w.GroupResource() == leases.Resource || isEvents(w.GroupResource()),
		showsChildren: w.graph.ShowsChildren(),
	}
	var err error
	switch {
	case stored == nil:
	case stored.Root:
		in.isRoot, in.stored = true, []claim{{root: stored.Links[0], uid: stored.UID}}
	default:
		if in.stored, err = w.claims(ctx, stored.Links); err != nil {
			return nil, err
		}
	}
	if stored == nil || !slices.Equal(stored.Links, submitted) {
		if in.submitted, err = w.claims(ctx, submitted); err != nil {
			return nil, err
		}
		if in.isRoot { // beside the root itself, a link to an absent one counts for nothing
			in.submitted = append(in.submitted, in.stored...)
		}
	}

	roots, begin := rootsOf(slices.Concat(in.stored, in.submitted)), w.Assignments.BeginWrite
	for _, root := range roots {
		w.Assignments.AwaitUnit(ctx, root)
	}
	if stored == nil {
		w.exemptCreated(ctx, in.submitted)
	}
	guards, err := w.askGuards(ctx, stored, in)
	if err != nil {
		return nil, err
	}
	if guards.refused != nil { // The guard may have waited for the roots to be read, and a 404 would not be retried.
		for i, c := range in.stored {
			in.stored[i].unseen = c.unseen && w.Views.LacksRoot(c.root, c.uid)
		}
	}
	if in.vital && len(roots) == 0 { // these go on during a drain, and so must not hold it up
		begin = w.Assignments.BeginUnawaited
	}
	ticket := begin(w.epoch, roots, closeStream)
	refused := cmp.Or(decide(in, ticket.Snapshot), guards.verdict(in.stored, ticket.Snapshot))
	if refused == nil {
		return ticket, nil
	}
	ticket.End()
	if refused.reason == split && stored != nil {
		w.splits.note(w.GroupResource(), w.Namespace, w.name, roots)
		w.Assignments.NotifyReportChanged()
	}
	return nil, w.refuse(refused)
}

func rootsOf(claims []claim) []assignments.Ref {
	roots := make([]assignments.Ref, len(claims))
	for i, c := range claims {
		roots[i] = c.root
	}
	return roots
}

// claims follows links to their roots, and finds out which of those exist.
func (w *write) claims(ctx context.Context, links []assignments.Ref) ([]claim, error) {
	roots, err := w.graph.Roots(ctx, links)
	if err != nil {
		return nil, err
	}
	claims := make([]claim, len(roots))
	for i, root := range roots {
		if claims[i].uid, err = w.rootUID(ctx, root); err != nil {
			return nil, err
		}
		claims[i].root, claims[i].unseen = root, claims[i].uid != "" && w.Views.LacksRoot(root, claims[i].uid)
	}
	return claims, nil
}

// rootUID does not take the assignment's word that one of this shard's roots exists. Had the root been
// made anew while the controller is down, it would be hidden, and its operator would clean up its children.
func (w *write) rootUID(ctx context.Context, root assignments.Ref) (string, error) {
	if standing := w.Assignments.RootState(root); standing.Assigned {
		if !standing.Ours {
			return standing.UID, nil
		}
		if seen, watched := w.Views.Root(root); watched && seen.UID == standing.UID {
			return seen.UID, nil
		}
	}
	return w.graph.ReadRoot(ctx, root)
}
