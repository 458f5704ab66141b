package fence

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// dryRunFailedError carries the API server's refusal of a dry run. The write itself
// would be refused in the same way, so the client gets this response as it is.
type dryRunFailedError struct{ response *http.Response }

func (e dryRunFailedError) Error() string { return "the write's dry run failed: " + e.response.Status }

// dryRunRequest is the client's update or patch as a dry run.
func (w *write) dryRunRequest(ctx context.Context, accept string) *http.Request {
	request := w.request.Clone(ctx)
	apirequest.SetBody(request, w.body)
	apirequest.SetQuery(request, "dryRun", metav1.DryRunAll)
	request.Header.Set("Accept", accept)
	return request
}

// tryAsDryRun sets dryRunResult to the object as the write would leave it.
func (w *write) tryAsDryRun(ctx context.Context) error {
	accept := upstream.AcceptMetadata
	if w.GroupResource() == secrets { // The guard may need the data.
		accept = runtime.ContentTypeJSON
	}
	response, err := w.Upstream.Multiplexed.RoundTrip(w.dryRunRequest(ctx, accept)) //nolint:bodyclose // ReadObject closes it, or else whoever gets the error.
	if err != nil {
		return err
	}
	if !upstream.Succeeded(response) {
		return dryRunFailedError{response}
	}
	_, w.dryRunResult, err = upstream.ReadObject(response)
	return err
}

func (w *write) linksAfterPatch(ctx context.Context) ([]assignments.Ref, error) {
	if err := w.tryAsDryRun(ctx); err != nil {
		return nil, err
	}
	result, err := wire.JSON.Object(w.dryRunResult)
	if err != nil {
		return nil, err
	}
	return w.linksOf(result), nil
}
