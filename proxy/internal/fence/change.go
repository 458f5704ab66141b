package fence

import (
	"context"
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// change judges a create, an update or a patch, of an object or of a subresource.
func (w *write) change() (*http.Response, error) {
	sub, err := w.readSubmission()
	if err != nil {
		return nil, err
	}
	if w.name == "" {
		w.name = sub.meta.Name
	}
	if w.isLeaderLease() {
		return w.Upstream.Multiplexed.RoundTrip(w.request)
	}
	if w.isDryRun() {
		return w.writeSingleton(w.request.URL.Query().Has("dryRun"), func() (*http.Response, error) { return w.judgeChange(sub) })
	}
	return w.judgeChange(sub)
}

func (w *write) judgeChange(sub submission) (_ *http.Response, err error) {
	ctx := w.request.Context()
	var stored *storedObject
	if w.Name != "" {
		if stored, err = w.target(ctx, sub); err != nil {
			return nil, err
		}
	}
	if w.isDryRun() {
		apirequest.SetQuery(w.request, "dryRun", metav1.DryRunAll)
	}

	submitted := w.submittedLinks(sub.meta)
	if stored != nil && sub.mayRelink && (len(submitted) == 0 || !stored.Root && !slices.Equal(submitted, stored.Links)) {
		var failed *http.Response
		if submitted, failed, err = w.rehearse(ctx, stored); failed != nil || err != nil {
			return failed, err
		}
	}
	ticket, err := w.admit(ctx, stored, submitted, nil)
	if err != nil {
		return nil, err
	}
	return w.send(w.request, ticket)
}

// target finds the stored object of an update or a patch. It is nil if the write is to be judged as a create.
func (w *write) target(ctx context.Context, sub submission) (*storedObject, error) {
	stored, err := w.stored(ctx)
	if named := sub.meta.ResourceVersion; stored != nil && !stored.live && named != stored.resourceVersion && (named != "" || w.Verb == "update" && sub.mayCreate) {
		stored, err = w.readStored(ctx)
	}
	switch {
	case errors.Is(err, errUnreadable):
		return nil, nil
	case err == nil && stored == nil && !sub.mayCreate: // forwarded, it could hit an object that another shard makes meanwhile
		return nil, apierrors.NewNotFound(w.GroupResource(), w.name)
	}
	return stored, err
}

func (w *write) submittedLinks(meta *wire.Meta) []assignments.Ref {
	return slices.DeleteFunc(w.graph.Links(&meta.Object), func(link assignments.Ref) bool {
		target := link.Value() // a root may carry the label of its own children
		return target.GroupKind == w.rootKind && target.Name == w.name && target.Namespace == w.Namespace
	})
}

// rehearse has the API server apply a patch in a dry run, and returns the links of the result.
// If the dry run fails, its answer is the client's.
func (w *write) rehearse(ctx context.Context, stored *storedObject) ([]assignments.Ref, *http.Response, error) {
	ticket, err := w.admit(ctx, stored, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	ticket.End()
	response, err := w.Upstream.Multiplexed.RoundTrip(w.rehearsal(ctx))
	if err != nil || !upstream.Succeeded(response) {
		return nil, response, err
	}
	result, err := readMeta(response)
	if err != nil {
		return nil, nil, err
	}
	return w.submittedLinks(result), nil, nil
}

// rehearsal is the write as a dry run that answers with metadata.
func (w *write) rehearsal(ctx context.Context) *http.Request {
	request := w.request.Clone(ctx)
	apirequest.SetBody(request, w.body)
	apirequest.SetQuery(request, "dryRun", metav1.DryRunAll)
	request.Header.Set("Accept", upstream.AcceptMetadata)
	return request
}
