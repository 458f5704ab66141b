package fence

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// storedObject is the object that a write is aimed at.
type storedObject struct {
	visibility.Subject
	resourceVersion string
	live            bool // read just now, as opposed to known from a watch
}

// stored finds the target in the views, or else reads it. It is nil if there is no such object.
func (w *write) stored(ctx context.Context) (*storedObject, error) {
	if known, found := w.Views.Object(w.GroupResource(), w.Namespace, w.name); found && known.Version != 0 {
		return &storedObject{Subject: known.Subject, resourceVersion: strconv.FormatUint(known.Version, 10)}, nil
	}
	return w.readStored(ctx)
}

func (w *write) readStored(ctx context.Context) (*storedObject, error) {
	meta, err := w.readMetadata(ctx)
	switch {
	case err == nil && meta != nil:
		return w.storedFrom(meta), nil
	case err == nil, apirequest.IsAbsent(err, w.name):
		return nil, nil
	case errors.Is(err, errUnreadable) && w.rootKind.Kind != "":
		return w.rootByName(), nil
	}
	return nil, err
}

// readMetadata gets the target, or lists it by name, or infers it, whichever is allowed first.
func (w *write) readMetadata(ctx context.Context) (*wire.Meta, error) {
	meta, err := readAsAnyone(ctx, w.get)
	switch {
	case apierrors.IsMethodNotSupported(err),
		apierrors.IsNotFound(err) && !apirequest.IsAbsent(err, w.name) && w.Subresource != "" && w.rootKind.Kind == "",
		apierrors.IsForbidden(err) && isEvents(w.GroupResource()) && w.Verb != "deletecollection":
		return nil, errUnreadable
	case !apierrors.IsForbidden(err):
		return meta, err
	}
	listed, err := w.list(ctx, url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", w.name).String()}})
	switch {
	case len(listed) > 0:
		return listed[0], nil
	case apierrors.IsForbidden(err) && w.Verb != "deletecollection":
		return w.infer(ctx)
	}
	return nil, err
}

func (w *write) storedFrom(meta *wire.Meta) *storedObject {
	return &storedObject{Subject: w.graph.Subject(w.rootKind, meta), resourceVersion: meta.ResourceVersion, live: true}
}

// readAsAnyone reads with the proxy's credentials, and with the caller's if those may not.
func readAsAnyone[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	result, err := read(apirequest.AsProxy(ctx))
	if apierrors.IsForbidden(err) && !apirequest.From(ctx).IsProxy() {
		return read(ctx)
	}
	return result, err
}

func (w *write) get(ctx context.Context) (*wire.Meta, error) {
	request := apirequest.NewRequest(ctx, http.MethodGet, w.CollectionPath(w.Namespace)+"/"+w.name, nil, upstream.AcceptMetadata)
	response, err := upstream.Send(w.Upstream.Dedicated, request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readMeta(response)
}

func readMeta(response *http.Response) (*wire.Meta, error) {
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return nil, err
	}
	return codec.Object(body)
}

func (w *write) list(ctx context.Context, selectors url.Values) ([]*wire.Meta, error) {
	listed, err := readAsAnyone(ctx, func(ctx context.Context) ([]*wire.Meta, error) {
		return w.listFrom(apirequest.NewRequest(ctx, http.MethodGet, w.CollectionPath(w.Namespace), selectors, upstream.AcceptMetadataList))
	})
	if apierrors.IsForbidden(err) && w.Verb == "deletecollection" {
		return w.dryRunDeleteCollection(ctx, selectors)
	}
	return listed, err
}

// listFrom returns the items of the list that a request is answered with.
func (w *write) listFrom(request *http.Request) (listed []*wire.Meta, err error) {
	response, err := upstream.Send(w.Upstream.Dedicated, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return nil, err
	}
	_, err = codec.FilterList(io.Discard, response.Body, func(meta *wire.Meta) (bool, error) {
		listed = append(listed, meta.Clone())
		return false, nil
	}, wire.ListOptions{})
	return listed, err
}
