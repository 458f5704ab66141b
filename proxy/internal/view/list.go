package view

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// List answers a list, and keeps its view for the watch that may follow.
func (s *Server) List(w http.ResponseWriter, r *http.Request) {
	reading, err := s.newReading(r.Context())
	if err != nil {
		apirequest.WriteError(w, err)
		return
	}
	out, parameters := filterable(r), r.URL.Query()
	options := wire.ListOptions{StripRowObjects: keepRowMetadata(parameters)}
	makeConsistent(parameters)
	out.URL.RawQuery = parameters.Encode()

	v := reading.viewOfPage(queryOf(reading.call, parameters), parameters.Get("continue"))
	kept := false
	defer func() {
		if !kept {
			s.Registry.discard(v)
		}
	}()
	response, err := s.Upstream.Dedicated.RoundTrip(out)
	if err != nil {
		apirequest.WriteError(w, err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if !upstream.Succeeded(response) {
		s.relay(w, r, response)
		return
	}
	s.Registry.accepted(v)
	client := &listWriter{clientWriter: clientWriter{ResponseWriter: w, metrics: s.Metrics}, response: response}
	page, err := reading.fill(r.Context(), v, client, response, options)
	if err != nil {
		if err = reading.failure(err); r.Context().Err() == nil {
			s.Log.Warn("a list failed", "resource", reading.call.Resource, "cause", err)
		}
		if client.started {
			panic(http.ErrAbortHandler) // half a list must not pass for a whole one
		}
		apirequest.WriteError(w, err)
		return
	}
	// The client cannot have the end of the response, and send its next request, before the handler returns.
	s.Registry.finishPage(v, resourceversion.Parse(page.ResourceVersion), page.Continue)
	kept = true
}

func (r *reading) viewOfPage(q query, token string) *view {
	if token == "" {
		return r.beginView(q)
	}
	if v := r.Registry.takePage(q, token); v != nil {
		return v
	}
	// What the earlier pages said is unknown, so no watch can follow this list.
	v := r.beginView(q)
	r.Registry.discard(v)
	v.revision = -1
	return v
}

// makeConsistent turns "any version" and "not older than" into "the latest", which satisfies both.
// A relist from a stale cache could show a root without the children that its last shard made.
func makeConsistent(parameters url.Values) {
	version, match := parameters.Get("resourceVersion"), parameters.Get("resourceVersionMatch")
	paged := resourceversion.Parse(parameters.Get("limit")) > 0
	switch {
	case parameters.Get("continue") != "", match != "" && (match != "NotOlderThan" || version == ""):
		return
	case version == "0":
		parameters.Del("limit") // the cache would have ignored it
	case resourceversion.Parse(version) == 0, match == "" && paged: // invalid, or an exact version
		return
	}
	parameters.Del("resourceVersion")
	parameters.Del("resourceVersionMatch")
}

// fill filters a list into dst, and records each of its objects in the view.
func (r *reading) fill(ctx context.Context, v *view, dst io.Writer, response *http.Response, options wire.ListOptions) (wire.ListMeta, error) {
	codec, err := upstream.Open(response)
	if err != nil {
		return wire.ListMeta{}, err
	}
	return codec.FilterList(dst, response.Body, func(meta *wire.Meta) (bool, error) {
		item := r.object(meta)
		sight, err := r.look(ctx, item.Subject, r.began)
		if err != nil {
			return false, err
		}
		v.mu.Lock()
		v.state.list(item, sight)
		v.mu.Unlock()
		return sight.Visible, nil
	}, options)
}

// listWriter sends the headers with the first bytes, so that an early failure can still be a Status.
type listWriter struct {
	clientWriter
	response *http.Response
	started  bool
}

func (w *listWriter) Write(data []byte) (int, error) {
	if !w.started {
		w.started = true
		copyHeaders(w, w.response)
		w.WriteHeader(w.response.StatusCode)
	}
	return w.clientWriter.Write(data)
}
