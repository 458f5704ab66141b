package view

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

var errGone = apierrors.NewResourceExpired("too old resource version: shardgate cannot tell what this client has been shown, so it must list again")

// Watch answers a watch.
func (s *Server) Watch(w http.ResponseWriter, r *http.Request) {
	ctx, interrupt := context.WithCancelCause(r.Context())
	defer interrupt(nil)
	r = r.WithContext(ctx)
	read, err := s.newReadRequest(ctx)
	if err == nil {
		err = read.watch(w, r, interrupt)
	}
	switch {
	case err == nil:
	case errors.Is(err, errExpired):
		// The 410 goes in an error event, because some clients retry an HTTP 410 forever.
		s.Metrics.Watch(read.info.Resource).Relists.Inc()
		w.Header().Set("Content-Type", "application/json")
		if client, err := s.openEventWriter(w, r, wire.JSON, interrupt); err == nil {
			_ = errors.Join(client.send(watch.Error, wire.JSON.Status(apirequest.StatusOf(errGone))), client.flush())
			client.close()
		}
	case apirequest.StatusOf(err).Code == http.StatusServiceUnavailable:
		// A reflector waits and resumes after a 429, as after a refused connection. A 503 would cost it a relist.
		apirequest.WriteError(w, apierrors.NewTooManyRequests(apirequest.StatusOf(err).Message, 1))
	default:
		apirequest.WriteError(w, err)
	}
}

// watch opens the upstream watch and serves it. It returns an error only if it has not begun to answer.
func (r *readRequest) watch(w http.ResponseWriter, request *http.Request, interrupt context.CancelCauseFunc) error {
	ctx, parameters := request.Context(), request.URL.Query()
	s := &stream{
		readRequest: r, series: r.Metrics.Watch(r.info.Resource), interrupt: interrupt,
		wantsBookmarks:  apirequest.IsSet(parameters, "allowWatchBookmarks"),
		inInitialEvents: apirequest.IsSet(parameters, "sendInitialEvents"),
		columns:         wire.Columns{StripRowObjects: keepRowMetadata(parameters)},
	}
	s.format = format{wire.Accept(request.Header.Get("Accept")), parameters.Get("includeObject")}
	v, resumable, err := r.viewOfWatch(ctx, parameters, request.RemoteAddr)
	if err != nil {
		return err
	}
	s.view = v
	if !s.inInitialEvents && !parameters.Has("resourceVersion") {
		s.lastReplayed = time.Now()
	}

	// Bookmarks keep the position fresh, whether or not the client wants them.
	parameters.Set("allowWatchBookmarks", "true")
	out := filterable(request)
	out.URL.RawQuery = parameters.Encode()
	out.Header.Del("Accept-Encoding") // A gzip reader holds back each member until the next begins.
	var response *http.Response
	initial := s.openInitialList(ctx, parameters)
	if initial != nil {
		response = initial.follow(r.Upstream.Dedicated, out)
	} else if response, err = r.Upstream.Dedicated.RoundTrip(out); err != nil {
		r.Registry.connections.openFailed(v, resumable, ctx.Err() == nil) // A client that has hung up will not try again.
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if !upstream.Succeeded(response) {
		code := response.StatusCode
		r.Registry.connections.openFailed(v, resumable, code == http.StatusTooManyRequests || code >= http.StatusInternalServerError)
		r.relayError(w, request, response)
		return nil
	}
	if s.codec, err = upstream.Open(response); err != nil {
		r.Registry.connections.openFailed(v, resumable, false)
		return apierrors.NewInternalError(err)
	}
	if !r.Registry.connections.connect(v, request.RemoteAddr, s.accept, interrupt) {
		return errExpired
	}
	copyHeaders(w, response)
	if s.client, err = r.openEventWriter(w, request, s.codec, interrupt); err != nil {
		r.Registry.connections.disconnect(v, cut, resumable, nil)
		return nil
	}
	s.run(ctx, initial, s.codec.Events(response.Body))
	return nil
}

// viewOfWatch finds or creates the view that a watch continues, and sets the resourceVersion
// in parameters to the view's position. resumed says whether the client had that view before.
func (r *readRequest) viewOfWatch(ctx context.Context, parameters url.Values, peer string) (v *view, resumed bool, err error) {
	q, from := queryOf(r.info, parameters), parameters.Get("resourceVersion")
	version := resourceversion.Parse(from)
	if fromAny := from == "" || from == "0"; apirequest.IsSet(parameters, "sendInitialEvents") || fromAny && !parameters.Has("sendInitialEvents") {
		if fromAny || version != 0 {
			parameters.Del("resourceVersion") // Start from the latest version, for the reason given at makeConsistent.
		}
		return r.beginView(q), false, nil
	}
	// A caller who may not watch must not claim a view, or learn from a 410 that something has moved.
	if err := r.Upstream.Authorize(ctx); err != nil {
		return nil, false, err
	}
	found := resumption{unaffected: true}
	if version != 0 {
		found = r.Registry.resumer.resume(ctx, q, version, peer)
	}
	switch {
	case found.view != nil:
		v, r.graph = found.view, found.view.graph
	case !found.unaffected:
		return nil, false, errExpired
	default:
		v = r.beginView(q)
		err = r.loadKeys(ctx, v, version)
		if err == nil && version != 0 && r.Registry.versions.currentGeneration() != found.generation {
			err = errExpired
		}
		if err != nil {
			r.Registry.store.discard(v)
			return nil, false, err
		}
	}
	if version != 0 || from == "" || from == "0" {
		parameters.Set("resourceVersion", strconv.FormatUint(v.state.position, 10))
	}
	return v, found.view != nil, nil
}

// loadKeys fills a new view with the objects that its client has at version, or with the current ones if that is 0.
func (r *readRequest) loadKeys(ctx context.Context, v *view, version uint64) error {
	list := func(parameters url.Values) (wire.ListMeta, error) {
		request := apirequest.NewRequest(ctx, http.MethodGet, r.info.CollectionPath(v.query.Namespace), parameters, upstream.AcceptMetadataList)
		response, err := upstream.Send(r.Upstream.Dedicated, request)
		if err != nil {
			return wire.ListMeta{}, err
		}
		defer func() { _ = response.Body.Close() }()
		return r.filterList(ctx, v, io.Discard, response, wire.ListOptions{})
	}
	parameters := v.query.parameters()
	if version != 0 {
		parameters.Set("resourceVersion", strconv.FormatUint(version, 10))
		parameters.Set("resourceVersionMatch", "Exact")
	}
	page, err := list(parameters)
	if v.selectsOneName && apierrors.IsResourceExpired(err) { // The version is that of an old object, from a get.
		page, err = list(v.query.parameters())
	}
	if apierrors.IsResourceExpired(err) || apierrors.IsForbidden(err) && version != 0 || apierrors.IsTimeout(err) {
		return fmt.Errorf("%w: %w", errExpired, err)
	}
	if version == 0 {
		version = resourceversion.Parse(page.ResourceVersion)
	}
	v.startAt(version)
	return r.countLimit(err)
}
