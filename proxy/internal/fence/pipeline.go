package fence

import (
	"cmp"
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
)

// pipeline takes one write to one object through the fence.
func (w *write) pipeline() (*http.Response, error) {
	ctx := w.request.Context()

	// Resolve: find the stored object, the roots that it has, and the roots that the write gives it.
	in, err := w.resolve(ctx)
	if err != nil {
		return nil, err
	}

	// Decide: ask the guards of those roots, and the write table.
	if err := w.decide(ctx, &in); err != nil {
		return nil, err
	}

	// Limit: apply the shard's limits, and bound the time to commit. Anything that waits must come before the next step.
	if err := w.pace(ctx, &in); err != nil {
		return nil, err
	}
	request, err := w.upstreamRequest()
	if err != nil {
		return nil, err
	}
	limitTimeout(request)
	reserved, err := w.askBreaker(ctx, in)
	if err != nil {
		return nil, err
	}

	// Track: from here until the write ends, no drain of its roots is acknowledged.
	inFlight, err := w.track(in, nil)
	if err != nil {
		reserved.End(ctx, false)
		return nil, err
	}

	// Send: forward the write, and end the tracking when it can no longer commit.
	response, err := w.send(request, inFlight)
	reserved.End(ctx, err != nil || upstream.Succeeded(response) || mayStillCommit(response))
	if err != nil {
		return nil, err
	}
	return w.noteSharedWrite(in, response)
}

// decide returns the refusal of a write, if there is one. It records the guards' answer in the intent, for track.
func (w *write) decide(ctx context.Context, in *intent) (err error) {
	if in.guards, err = w.askGuards(ctx, *in); err != nil {
		return err
	}
	if in.guards.refused != nil {
		// The guard may have waited until the operator had read the roots. The answer must then be
		// the guard's 409, which is retried, and not the 404 that is given while a root is unseen.
		for i, root := range in.stored {
			in.stored[i].unseen = root.unseen && w.Views.LacksRoot(root.ref, root.uid)
		}
	}
	if err := w.checkNow(*in); err != nil {
		return err
	}
	return w.checkNamesakes(*in)
}

// track registers a write as in flight. The caller must end it once the write can no longer commit.
// closeStream, if it is not nil, is called when the shard loses one of the roots.
//
// A drain may have begun since decide, so the write is checked again, against the snapshot that was
// taken as it was registered. Either this check sees the drain, or the drain waits for this write.
func (w *write) track(in intent, closeStream func()) (*assignments.Request, error) {
	roots, begin := in.roots(), w.Assignments.BeginWrite
	if in.leaseOrEvent && len(roots) == 0 { // The operator goes on writing these while every shard drains, so they must not hold the drain up.
		begin = w.Assignments.BeginUnawaited
	}
	inFlight := begin(w.epoch, roots, closeStream)
	if err := w.check(in, inFlight.Snapshot); err != nil {
		inFlight.End()
		return nil, err
	}
	return inFlight, nil
}

// checkNow is check against the current assignments. Its answer may be out of date at once, so only track allows a write.
func (w *write) checkNow(in intent) error {
	current := w.Assignments.BeginUnawaited(w.epoch, in.roots(), nil)
	current.End()
	return w.check(in, current.Snapshot)
}

func (w *write) check(in intent, at assignments.Snapshot) error {
	refused := cmp.Or(writeTable(in, at), in.guards.refusalAt(in.stored, at))
	if refused == nil {
		return nil
	}
	if refused.reason == reasonLapsed || refused.reason == reasonRelinking {
		w.Assignments.NoteOutage()
	}
	if refused.reason == reasonSplit && w.stored != nil {
		w.splits.note(w.object(), in.roots())
		w.Assignments.NotifyReportChanged()
	}
	return w.errorOf(in, refused)
}

// upstreamRequest is the client's request with the fence's changes: a delete applies
// only to the version that was checked, and a write to a foreign singleton is a dry run.
func (w *write) upstreamRequest() (*http.Request, error) {
	if !w.deletes() {
		if w.isForeignSingleton() {
			apirequest.SetQuery(w.request, "dryRun", metav1.DryRunAll)
		}
		return w.request, nil
	}
	options := w.submitted.deleteOptions
	options.Preconditions = pin(options.Preconditions, w.stored)
	if w.isForeignSingleton() {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return withOptions(w.request, options)
}
