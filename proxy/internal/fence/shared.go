package fence

import (
	"net/http"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// noteSharedWrite tells Rewrites how a write has changed a shared object. It reads the response, and returns one like it.
func (w *write) noteSharedWrite(in intent, response *http.Response) (*http.Response, error) {
	if !upstream.Succeeded(response) || len(in.stored)+len(in.submitted) > 0 || w.isRoot() || in.leaseOrEvent ||
		w.name == "" || !w.bodyIsObject() || w.submitted.dryRun || w.isForeignSingleton() {
		return response, nil
	}
	var before uint64
	if w.stored != nil {
		before = resourceversion.Parse(w.stored.resourceVersion)
	} else if response.StatusCode != http.StatusCreated {
		return response, nil // The object may not be read.
	}
	if w.deletes() {
		w.Rewrites.Note(w.object(), before, 0)
		return response, nil
	}
	if _, err := wire.For(response.Header.Get("Content-Type")); err != nil {
		return response, nil //nolint:nilerr // The client has asked for a format that the proxy cannot read, which it may.
	}
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return nil, unansweredError{err}
	}
	upstream.SetBody(response, body)
	if meta, err := codec.Object(body); err == nil && meta.ResourceVersion != "" {
		w.Rewrites.Note(w.object(), before, resourceversion.Parse(meta.ResourceVersion))
	}
	return response, nil
}
