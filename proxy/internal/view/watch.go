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
	reading, err := s.newReading(ctx)
	if err == nil {
		err = reading.watch(w, r, interrupt)
	}
	switch {
	case err == nil:
	case errors.Is(err, errExpired):
		// In the stream, because some clients retry an HTTP 410 for ever.
		s.Metrics.Watch(reading.call.Resource).Relists.Inc()
		w.Header().Set("Content-Type", "application/json")
		if client, err := s.openSink(w, r, wire.JSON, interrupt); err == nil {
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

// watch returns an error only before it has answered.
func (r *reading) watch(w http.ResponseWriter, request *http.Request, interrupt context.CancelCauseFunc) error {
	ctx, parameters := request.Context(), request.URL.Query()
	s := &stream{
		reading: r, series: r.Metrics.Watch(r.call.Resource), interrupt: interrupt,
		bookmarks: apirequest.IsSet(parameters, "allowWatchBookmarks"),
		initial:   apirequest.IsSet(parameters, "sendInitialEvents"),
		columns:   wire.Columns{StripRowObjects: keepRowMetadata(parameters)},
	}
	s.format = format{wire.Accept(request.Header.Get("Accept")), parameters.Get("includeObject")}
	v, resumable, err := r.viewOfWatch(ctx, parameters, request.RemoteAddr)
	if err != nil {
		return err
	}
	s.view = v
	if !s.initial && !parameters.Has("resourceVersion") {
		s.replayed = time.Now()
	}

	// Bookmarks keep the position fresh, whether or not the client wants them.
	parameters.Set("allowWatchBookmarks", "true")
	out := filterable(request)
	out.URL.RawQuery = parameters.Encode()
	out.Header.Del("Accept-Encoding") // a gzip reader holds back each member until the next begins
	response, err := r.Upstream.Dedicated.RoundTrip(out)
	if err != nil {
		r.Registry.abandon(v, resumable, ctx.Err() == nil) // A client that has hung up will not try again.
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if !upstream.Succeeded(response) {
		code := response.StatusCode
		r.Registry.abandon(v, resumable, code == http.StatusTooManyRequests || code >= http.StatusInternalServerError)
		r.relay(w, request, response)
		return nil
	}
	if s.codec, err = upstream.Open(response); err != nil {
		r.Registry.abandon(v, resumable, false)
		return apierrors.NewInternalError(err)
	}
	if !r.Registry.connect(v, request.RemoteAddr, s.accept, interrupt) {
		return errExpired
	}
	copyHeaders(w, response)
	if s.client, err = r.openSink(w, request, s.codec, interrupt); err != nil {
		r.Registry.disconnect(v, cut, resumable, nil)
		return nil
	}
	s.run(ctx, s.codec.Events(response.Body))
	return nil
}

// viewOfWatch finds or makes the view that a watch continues, and points the parameters at its position.
// It says whether the client had that view before.
func (r *reading) viewOfWatch(ctx context.Context, parameters url.Values, peer string) (v *view, resumed bool, err error) {
	q, from := queryOf(r.call, parameters), parameters.Get("resourceVersion")
	version := resourceversion.Parse(from)
	if fromAny := from == "" || from == "0"; apirequest.IsSet(parameters, "sendInitialEvents") || fromAny && !parameters.Has("sendInitialEvents") {
		if fromAny || version != 0 {
			parameters.Del("resourceVersion") // the latest, for the reason that lists are consistent
		}
		return r.beginView(q), false, nil
	}
	// A stranger must not touch a view, nor learn from a 410 what has moved.
	if err := r.Upstream.Authorize(ctx); err != nil {
		return nil, false, err
	}
	found := resumption{vouched: true}
	if version != 0 {
		found = r.Registry.resume(ctx, q, version, peer)
	}
	switch {
	case found.view != nil:
		v, r.graph = found.view, found.view.graph
	case !found.vouched:
		return nil, false, errExpired
	default:
		v = r.beginView(q)
		err = r.seed(ctx, v, version)
		if err == nil && version != 0 && r.Registry.currentRevision() != found.revision {
			err = errExpired
		}
		if err != nil {
			r.Registry.discard(v)
			return nil, false, err
		}
	}
	if version != 0 || from == "" || from == "0" {
		parameters.Set("resourceVersion", strconv.FormatUint(v.state.position, 10))
	}
	return v, found.view != nil, nil
}

// seed fills a new view with the keys that its client has at version, or now if that is 0.
func (r *reading) seed(ctx context.Context, v *view, version uint64) error {
	list := func(parameters url.Values) (wire.ListMeta, error) {
		request := apirequest.NewRequest(ctx, http.MethodGet, r.call.CollectionPath(v.query.Namespace), parameters, upstream.AcceptMetadataList)
		response, err := upstream.Send(r.Upstream.Dedicated, request)
		if err != nil {
			return wire.ListMeta{}, err
		}
		defer func() { _ = response.Body.Close() }()
		return r.fill(ctx, v, io.Discard, response, wire.ListOptions{})
	}
	parameters := v.query.parameters()
	if version != 0 {
		parameters.Set("resourceVersion", strconv.FormatUint(version, 10))
		parameters.Set("resourceVersionMatch", "Exact")
	}
	page, err := list(parameters)
	if v.single && apierrors.IsResourceExpired(err) { // the version of an old object, from a get
		page, err = list(v.query.parameters())
	}
	if apierrors.IsResourceExpired(err) || apierrors.IsForbidden(err) && version != 0 || apierrors.IsTimeout(err) {
		return fmt.Errorf("%w: %w", errExpired, err)
	}
	if version == 0 {
		version = resourceversion.Parse(page.ResourceVersion)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.position = version
	v.state.mark()
	return r.failure(err)
}
